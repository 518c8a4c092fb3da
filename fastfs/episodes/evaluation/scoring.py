"""Scores a batch of episodes, by the fastest path that the model and the sampler allow."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from fastfs.episodes.batches import PADDING, UNSEEN, Batch
from fastfs.episodes.features import FixedFeatures
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.names import WithNames
from fastfs.episodes.samplers.base import Sampler
from fastfs.ops.choices import function as choices
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.episodes.reference import accuracies

_VALUES_A_KERNEL, _VALUES_A_GPU_KERNEL = 2**28, 2**33  # features read in one call
_ROWS_A_BATCH = 2**17  # of row numbers, which then stay in a cache


class Scorer:
    """`scorer(first, count)` gives float32 [count, width], a row for each of those episodes.

    The columns are the accuracy; the AUROC, if the sampler has unseen classes; and with `chooses`,
    the slot that each query was given, or -1. `size` is how many it likes to take at a time.
    """

    def __init__(self, model: EpisodeModel, sampler: Sampler, chooses: bool) -> None:
        self.figures, self._chooses = 2 if sampler.unseen else 1, chooses
        self.width = self.figures + (sampler.queries if chooses else 0)
        self._named: Callable[[Batch], Batch] = lambda batch: batch
        fusable = sampler.fusable
        if isinstance(model, WithNames):  # the kernel that draws episodes would leave them out
            self._named, model, fusable = model.named, model.model, False
        self.size = model.episodes_per_batch(sampler)
        self.takes_any_size = False  # whether neither memory nor rounding depends on the count
        self._in_place = None  # the features and their head, if a kernel reads rows where they lie
        if isinstance(model, FixedFeatures):
            sampler = sampler.to(model.features.device)
        if isinstance(model, FixedFeatures) and isinstance(model.head, str):
            self.takes_any_size = fusable and not chooses
            exact = model.head == "ridge" or self.figures == 1  # an AUROC needs true logits
            if self.takes_any_size or (exact and choices.available(model.features)):
                self._in_place = model.features, model.head, model.lam
                rows = sampler.supports + sampler.queries
                values = _VALUES_A_KERNEL if model.features.is_cpu else _VALUES_A_GPU_KERNEL
                fitting = values // (rows * max(model.features.shape[1], 1))
                most = fitting if self.takes_any_size else _ROWS_A_BATCH // rows
                self.size = max(torch.get_num_threads(), min(fitting, most))
        self.model, self.sampler = model, sampler
        self.sample = lru_cache(1)(sampler.sample)  # a caller may ask for the last batch again

    def __call__(self, first: int, count: int) -> Tensor:
        if self._in_place is None:
            parts = []
            for run in self.sample(first, count).without_padded_queries():
                parts.append(self._from_logits(run, first))
                first += len(run.query)
            return torch.cat(parts)
        features, head, lam = self._in_place
        if self.takes_any_size:
            drawn = self.sampler.draw_arguments(first, count)
            return score_episodes(features, *drawn, head, lam)[:, None]
        batch = self._named(self.sample(first, count)).labelled()
        best, chosen = choices.choose(features, *batch[1:4], head, lam, self.figures > 1)
        return self._columns(best, chosen, batch.query_labels)

    def _from_logits(self, batch: Batch, first: int) -> Tensor:
        logits = self.model.tested(self._named(batch), first)
        if not (batch.padded or self._chooses):
            return accuracies(logits)[:, None]
        logits = logits if logits.is_floating_point() else logits.double()
        best, chosen = logits.masked_fill(batch.classes[:, None] < 0, -math.inf).max(2)
        return self._columns(best, chosen, batch.labelled().query_labels)

    def _columns(self, best: Tensor, chosen: Tensor, truth: Tensor) -> Tensor:
        """The scores, from each query's highest logit, its slot and the right one: [count,q]."""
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


def _auroc(best: Tensor, seen: Tensor, unseen: Tensor) -> Tensor:
    """The chance [count] that a seen class's query has a higher top logit than an unseen one."""
    best, rivals = best.double().nan_to_num(), unseen.sum(1)
    others = best.masked_fill(~unseen, math.inf).sort(1).values
    twice = torch.searchsorted(others, best) + torch.searchsorted(others, best, right=True)
    return (twice * seen).sum(1) / (2 * seen.sum(1) * rivals)
