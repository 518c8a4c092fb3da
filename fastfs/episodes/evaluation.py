"""Accuracy over a range of episodes."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastfs.arguments import at_least, check_progress, check_type, explains_types
from fastfs.episodes import statistics, variable
from fastfs.episodes.heads import (
    FixedFeatures,
    Head,
    Sampler,
    as_tensor,
    check_logits,
    head_batch_size,
    name_of,
    shuffled_logits,
)
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.episodes.sampler import EpisodeSampler
from fastfs.episodes.variable import VariableSampler
from fastfs.errors import InputError, InputTypeError
from fastfs.ops import backends
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.episodes.reference import accuracies
from fastfs.ops.native import stored_rows

Model = Callable[[Any], Tensor]  # from a sampler's batch to its queries' logits
_Scorer = Callable[[int, int], Tensor]  # from the first episode and a count to their scores

# A kernel cannot be interrupted, so each call is sized to take about this long.
_SECONDS_A_CALL = 0.1
_MOST_EPISODES_A_CALL = 2**16
_CALLS_AN_EXCHANGE = 8  # by each rank, before the ranks pool their results


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One accuracy an episode, as a fraction. Those that could not be solved are NaN.

    `backend` names the kernels that this process ran for them; None if a journal held them all.
    """

    accuracies: Tensor
    aurocs: Tensor | None = None  # one an episode, where some queries are of unseen classes
    backend: str | None = field(default=None, kw_only=True)

    @cached_property
    def auroc(self) -> float | None:
        return None if self.aurocs is None else Evaluation(self.aurocs).mean

    @cached_property
    def unsolved(self) -> int:
        """How many episodes are NaN; `mean` and `ci95` leave them out."""
        return int(self.accuracies.isnan().sum())

    @cached_property
    def mean(self) -> float:
        return self._solved().double().mean().item()

    @cached_property
    def ci95(self) -> float:
        """Half the width of the 95% interval for `mean`, over episodes; NaN for one episode."""
        return statistics.ci95(self._solved())

    def _solved(self) -> Tensor:
        return self.accuracies[~self.accuracies.isnan()] if self.unsolved else self.accuracies

    def __repr__(self) -> str:
        auroc = "" if self.auroc is None else f"auroc={self.auroc:.4f}, "
        return (
            f"Evaluation(mean={self.mean:.4f}, ci95={self.ci95:.4f}, {auroc}"
            f"episodes={len(self.accuracies)}, unsolved={self.unsolved})"
        )


