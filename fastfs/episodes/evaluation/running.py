"""Accuracy over a range of episodes."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.batches import PADDING, VariableBatch
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.evaluation.influence import Answers
from fastfs.episodes.evaluation.journals import Journals
from fastfs.episodes.evaluation.result import Evaluation
from fastfs.episodes.evaluation.scoring import Scorer
from fastfs.episodes.features import FixedFeatures, Head, as_tensor, name_of
from fastfs.episodes.model import EpisodeModel, Model, episode_model, evaluating
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.episodes.samplers.base import Sampler
from fastfs.errors import InputError, InputTypeError
from fastfs.nn.names import HEADS
from fastfs.ops import backends

# A function of a batch's first episode, the batch, and its predicted classes [count,queries].
Receiver = Callable[[int, VariableBatch, Tensor], None]

# A kernel cannot be interrupted, so each call is sized to take about this long.
_SECONDS_A_CALL = 0.1
_MOST_EPISODES_A_CALL = 2**16
_BATCHES_AN_EXCHANGE = 8  # that each rank scores before the ranks share their results


@checks_types
def evaluate(
    source: Tensor | np.ndarray | Model,
    sampler: Sampler,
    *,
    episodes: int | None = None,
    start: int = 0,
    head: str | Head = "ridge",
    lam: float | None = None,
    batch_size: int | None = None,
    progress: Callable[[int], None] | None = None,
    sharded: bool = False,
    journal: Journal | None = None,
    by_class: bool = False,
    by_row: bool = False,
    predictions: bool | Receiver = False,
    resamples: int = 0,
) -> Evaluation:
    """Scores episodes `start` to `start + episodes - 1` of `sampler`, and gives an `Evaluation`.

    - `source` is floating-point features [rows, d], as a tensor or a NumPy array with a row for
      each of the sampler's labels. Or it is a model from a batch of episodes to logits
      [count, way * query, way], which runs in eval mode without gradients.
    - `episodes` is by default 1,000, or all that a `ListSampler` has.
    - `head` classifies features. It is a name from docs/comparing.md, a `fastfs.nn` module, or any
      `head(support, labels, query, *, way)`. The names `"ridge"`, `"prototype"` and `"nearest"` run
      in one fused kernel.
    - `lam` is the penalty of `"ridge"` or `"logistic"`, and is 1 by default.
    - `batch_size` is the most episodes per call. By default it is chosen for you.
    - `progress` is called with the number of episodes done.
    - `sharded` shares the episodes among the ranks of `torch.distributed`. Every rank must make the
      call, and all get the result that one process would.
    - `journal` is a `Journal`, from which a killed run with the same key carries on, unless it
      wants `predictions`.
    - `by_class` gives the result its `class_accuracies` and `confusions`.
    - `by_row` gives the result `ci95_rows`, an interval that holds for new rows too. If your head
      or model sees the other queries, give it the attribute `transductive = True` for that.
    - `predictions=True` keeps each query's predicted class in the result. A function
      `predictions(first, batch, predicted)` gets them instead, as [count, queries] for each
      `VariableBatch` in turn.
    - `resamples` takes `ci95_rows` from that many more evaluations on random halves of the rows
      instead. `progress` counts their episodes too.

    A head or a model of your own gets a batch of episodes, with each one's queries shuffled in an
    order that depends only on the seed and the episode. The `query_labels` of a `VariableBatch`
    are then all 0. Logits of the wrong shape, or a NaN that it makes of finite numbers, raise
    an `InputError`.
    """
    start, resamples = at_least("start", start, 0), at_least("resamples", resamples, 0)
    episodes = sampler.episode_count(start, episodes)
    batch_size = None if batch_size is None else at_least("batch_size", batch_size, 1)
    if not sampler.queries:
        raise InputError("the sampler draws no query rows, so there is nothing to score")
    if resamples:
        sampler.halves(0)  # to refuse before the work
    details = _Predictions(sampler, range(start, start + episodes), by_class, by_row, predictions)

    with torch.no_grad(), evaluating(source), evaluating(head), backends.watch() as ran:
        ready = _prepared(source, head, lam, sampler)
        ran.clear()  # of what only prepared the model
        work = _Evaluator(ready, Ranks.of(sharded), batch_size, progress or (lambda done: None))
        found = work.figures(sampler, start, episodes, journal, details)
        gaps = work.row_gaps(sampler, start, episodes, resamples) if resamples else None
    result = Evaluation(
        *found.unbind(1),
        backend=backends.listed(ran),
        sampler=sampler,
        start=start,
        predictions=details.kept,
        counts=details.counts,
        row_gaps=gaps,
        correct=None if details.answers is None else details.answers.correct,
        transductive=_is_transductive(source, head),
    )
    if result.unsolved:
        by = f" by the head {name_of(ready.head)}" if isinstance(ready, FixedFeatures) else ""
        warnings.warn(
            f"{result.unsolved} of {episodes} episodes could not be solved{by}, and are left out "
            "of the mean: the features hold NaN or infinity, or lam is too small for their scale",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


def _prepared(source: Any, head: str | Head, lam: float | None, sampler: Sampler) -> EpisodeModel:
    if isinstance(source, Tensor | np.ndarray):
        return FixedFeatures(as_tensor(source), sampler, head, lam)
    if not callable(source):
        kind = type(source).__name__
        raise InputTypeError(
            f"source must be a tensor or array of features, or a model, not {kind}"
        )
    if head != "ridge" or lam is not None:
        raise InputError("`head` and `lam` are for fixed features; a model has its own")
    return episode_model(source).for_evaluation(sampler)


def _is_transductive(source: Any, head: str | Head) -> bool:
    parts = source, HEADS[head] if isinstance(head, str) else head
    return any(getattr(part, "transductive", False) for part in parts)


class _Predictions:
    """What is kept or passed on of the queries' predicted classes."""

    def __init__(
        self,
        sampler: Sampler,
        episodes: range,
        by_class: bool = False,
        by_row: bool = False,
        predictions: bool | Receiver = False,
    ) -> None:
        self.start, self.every = episodes.start, bool(predictions)
        self.counts = ClassCounts(len(sampler.classes)) if by_class else None
        self.answers = Answers(sampler, len(episodes)) if by_row else None
        self.receive, self.kept = predictions if callable(predictions) else None, None
        if self.every and self.receive is None:
            shape = len(episodes), sampler.queries
            self.kept = torch.empty(shape, dtype=torch.int32, device="cpu")

    @property
    def wanted(self) -> bool:
        """Whether it needs those of any more episodes."""
        unanswered = self.answers is not None and not self.answers.complete
        return self.every or self.counts is not None or unanswered

    def add(self, first: int, batch: VariableBatch, slots: Tensor) -> None:
        place = first - self.start
        if self.answers is not None and not self.answers.complete:
            self.answers.include(place, slots == batch.query_labels)
        if self.counts is not None:
            known = max(self.counts.episodes - place, 0)  # from a journal
            self.counts.add(VariableBatch(*(each[known:] for each in batch)), slots[known:])
        if self.every:
            predicted = batch.classes.gather(1, slots.clamp(min=0)).masked_fill(slots < 0, PADDING)
            if self.kept is not None:
                self.kept[place : place + len(slots)] = predicted
            elif self.receive is not None:
                self.receive(first, batch, predicted)


