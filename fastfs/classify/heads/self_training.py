"""Learning from unlabelled text: the classifier labels it, and is fitted again to those labels."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.heads.kernel import MAX_CENTRES, gaussian
from fastfs.classify.heads.single import (
    KernelHead,
    Rows,
    Tested,
    calibrate,
    class_gains,
    link,
    mix_caution,
)

# These were chosen on held-out rows of Banking77's and CLINC150's training files, and HuffPost.
_ROUNDS = 3
_NEIGHBOURS = 10
_TEMPERATURE = 0.25  # of the soft labels
_PENALTY = 0.1
POOL_CENTRES = 2048
_EVENNESS = 0.8  # 0 leaves the classes' sizes as predicted, and 1 makes them equal
_TRUSTED_SHOT = 5  # past this many examples per class, the predicted sizes are believed more
_HARMLESS_SKEW = 0.3
_MAX_SPREAD = 0.7  # the predicted sizes' standard deviation, over their mean
_MIN_PER_CLASS = 5
_OUTLIER_QUANTILE = 0.02  # of the left-out examples' familiarity
_MIN_OUTLIER_SHARE = 0.15  # of the pool
_MIN_TESTED = 20
_CAUTION = 1.55  # on a temperature that no example has checked
_OWN_CAUTION = 2.0  # for a head's `cautions`, with the leverage, over the root of the classes

_FOLDS = 5
_JITTER = 0.01  # centres may repeat


class Fold(NamedTuple):
    """Some examples, and the features from an encoder that was tuned without them."""

    held: Tensor  # [examples] in bool
    features: Tensor  # of the examples, and then of the names
    gamma: float
    pool: Tensor  # of the pool's first rows


def self_train(
    head: KernelHead,
    examples: Rows,
    names: Rows,
    described: int,
    pool: Tensor,
    folds: Iterable[Fold] | None = None,
) -> tuple[KernelHead | None, int, str | None]:
    """Improve `head`, which `fit_head` made from the next three, with `pool` [n,d].

    Gives the new head (None if learning backed off), the count of rows used, and the cause of using
    fewer than all, as the end of a sentence. An encoder that was tuned on the examples must come
    with `folds`, in which alone they can be held out.
    """
    way, tested = head.coefficients.shape[1], head.tested
    taught = examples.join(names) if head.uses_names else examples
    scores = head.scores(pool)
    usable = pool.any(1) & ~_outliers(head, tested, examples.labels[tested.rows], pool, scores)
    pool, scores, unusable = pool[usable], scores[usable], int((~usable).sum())
    aside = f"{unusable:,} seem to fit no class" if unusable else None
    if cause := _objection(way, len(taught.labels), len(pool)):
        return None, 0, f"{aside}, and {cause}" if aside else cause
    sizes = torch.stack([head.from_scores(part).sum(0) for part in scores.split(1024)]).sum(0)
    if (spread := _spread(sizes)) > _MAX_SPREAD:
        cause = f"the classes' shares of them seem too uneven (they vary by {spread:.0%})"
        return None, 0, cause

    evenness = _evenness(spread, way, len(examples.labels) / way)
    gains, labels = class_gains(examples.labels, way, described), examples.labels[tested.rows]
    learner = _Learner(head, taught, pool, gains, evenness)

    def in_fold(fold: Fold) -> tuple[_Learner, Tensor]:
        rows = Rows(fold.features[: len(taught.labels)], taught.labels)
        own = replace(head, gamma=fold.gamma), rows, fold.pool[usable[: len(fold.pool)]]
        return _Learner(*own, gains, evenness), fold.held.to(labels.device)[tested.rows]

    parts = (labels[:, None] == labels).tril(-1).sum(1) % _FOLDS
    plain = ((learner, parts == part) for part in parts.unique())
    before, after = _hold_out(plain if folds is None else map(in_fold, folds), tested)
    was_right, is_right = before.argmax(1) == labels, after.argmax(1) == labels
    lost, won = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
    if lost - won > math.sqrt(lost + won) / 2:  # half a standard error
        return None, 0, "they made the answers for held-out examples worse"

    coefficients, first, last = learner.run(without=tested.rows[:0])
    sample = slice(len(taught.labels), len(taught.labels) + MAX_CENTRES)
    scale = float(calibrate(after, labels, _likely_temperature(first[sample], last[sample]))[0])
    learned = replace(
        head,
        centres=learner.centres,
        coefficients=coefficients,
        cautions=_OWN_CAUTION / math.sqrt(way) * learner.leverages(),
        temperature=mix_caution(len(examples.labels), way, described) / scale,
        loo_accuracy=float(is_right.double().mean()) if len(labels) else None,
        tested=tested._replace(scores=after),
    )
    return learned, len(pool), aside


def _hold_out(folds: Iterable[tuple["_Learner", Tensor]], tested: Tested) -> tuple[Tensor, Tensor]:
    """The `tested` examples' scores before the rounds and after. Each fold marks some of them.

    An example shapes the pool's labels, so to judge it fairly all rounds are run without it.
    """
    before, after = torch.empty_like(tested.scores), torch.empty_like(tested.scores)
    for learner, marked in folds:
        _, first, last = learner.run(without=(held := tested.rows[marked]))
        before[marked], after[marked] = first[held], last[held]
    return before, after


def _outliers(
    head: KernelHead, tested: Tested, labels: Tensor, pool: Tensor, scores: Tensor
) -> Tensor:
    """Mark the rows [n] that are less familiar than nearly all examples, unless they are few.

    A few are only the hard texts of the classes, which teach the most. A class with no example
    among the `tested`, whose `labels` are given, has no measure of what is familiar.
    """
    if len(labels) < _MIN_TESTED:
        return pool.new_zeros(len(pool), dtype=torch.bool)
    found = head.familiarity(pool, scores) < tested.cutoff(_OUTLIER_QUANTILE)
    found &= torch.isin(scores.argmax(1), labels)
    return found & (found.sum() > _MIN_OUTLIER_SHARE * len(pool))


def _likely_temperature(first: Tensor, last: Tensor) -> float:
    """Guess the temperature from the pool's scores [n,classes] before the rounds and after.

    The less clearly the first scores foretold the last answers, the more of those are wrong.
    """
    answers = last.argmax(1)
    unchanged = max(float((first.argmax(1) == answers).double().mean()), 1 / last.shape[1])
    return _CAUTION / float(calibrate(first, answers)[0]) / unchanged**2


def _objection(way: int, taught: int, pool: int) -> str | None:
    if way < 2:
        return "only one class has examples"
    if taught > MAX_CENTRES:
        return f"they add little to more than {MAX_CENTRES:,} examples"
    if pool < _MIN_PER_CLASS * way:
        return f"{way:,} classes need {_MIN_PER_CLASS * way:,} of them or more"
    return None


def _evenness(spread: float, way: int, shot: float) -> float:
    """Predicted sizes that differ a little are mostly the head's error; if much, they are real."""
    # Few classes cannot spread as far as many, so the measure is sizes of 1, 1/2, 1/3 and so on.
    skew = spread / min(_spread(1 / torch.arange(1, way + 1)), 2 * _MAX_SPREAD)
    doubt = min(1, max(0, 1 - skew) / (1 - _HARMLESS_SKEW))
    return _EVENNESS * doubt * min(1, _TRUSTED_SHOT / max(shot, 1))