@explains_types
def evaluate(
    source: Tensor | np.ndarray | FixedFeatures | Model,
    sampler: Sampler,
    *,
    episodes: int = 1000,
    start: int = 0,
    head: str | Head = "ridge",
    lam: float | None = None,
    batch_size: int | None = None,
    progress: Callable[[int], None] | None = None,
    sharded: bool = False,
    journal: Journal | None = None,
) -> Evaluation:
    """Score episodes `start` to `start + episodes - 1` of `sampler`.

    `source` is fixed features [rows, d], scored by `head`: a name, a module of fastfs.nn or any
    `head(support, labels, query, *, way)`, which gets its queries shuffled. "ridge" (with `lam`, 1
    by default), "prototype" and "nearest" run in one fused kernel. Or `source` is a model that
    maps an EpisodeBatch of up to `batch_size` episodes, whose queries come class by class, to
    logits [count, way * query, way]. A Module runs in eval mode. `progress` is told how many
    episodes are done.

    With `sharded`, every rank of the torch.distributed job must make this call; each scores a
    part, and all get the result of one process. A `journal` lets a killed run carry on.
    """
    at_least("episodes", episodes, 1)
    at_least("start", start, 0)
    check_type("sampler", sampler, Sampler, "an EpisodeSampler or a VariableSampler")
    check_type("journal", journal, Journal | None, "a Journal")
    check_progress(progress)
    figures = (2,) if isinstance(sampler, VariableSampler) and sampler.unseen else ()
    if isinstance(sampler, EpisodeSampler) and sampler.query == 0:
        raise InputError("the sampler draws no query rows, so there is nothing to score")
    if isinstance(source, Tensor | np.ndarray):
        source = FixedFeatures(as_tensor(source), head, lam)
    elif not (callable(source) or isinstance(source, FixedFeatures)):
        kind = type(source).__name__
        raise InputTypeError(
            f"source must be a tensor or array of features, or a model, not {kind}"
        )
    elif head != "ridge" or lam is not None:
        raise InputError("`head` and `lam` are for fixed features; a model has its own")
    ranks = Ranks.of(sharded)

    with torch.no_grad(), evaluating(source), evaluating(head), backends.watch() as ran:
        source = prepare(source, sampler)
        fused = isinstance(source, FixedFeatures) and isinstance(source.head, str)
        score, size = _scorer(source, sampler)
        if fused:
            size = ranks.agree(min(size, -(-episodes // ranks.count)))
        size = size if batch_size is None else at_least("batch_size", batch_size, 1)
        adapt = fused and batch_size is None and ranks.count == 1
        device = source.features.device if isinstance(source, FixedFeatures) else sampler.device
        found = torch.empty(episodes, *figures, dtype=torch.float32, device=device)
        done = 0 if journal is None else _restore(journal, found, size, ranks)
        ran.clear()  # of what only prepared the model
        while done < episodes:
            began = time.perf_counter()
            if ranks.count == 1:
                part = score(start + done, min(size, episodes - done))
            else:
                count = min(size * ranks.count * _CALLS_AN_EXCHANGE, episodes - done)
                zeros = found.new_zeros(count, *figures)
                part = _score_together(score, start + done, zeros, size, ranks)
            found[done : done + len(part)] = part
            if journal is not None and ranks.first:
                journal.write(done, part)
            done += len(part)
            if adapt:
                size = _next_size(size, began, part.device)
            if progress is not None:
                progress(done)
    result = Evaluation(*(found.unbind(1) if figures else [found]), backend=backends.listed(ran))
    if result.unsolved:
        by = f" by the head {name_of(source.head)}" if isinstance(source, FixedFeatures) else ""
        warnings.warn(
            f"{result.unsolved} of {episodes} episodes could not be solved{by}, and are left out "
            "of the mean: the features hold NaN or infinity, or lam is too small for their scale",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


def prepare(source: FixedFeatures | Model, sampler: Sampler) -> FixedFeatures | Model:
    """A model that embeds a document alike in every episode may offer to do so only once."""
    offer = getattr(source, "for_evaluation", None)
    source = source if offer is None else offer(sampler)
    return source.checked(sampler) if isinstance(source, FixedFeatures) else source


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Eval mode, if `model` is a Module; afterwards each submodule has the mode that it had."""
    if not isinstance(model, nn.Module):
        yield
        return
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def _score_together(score: _Scorer, first: int, out: Tensor, size: int, ranks: Ranks) -> Tensor:
    """Fill the zeros `out`. The batches are those of one process: PyTorch's sums depend on them."""
    share = ranks.share(len(out), size)
    for place in share[::size]:
        count = min(size, share.stop - place)
        out[place : place + count] = score(first + place, count)
    return ranks.add_up(out)


def _restore(journal: Journal, found: Tensor, size: int, ranks: Ranks) -> int:
    """Fill the start of `found` from the first rank's journal, in whole batches or to the end."""
    kept = journal.read(aurocs=found.dim() == 2)[: len(found)] if ranks.first else found[:0]
    done = ranks.agree(len(kept) if len(kept) == len(found) else len(kept) // size * size)
    found[: len(kept)] = kept
    ranks.copy_from(0, [found[:done]] if done else [])
    return done


def _scorer(source: FixedFeatures | Model, sampler: Sampler) -> tuple[_Scorer, int]:
    """With the number of episodes that it likes to take at a time."""
    if not isinstance(source, FixedFeatures):
        return _model_scorer(source, sampler), model_batch_size(source, sampler)
    features, head, lam = source
    sampler = sampler.to(features.device)
    if isinstance(head, str):
        assert isinstance(sampler, EpisodeSampler)
        fitting = 2**26 // _values_an_episode(sampler, features.shape[1])
        size = max(torch.get_num_threads(), fitting)
        return _fused_scorer(sampler, features, head, lam or 1.0), size

    def score(first: int, count: int) -> Tensor:
        batch = sampler.sample(first, count)
        return _scores(shuffled_logits(features, head, sampler, first, batch), batch, sampler)

    return score, head_batch_size(features, _values_an_episode(sampler, 1))


def _fused_scorer(sampler: EpisodeSampler, features: Tensor, head: str, penalty: float) -> _Scorer:
    features = stored_rows(features)  # once, not for each call
    return lambda first, count: score_episodes(
        features, *sampler._draw_arguments(first, count), head, penalty
    )


def _model_scorer(model: Model, sampler: Sampler) -> _Scorer:
    def score(first: int, count: int) -> Tensor:
        logits = model(batch := sampler.sample(first, count))
        check_logits("the model", logits, [*batch.query.shape, batch.classes.shape[1]])
        return _scores(logits, batch, sampler)

    return score


def _scores(logits: Tensor, batch: Any, sampler: Sampler) -> Tensor:
    if isinstance(sampler, VariableSampler):
        return variable.scores(logits.to(sampler.device), batch, sampler.unseen)
    return accuracies(logits)


def _values_an_episode(sampler: Sampler, width: int) -> int:
    if isinstance(sampler, VariableSampler):
        return (sampler.way[1] * sampler.shot[1] + sampler.queries) * max(width, 1)
    return sampler.way * (sampler.shot + sampler.query) * max(width, 1)


def model_batch_size(model: object, sampler: Sampler) -> int:
    """A model may say how many documents it likes to take at a time."""
    documents = getattr(model, "documents_per_batch", 4800)
    return max(1, documents // _values_an_episode(sampler, 1))


def _next_size(size: int, began: float, device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    fitting = size * _SECONDS_A_CALL / max(time.perf_counter() - began, 1e-6)
    return max(torch.get_num_threads(), min(int(fitting), 16 * size, _MOST_EPISODES_A_CALL))
