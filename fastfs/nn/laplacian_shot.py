"""LaplacianShot: Ziko et al., "Laplacian Regularized Few-Shot Learning", ICML 2020."""

import torch
from torch import Tensor

from fastfs.arguments import at_least
from fastfs.nn.bd_cspn import rectified
from fastfs.nn.iterative import IterativeHead, not_negative
from fastfs.ops.heads.padded import Padded, closeness, count


class LaplacianShotHead(IterativeHead):
    """Minus the squared distance to each prototype, plus `weight` times the neighbours' shares.

    As in easyfsl, `neighbors` counts the query itself, which has no vote. With `rectify`
    the prototypes are BD-CSPN's.
    """

    def __init__(
        self,
        *,
        neighbors: int = 3,
        weight: float = 0.7,
        steps: int = 20,
        rectify: bool = True,
        center: bool = False,
        normalize: bool = True,
        scale: float = 1.0,
    ) -> None:
        super().__init__(scale=scale)
        self.neighbors = at_least("neighbors", neighbors, 2)
        self.steps = at_least("steps", steps, 0)
        self.weight, self.rectify = not_negative("weight", weight), bool(rectify)
        self.center, self.normalize = bool(center), bool(normalize)

    def _logits(self, *episodes: Tensor) -> Tensor:
        episode = Padded.of(*episodes).prepared(self.center, self.normalize)
        prototypes = rectified(episode, 1.0) if self.rectify else episode.class_means()
        logits = alone = closeness(prototypes, episode.query)
        votes = _graph(episode, self.neighbors - 1).mT
        for _ in range(self.steps):
            logits = torch.baddbmm(alone, episode.assign(logits), votes, alpha=self.weight)
        return logits.mT


def _graph(episode: Padded, places: int) -> Tensor:
    """[B,q,q]: row i marks the nearest other queries to i.

    Queries that tie for the last places share them, so their order does not matter.
    """
    query = episode.query.detach()
    queries = query.shape[1]
    barred = torch.eye(queries, dtype=torch.bool, device=query.device) | (episode.real == 0)
    near = closeness(query, query).masked_fill(barred, -torch.inf)
    last = near.topk(min(places, queries), 2).values[..., -1:]
    inside, tied = (near > last).to(query.dtype), ((near == last) & ~barred).to(query.dtype)
    return inside + tied * ((places - inside.sum(2, keepdim=True)) / count(tied))
