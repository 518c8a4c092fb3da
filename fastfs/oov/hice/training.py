"""HiCE's batches, and its steps in the training loop, which adaptation takes too."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from fastfs.arguments import at_least
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training.loop import Moments, Run
from fastfs.episodes.training.schedule import check_rate
from fastfs.errors import InputError
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Batch, Objective
from fastfs.oov.hice.optimizer import Optimizer
from fastfs.oov.hice.pace import Pace
from fastfs.oov.hice.targets import Episodes

Progress = Callable[[int, str], None]
NEGATIVES = 4096
HIDE_SPELLING, HIDE_CONTEXTS = 0.25, 0.03  # shares of words, so that each part can stand alone
MISLEAD = 0.12  # the share of words that get another's contexts, as if from another domain


@dataclass(frozen=True)
class Recipe:
    """What is minimised, and how. The rate warms up to `rate`, holds, then falls to zero."""

    objective: Objective = Objective()  # noqa: RUF009 (it is frozen)
    max_steps: int = 10_000
    rate: float = 4e-3
    validate_every: int = 500
    bf16: bool = False
    max_minutes: float | None = None

    def __post_init__(self) -> None:
        at_least("max_steps", self.max_steps, 1)
        check_rate("rate", self.rate)
        if self.max_minutes is not None:
            check_rate("max_minutes", self.max_minutes)

    def rate_at(self, step: float) -> float:
        steps = self.max_steps
        return self.rate * min((step + 1) / (0.03 * steps), 1.0, (steps - step) / (0.7 * steps))

    def loss(self, model: HiCE, batch: Batch, weights: dict[str, Tensor] | None = None) -> Tensor:
        """The loss at the model's own weights, or at those given."""
        with torch.autocast(model.table.device.type, torch.bfloat16, enabled=self.bf16):
            if weights is None:
                vectors = model(batch.contexts)
            else:
                vectors = torch.func.functional_call(model, weights, (batch.contexts,))
        with record_function("hice.loss"):
            return self.objective(vectors, batch, model.table)


@dataclass(frozen=True)
class History:
    """Validation losses by step. The model keeps the weights of `best_step`.

    `mrr` is the validation words' mean reciprocal rank at the end, for HiCE and the baselines.
    """

    step: int
    best_step: int
    losses: list[tuple[int, float]]
    mrr: dict[str, float] = field(default_factory=dict)

    @property
    def best_loss(self) -> float:
        return min(loss for _, loss in self.losses)


def batch_at(model: HiCE, episodes: Episodes, step: int, *, hide: bool = True) -> Batch:
    """One step's batch, on the CPU. `hide` takes some words' spellings or contexts, or swaps them.

    Each word has its own K, with a chance in proportion to 1 / K: few contexts are the harder
    case, and the cheaper one.
    """
    with record_function("hice.sample"):
        random, words = np.random.default_rng([episodes.draws.seed, step]), len(model.table)
        choices = np.arange(episodes.draws.fewest, episodes.shots + 1)
        bounds = (1 / choices).cumsum()
        kept = choices[bounds.searchsorted(random.random(episodes.batch) * bounds[-1])]
        rivals = np.arange(words) if words <= NEGATIVES else random.integers(0, words, NEGATIVES)
        chance = random.random(episodes.batch)
        hide = hide and model.spells
        if hide:
            kept[chance > 1 - HIDE_CONTEXTS] = 0
    contexts, rows = episodes.draw(step, kept)
    if hide:
        shown = zip(contexts.spellings, chance > HIDE_SPELLING, strict=True)
        spellings = [word if show else "" for word, show in shown]
        if model.config.ngrams:  # or the gate would trust any contexts that are many
            misled = np.flatnonzero((chance > HIDE_SPELLING) & (chance < HIDE_SPELLING + MISLEAD))
            order = np.arange(len(rows))
            order[misled] = np.roll(misled, 1)
            spellings, rows = [spellings[place] for place in order], rows[order]
        contexts = replace(contexts, spellings=spellings)
    return Batch(contexts, rows, torch.from_numpy(rivals))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed % 2**64)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed % 2**64)
        yield


class Training(Run):
    """Descends on `episodes`, and validates on the same batches each time."""

    model: HiCE

    def __init__(
        self, model: HiCE, recipe: Recipe, episodes: Episodes, validation: Episodes, batches: int
    ) -> None:
        super().__init__(model, recipe.max_steps, recipe.validate_every, Ranks())
        self.recipe, self.episodes = recipe, episodes
        self.validation = [batch_at(model, validation, step, hide=False) for step in range(batches)]
        self.optimizer = Optimizer(model, bf16=recipe.bf16)
        self.losses: list[tuple[int, float]] = []
        self.pace = Pace(recipe.max_steps, 60 * float(recipe.max_minutes or math.inf))
        self.loss: Callable[[Batch], Tensor] = partial(recipe.loss, model)  # MAML puts its own here

    def fit(self, progress: Progress | None, checkpoint: Checkpoint | None = None) -> History:
        stages = self.stages(checkpoint)
        self.pace.start(next(stages))
        for step in stages:
            validated, loss = self.losses[-1]
            note = f"validation loss {loss:.4f} as of step {validated:,}"
            if self.pace.tick() and not self.finished():
                self.pace.report(step, note)
                if checkpoint is not None:
                    self.save(checkpoint)
            if self.pace.spent >= self.pace.limit:
                self.max_steps = step
            if progress:
                progress(step, note)
        if self.losses[-1][0] != self.steps:  # it stopped between two validations
            self._review(None)
        self.keep_best()
        return History(self.steps, self.best_step, self.losses)

    def advance(self, due: int) -> None:
        with seeded(self.episodes.draws.seed * 1_000_003 + self.steps, self.model.table.device):
            loss = self.loss(batch_at(self.model, self.episodes, self.steps))
            with record_function("hice.backward"):
                loss.backward()
        with record_function("hice.update"):
            self.optimizer.step(self.recipe.rate_at(self.pace.position(self.steps)))
        self.steps += 1

    @torch.no_grad()
    def validate(self) -> bool:
        model, exact = self.model.eval(), replace(self.recipe, bf16=False)
        losses = [float(exact.loss(model, batch)) for batch in self.validation]
        loss = sum(losses) / len(losses)
        if not math.isfinite(loss):
            raise InputError(f"training diverged by step {self.steps}; lower `rate=`")
        self.losses.append((self.steps, loss))
        return all(loss < earlier for _, earlier in self.losses[:-1])

    def save(self, checkpoint: Checkpoint) -> None:
        if self.steps:  # or a run that failed at once would bar one with other settings
            super().save(checkpoint)

    def state(self) -> tuple[dict[str, Any], Moments]:
        notes = {"step": self.steps, "best_step": self.best_step, "losses": self.losses}
        return notes | {"seconds": self.pace.spent}, self.optimizer.state()

    def restore(self, notes: dict[str, Any], moments: Moments) -> None:
        self.steps, self.best_step = notes["step"], notes["best_step"]
        self.losses = [(step, loss) for step, loss in notes["losses"]]
        self.pace.spent = notes.get("seconds", 0.0)
        self.optimizer.load(moments)
