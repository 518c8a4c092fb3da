"""From a source and a sampler to a function that scores a batch of episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastfs.episodes.evaluation.heads import FixedFeatures, head_batch_size, head_logits
from fastfs.episodes.samplers import contents
from fastfs.episodes.samplers.contents import Batch, Sampler
from fastfs.episodes.samplers.fixed import EpisodeBatch, EpisodeSampler
from fastfs.episodes.samplers.variable import PADDING, UNSEEN, VariableSampler
from fastfs.episodes.shuffling import shuffled_logits
from fastfs.ops.choices import function as choices
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.episodes.reference import accuracies
from fastfs.ops.native import stored_rows

Model = Callable[[Any], Tensor]  # from a sampler's batch to its queries' logits

BATCHES_A_DRAW = 8
_DOCUMENTS_A_BATCH = 4800  # unless the model says otherwise
_VALUES_A_KERNEL = 2**26  # features read in one call
_ROWS_A_BATCH = 2**17  # of row numbers, which then stay in a cache


@dataclass(frozen=True)
class Shuffled:
    """A model that is not ours, and so must get its queries in a shuffled order."""

    model: Model
    seed: int

    @property
    def documents_per_batch(self) -> int:
        return getattr(self.model, "documents_per_batch", _DOCUMENTS_A_BATCH)

    def __call__(self, batch: Batch) -> Tensor:
        return shuffled_logits("the model", self.model, batch, self.seed)


class Scorer:
    """`scorer(first, count)` gives float32 [count, width], for episodes before `end`.

    The columns are the accuracy; the AUROC, if the sampler has unseen classes; and with `chooses`,
    the slot that each query was given, or -1. `size` is how many it likes to take at a time.
    """

    def __init__(
        self, source: FixedFeatures | Model, sampler: Sampler, end: int, chooses: bool
    ) -> None:
        self.figures = 2 if getattr(sampler, "unseen", 0) else 1
        self.width = self.figures + (contents.sizes(sampler)[1] if chooses else 0)
        self._end, self._chooses = end, chooses
        self._drawn: tuple[range, Any] = (range(0), None)
        self.takes_any_size = False  # whether neither memory nor rounding depends on the count
        self._in_place = False  # whether a kernel reads the rows, which are then never gathered
        rows = sum(contents.sizes(sampler))
        if isinstance(source, FixedFeatures):
            sampler = sampler.to(source.features.device)
            self.size = head_batch_size(source, sampler)
            if isinstance(source.head, str):
                source = source._replace(features=stored_rows(source.features))  # only once
                self.takes_any_size = isinstance(sampler, EpisodeSampler) and not chooses
                self._in_place = choices.available(source.features) and (
                    source.head == "ridge" or self.figures == 1  # an AUROC needs true logits
                )
            if self.takes_any_size or self._in_place:
                fitting = _VALUES_A_KERNEL // (rows * max(source.features.shape[1], 1))
                most = fitting if self.takes_any_size else _ROWS_A_BATCH // rows
                self.size = max(torch.get_num_threads(), min(fitting, most))
        else:
            self.size = model_batch_size(source, sampler)
        self.source, self.sampler = source, sampler

    def __call__(self, first: int, count: int) -> Tensor:
        source, sampler = self.source, self.sampler
        if self.takes_any_size:
            assert isinstance(source, FixedFeatures) and isinstance(sampler, EpisodeSampler)
            drawn = sampler._draw_arguments(first, count)
            return score_episodes(source.features, *drawn, source.head, source.lam or 1.0)[:, None]
        batch = self.sample(first, count)
        if self._in_place:
            assert isinstance(source, FixedFeatures) and isinstance(source.head, str)
            batch = contents.labelled(batch)
            top = choices.choose(
                source.features, *batch[1:4], source.head, source.lam or 1.0, self.figures > 1
            )
            return self._columns(*top, batch.query_labels)
        runs = contents.without_padded_queries(first, batch)
        return torch.cat([self._from_logits(*run) for run in runs])

    def sample(self, first: int, count: int) -> Batch:
        """The last draw is kept. A VariableSampler's call costs more than a few episodes do."""
        held, batch = self._drawn
        if first not in held or first + count > held.stop:
            ahead = 0
            if isinstance(self.sampler, VariableSampler) and not self._in_place:
                ahead = BATCHES_A_DRAW * min(count, self.size)
            held = range(first, min(first + max(count, ahead), self._end))
            self._drawn = held, (batch := self.sampler.sample(first, len(held)))
        if len(held) == count:
            return batch
        return batch._make(each[first - held.start :][:count] for each in batch)

    def _from_logits(self, first: int, batch: Batch) -> Tensor:
        if isinstance(self.source, FixedFeatures):
            logits = head_logits(self.source, batch, first, self.sampler.seed)
        else:
            logits = self.source(batch)
        if isinstance(batch, EpisodeBatch) and not self._chooses:
            return accuracies(logits)[:, None]
        logits = logits if logits.is_floating_point() else logits.double()
        best, chosen = logits.masked_fill(batch.classes[:, None] < 0, -math.inf).max(2)
        return self._columns(best, chosen, contents.labelled(batch).query_labels)

    def _columns(self, best: Tensor, chosen: Tensor, truth: Tensor) -> Tensor:
        """From each query's highest logit, its slot and the right slot: [count,q]."""
        count, queries = truth.shape
        found = best.new_full((count, self.width), PADDING, dtype=torch.float32)
        seen, spoiled = truth >= 0, best.amax(1, keepdim=True).isnan()
        found[:, 0] = ((chosen == truth) & seen).sum(1).float() / seen.sum(1)
        if self.figures > 1:
            found[:, 1] = _auroc(best, seen, truth == UNSEEN)
        found[:, : self.figures].masked_fill_(spoiled, math.nan)
        if self._chooses:
            found[:, self.figures :][:, :queries] = chosen.masked_fill(spoiled, PADDING)
        return found


def model_batch_size(model: object, sampler: Sampler) -> int:
    """A model may say how many documents it likes to take at a time."""
    documents = getattr(model, "documents_per_batch", _DOCUMENTS_A_BATCH)
    return max(1, documents // sum(contents.sizes(sampler)))


def _auroc(best: Tensor, seen: Tensor, unseen: Tensor) -> Tensor:
    """[count]: the chance that a seen class's query has a higher top logit than an unseen one's."""
    best, rivals = best.double().nan_to_num(), unseen.sum(1)
    others = best.masked_fill(~unseen, math.inf).sort(1).values
    twice = torch.searchsorted(others, best) + torch.searchsorted(others, best, right=True)
    return (twice * seen).sum(1) / (2 * seen.sum(1) * rivals)
