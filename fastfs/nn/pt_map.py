"""PT-MAP: Hu, Gripon and Pateux, "Leveraging the Feature Distribution in Transfer-based Few-Shot
Learning", ICANN 2021."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.iterative import IterativeHead, above
from fastfs.ops import library
from fastfs.ops.heads.padded import Padded, closeness, count, squared_lengths

_OFFSET = 1e-6  # under the power, as in the paper
_MOST_ROUNDS, _ROUNDS_A_CHECK = 1000, 10  # of Sinkhorn's scaling
_TOLERANCE = 1e-4  # of a class's size, relative to an even share


class PTMAPHead(IterativeHead):
    """A power transform, then class means that move toward an even sharing of the queries.

    The paper's features are not negative; here a negative one keeps its sign under the `power`.
    As in the authors' code, `center` takes the support and the queries each from their own mean,
    and `normalize` comes both before and after that.
    """

    def __init__(
        self,
        *,
        power: float = 0.5,
        steps: int = 20,
        learning_rate: float = 0.2,
        temperature: float = 10.0,
        center: bool = True,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.power, self.learning_rate = (
            above("power", power),
            above("learning_rate", learning_rate),
        )
        self.steps = at_least("steps", steps, 0)
        self.temperature = above("temperature", temperature)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        episode = self._transformed(Padded.of(*episodes))
        known = episode.class_sums()
        means, bias = episode.class_means(None, known), torch.zeros_like(episode.absent)
        lengths, balanced = squared_lengths(episode.query), _balancer(episode)
        for step in range(self.steps + 1):
            logits = self.temperature * closeness(means, episode.query, lengths)
            bias = balanced(logits, bias)
            if step < self.steps:
                goal = episode.class_means(episode.assign(logits + bias), known)
                means = means.lerp(goal, self.learning_rate)
        return (logits + bias).mT

    def _transformed(self, episode: Padded) -> Padded:
        support, query = (
            (rows.abs() + _OFFSET).pow(self.power).copysign(rows) * real.mT
            for rows, real in ((episode.support, episode.labelled), (episode.query, episode.real))
        )
        episode = replace(episode, support=support, query=query).prepared(False, self.normalize)
        if self.center:
            episode = episode.less(episode.support_mean(), episode.query_mean())
        return episode.prepared(False, self.normalize and self.center)


def _balancer(episode: Padded) -> Callable[[Tensor, Tensor], Tensor]:
    """Sinkhorn's scaling, which from logits and a guess gives the bias that evens the classes.

    The bias is [B,way,1]. The tensors are so small that `@` or a Python number would cost more than
    the arithmetic.
    """
    real, even = episode.real, count(episode.real) / episode.classes()
    present = (episode.absent == 0) & (real.sum(2, keepdim=True) > 0)
    ones, tiny = torch.ones_like(episode.absent).mT, torch.full_like(even, 1e-12)

    def balanced(logits: Tensor, bias: Tensor) -> Tensor:
        for _ in range(_MOST_ROUNDS // _ROUNDS_A_CHECK):
            shares = (logits + bias + episode.absent).softmax(1)
            uneven = present & ((shares.bmm(real.mT) / even - 1).abs() > _TOLERANCE)
            if not library.transforming() and not uneven.any():
                break
            factors, by_query = ones, shares.mT  # factors join the bias before they can overflow
            for _ in range(_ROUNDS_A_CHECK):
                factors = even / ((real / factors.bmm(shares)).bmm(by_query) + tiny)
            bias = bias + torch.where(present & uneven.any(1, keepdim=True), factors.mT.log(), 0.0)
        return bias

    return balanced
