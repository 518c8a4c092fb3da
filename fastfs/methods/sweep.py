"""Choosing among a head's settings, on the validation classes alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from fastfs.episodes import evaluate
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.methods.fitting import Fitting

EPISODES = 500  # of the validation classes, the same for every candidate


@dataclass(frozen=True)
class Fitted:
    """The chosen candidate, trained."""

    fitting: Fitting
    module: nn.Module
    report: TrainingReport
    sweep: list[dict[str, Any]]  # each candidate's settings and accuracy; empty with one candidate


def fit(
    fitting: Fitting,
    *,
    checkpoint: Path | None = None,
    sharded: bool = False,
    progress: Callable[[TrainingReport], None] | None = None,
) -> Fitted:
    """Train each of the method's candidates, and keep the one that validates best.

    A candidate's checkpoint has its number before the suffix. One that is interrupted is returned.
    """
    each_one = candidates(fitting)
    if len(each_one) == 1:
        done = fitting.run(checkpoint=checkpoint, sharded=sharded, progress=progress)
        return Fitted(fitting, *done, [])
    sampler, accuracies = fitting.validation(), []
    for number, candidate in enumerate(each_one):
        own = checkpoint and checkpoint.with_suffix(f".{number}{checkpoint.suffix}")
        done = candidate.run(checkpoint=own, sharded=sharded, progress=progress)
        if done[1].interrupted:
            return Fitted(candidate, *done, [])
        accuracies.append(evaluate(done[0], sampler, episodes=EPISODES, sharded=sharded).mean)
        if chosen(accuracies) == number:
            best = (candidate, *done)
    return Fitted(*best, record(fitting, accuracies))


def candidates(fitting: Fitting) -> list[Fitting]:
    methods = fitting.method.candidates()
    return [replace(fitting, method=each) for each in methods] if methods[1:] else [fitting]


def chosen(accuracies: Sequence[float]) -> int:
    """The place of the highest, and of equals the first."""
    solved = [-1.0 if math.isnan(each) else each for each in accuracies]
    return solved.index(max(solved))


def record(fitting: Fitting, accuracies: Sequence[float]) -> list[dict[str, Any]]:
    return [
        {"settings": method.settings, "validation_accuracy": None if math.isnan(found) else found}
        for method, found in zip(fitting.method.candidates(), accuracies, strict=True)
    ]