@dataclass
class _Evaluator:
    """One call of `evaluate`, which scores a sampler's episodes and then those of its halves."""

    model: EpisodeModel
    ranks: Ranks
    batch_size: int | None
    progress: Callable[[int], None]
    before: int = 0  # the episodes of earlier calls

    def figures(
        self,
        sampler: Sampler,
        start: int,
        episodes: int,
        journal: Journal | None = None,
        details: _Predictions | None = None,
    ) -> Tensor:
        """Each episode's accuracy, and its AUROC if it has one: [episodes, 1 or 2]."""
        details = details or _Predictions(sampler, range(start, start + episodes))
        score = Scorer(self.model, sampler, details.wanted)
        size, device = self._first_size(score, episodes), score.sampler.device
        found = torch.empty(episodes, score.figures, dtype=torch.float32, device=device)
        journals = journal and Journals(journal, self.ranks, details.counts, details.answers)
        done = journals.restore(found) if journals else 0
        if details.every:
            done = 0  # a journal keeps no predictions
        elif done < episodes:
            done -= done % size  # whole batches, as an unbroken run has them
        while done < episodes:
            if score.width > score.figures and not details.wanted:  # a faster path may now do
                score = Scorer(self.model, sampler, False)
                size = self._first_size(score, episodes)
            began = time.perf_counter()
            part = self._next_part(score, start + done, episodes - done, size)
            figures, slots = part[:, : score.figures], part[:, score.figures :]
            found[done : done + len(part)] = figures
            if slots.numel():
                batch = score.sample(start + done, len(part)).labelled()
                details.add(start + done, batch, slots.long())
            if journals:
                journals.write(done, figures, last=done + len(part) == episodes)
            done += len(part)
            if score.takes_any_size and self.batch_size is None and self.ranks.count == 1:
                size = _next_size(size, began, device)
            self.progress(self.before + done)
        self.before += episodes
        return found

    def row_gaps(self, sampler: Sampler, start: int, episodes: int, resamples: int) -> Tensor:
        """Half the difference of two halves' means, [resamples]. They share `episodes` new ones."""
        means = []
        for number in range(resamples):
            for side, half in enumerate(sampler.halves(number)):
                count = max((episodes + side) // 2, 1)
                found = self.figures(half, start + self.before, count)
                means.append(Evaluation(found[:, 0]).mean)
        pairs = torch.tensor(means, dtype=torch.float64, device="cpu").view(-1, 2)
        return (pairs[:, 0] - pairs[:, 1]) / 2

    def _first_size(self, score: Scorer, episodes: int) -> int:
        size = score.size
        if score.takes_any_size:
            size = self.ranks.agree(min(size, -(-episodes // self.ranks.count)))
        return self.batch_size or size

    def _next_part(self, score: Scorer, first: int, left: int, size: int) -> Tensor:
        """Score a batch of `size`, or several on each rank, out of the `left` episodes.

        The ranks' batches are those of one process, since PyTorch's sums depend on them.
        """
        if self.ranks.count == 1:
            return score(first, min(size, left))
        total = min(size * self.ranks.count * _BATCHES_AN_EXCHANGE, left)
        part = torch.zeros(total, score.width, dtype=torch.float32, device=score.sampler.device)
        share = self.ranks.share(total, size)
        for place in share[::size]:
            count = min(size, share.stop - place)
            part[place : place + count] = score(first + place, count)
        return self.ranks.add_up(part)


def _next_size(size: int, began: float, device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    fitting = size * _SECONDS_A_CALL / max(time.perf_counter() - began, 1e-6)
    return max(torch.get_num_threads(), min(int(fitting), 16 * size, _MOST_EPISODES_A_CALL))