def _spread(sizes: Tensor) -> float:
    return float(sizes.std(correction=0) / sizes.mean())


class _Learner:
    """What every run shares: the neighbours, and two factored ridge problems.

    The nodes are the taught rows and then the pool. One ridge fits all their soft labels, on a
    sample of the pool as centres (Nystrom's method). The other fits what that leaves of the true
    labels.
    """

    def __init__(
        self, head: KernelHead, taught: Rows, pool: Tensor, gains: Tensor, evenness: float
    ) -> None:
        nodes, count = torch.cat([taught.features, pool]), len(taught.labels)
        way = head.coefficients.shape[1]
        self.lam, self.gains, self.evenness = head.lam, gains, evenness
        self.readable = taught.features.any(1)
        self.targets = F.one_hot(taught.labels, way).to(pool.dtype)
        self.centres = nodes[: count + POOL_CENTRES].clone()
        self.links, self.offsets = _graph(nodes, min(_NEIGHBOURS, len(nodes) // (3 * way)))
        self.kernel = gaussian(nodes, taught.features, head.gamma)  # [nodes,taught]

        # In this basis the normal equations keep their digits in float32.
        sampled = gaussian(nodes, self.centres[count:], head.gamma)
        self.root = _factor(sampled[count : len(self.centres)], _JITTER).T
        self.basis = torch.linalg.solve_triangular(self.root, sampled, upper=True, left=False)
        self.factor = _factor(self.basis.T @ self.basis, _PENALTY)

    def leverages(self) -> Tensor:
        """[centres]: the weight of each one's own soft label in its scores; 0 if it is taught."""
        taught = len(self.targets)
        rows = self.basis[taught : len(self.centres)].T
        whitened = torch.linalg.solve_triangular(self.factor, rows, upper=False)
        return F.pad(whitened.square().sum(0), (taught, 0))

    def run(self, without: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Coefficients [centres,classes]; the nodes' scores before the rounds, and after them.

        The taught rows `without` lose their labels.
        """
        kept = self.readable.index_fill(0, without, False).nonzero()[:, 0]
        targets, factor = self.targets[kept], _factor(self.kernel[kept[:, None], kept], self.lam)
        own = torch.zeros_like(self.targets)

        def correction(scores: Tensor | float) -> Tensor:
            own[kept] = torch.cholesky_solve(targets - scores, factor)
            return self.kernel @ own

        first = scores = correction(0.0) * self.gains
        for _ in range(_ROUNDS):
            soft = (link(scores) / _TEMPERATURE).softmax(1).index_copy_(0, kept, targets)
            soft = F.embedding_bag(self.links, soft, self.offsets, mode="mean")
            soft = _evened(soft, self.evenness).index_copy_(0, kept, targets)
            weights = torch.cholesky_solve(self.basis.T @ soft, self.factor)
            scores = self.basis @ weights
            scores += correction(scores[kept])
        shared = torch.linalg.solve_triangular(self.root, weights, upper=True)
        return torch.cat([own, shared]), first, scores


def _graph(nodes: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """A ragged list for each node: itself, its nearest, and those that have it among theirs."""
    nearest = torch.cat([(x @ nodes.T).topk(neighbours + 1).indices for x in nodes.split(1024)])
    own = torch.arange(len(nodes), device=nodes.device).repeat_interleave(neighbours + 1)
    starts, ends = torch.cat([own, nearest.flatten()]), torch.cat([nearest.flatten(), own])
    counts = starts.bincount()
    return ends[starts.argsort(stable=True)], counts.cumsum(0) - counts


def _evened(soft: Tensor, evenness: float) -> Tensor:
    """Rows of probabilities, with the classes scaled toward equal sizes (damped Sinkhorn steps).

    A classifier with few examples favours some classes, and its own labels would feed that.
    """
    scale = soft.new_ones(soft.shape[1])
    for _ in range(8):
        inverse_sizes = 1 / (soft.T @ (1 / (soft @ scale)))
        scale = (inverse_sizes * len(soft) / len(scale)) ** evenness
    return F.normalize(soft * scale, p=1)


def _factor(system: Tensor, penalty: float) -> Tensor:
    return torch.linalg.cholesky(system.diagonal_scatter(system.diagonal() + penalty))
