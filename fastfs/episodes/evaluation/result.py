"""The result of `evaluate`."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastfs.arguments import at_least
from fastfs.episodes.evaluation import statistics
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.influence import row_influences
from fastfs.episodes.samplers.base import Sampler
from fastfs.errors import InputError

_EPISODES_A_SORT = 2**17


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`: each episode's accuracy, and statistics of those.

    - `accuracies` [episodes] are fractions in float32. An episode that cannot be solved is NaN, and
      causes a `RuntimeWarning`.
    - `aurocs` [episodes] is there if some queries are of unseen classes. It is the chance that a
      seen class's query has a higher top logit than an unseen one's.
    - `backend` names the kernels that this process ran, such as `"cpu (avx512)"`. It is
      `"cpu (avx512) and reference"` if an op met a shape that its kernel does not cover, and None
      if a journal held every episode.
    - `predictions` [episodes, queries], if they were asked for, index `sampler.classes` in the
      order of the episodes' `query`. They are -1 in padding and in unsolved episodes.
    """

    accuracies: Tensor
    aurocs: Tensor | None = None  # one per episode, where some queries are of unseen classes
    _: KW_ONLY
    backend: str | None = None
    sampler: Sampler | None = None
    start: int = 0
    predictions: Tensor | None = None
    counts: ClassCounts | None = None
    row_gaps: Tensor | None = None  # [resamples]: half the difference between two halves' means
    correct: Tensor | None = None  # [first episodes, queries]: whether each query was right
    transductive: bool = False  # whether an answer depended on the episode's other queries

    @cached_property
    def auroc(self) -> float | None:
        """The mean of `aurocs`, or None if no class was unseen."""
        return None if self.aurocs is None else Evaluation(self.aurocs).mean

    @cached_property
    def unsolved(self) -> int:
        """How many episodes are NaN; `mean` and `ci95` leave them out."""
        return int(self.accuracies.isnan().sum())

    @cached_property
    def mean(self) -> float:
        """The mean accuracy, as a fraction."""
        return self._solved().double().mean().item()

    @cached_property
    def ci95(self) -> float:
        """Half the width of the 95% interval for `mean`, over episodes of these rows only.

        NaN for one episode.
        """
        return statistics.ci95(self._solved())

    @cached_property
    def ci95_rows(self) -> float:
        """Like `ci95`, but it allows for new rows of these classes too.

        It is NaN without `by_row` or `resamples`, and if a class has no row to spare.
        """
        gaps = None if self.row_gaps is None else self.row_gaps[None, None]
        return math.hypot(self.ci95, statistics.of_rows(gaps, self.influences(), self.ci95))

    def influences(self, episodes: int | None = None) -> Tensor | None:
        """Internal: the rows' influences [1, 2, rows] on the mean of the first `episodes`."""
        if self.correct is None:
            return None
        tested = self.correct, self.accuracies[:episodes], self._sampler(), self.start
        return row_influences(*tested, self.transductive)[None]

    @cached_property
    def class_accuracies(self) -> dict[Any, float]:
        """For each label, the share of its queries that were right. It needs `by_class=True`."""
        found = self._counted().accuracies(self._sampler().classes)
        return {each["class"]: each["accuracy"] for each in found}

    def confusions(self, count: int = 10) -> list[dict[str, Any]]:
        """The commonest mistakes: the "true" and "predicted" labels, their number of "mistakes",
        and the true class's "queries" in episodes that had both. It needs `by_class=True`."""
        return self._counted().confusions(self._sampler().classes, at_least("count", count, 0))

    def hardest(self, count: int = 10) -> list[dict[str, Any]]:
        """The solved episodes of lowest "accuracy": each one's "episode" number, the labels of its
        "classes", and each class's "support" and "query" rows. A ListSampler takes these."""
        count = at_least("count", count, 0)
        return hardest(self.accuracies, self._sampler(), self.start, count)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the episodes' rows, by which two results are known to have the same ones."""
        return self._sampler().fingerprint(self.start, len(self.accuracies))

    def _solved(self) -> Tensor:
        return self.accuracies[~self.accuracies.isnan()] if self.unsolved else self.accuracies

    def _sampler(self) -> Sampler:
        if self.sampler is None:
            raise InputError("this Evaluation is not from `evaluate`, so its episodes are unknown")
        return self.sampler

    def _counted(self) -> ClassCounts:
        if self.counts is None:
            raise InputError("the classes were not counted; evaluate with `by_class=True`")
        return self.counts

    def __repr__(self) -> str:
        unknown = self.row_gaps is None and self.correct is None
        rows = "" if unknown else f"ci95_rows={self.ci95_rows:.4f}, "
        auroc = "" if self.auroc is None else f"auroc={self.auroc:.4f}, "
        return (
            f"Evaluation(mean={self.mean:.4f}, ci95={self.ci95:.4f}, {rows}{auroc}"
            f"episodes={len(self.accuracies)}, unsolved={self.unsolved})"
        )


def hardest(accuracies: Tensor, sampler: Sampler, start: int, count: int) -> list[dict[str, Any]]:
    """The `count` solved episodes of lowest accuracy, `described`. Of equals, the first."""
    kept, places = accuracies[:0].cpu(), torch.arange(0)
    for first in range(0, len(accuracies), _EPISODES_A_SORT):
        chunk = accuracies[first : first + _EPISODES_A_SORT].cpu()
        lower = (chunk < kept[-1]) if 0 < count == len(kept) else ~chunk.isnan()
        kept, order = torch.cat([kept, chunk[lower]]).sort(stable=True)
        places = torch.cat([places, first + lower.nonzero()[:, 0]])[order]
        kept, places = kept[:count], places[:count]
    return [
        {"accuracy": accuracy, **next(sampler.described(start + place, 1))}
        for accuracy, place in zip(kept.tolist(), places.tolist(), strict=True)
    ]
