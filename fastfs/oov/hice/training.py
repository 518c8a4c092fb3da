"""The optimisation loop that training and adaptation share, and its checkpoint."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from fastfs.errors import InputError
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Batch, Objective
from fastfs.oov.hice.optimizer import Optimizer
from fastfs.oov.hice.targets import Episodes
from fastfs.storage import load_folder, save_folder

Progress = Callable[[int, str], None]
NEGATIVES = 4096
HIDE_SPELLING, HIDE_CONTEXTS = 0.25, 0.03  # shares of words, so that each part can stand alone
CHECKPOINT_KIND, CHECKPOINT_VERSION = "oov-checkpoint", 1


def batch_at(model: HiCE, episodes: Episodes, step: int, fewest: int, *, hide: bool) -> Batch:
    """One step's batch on the model's device. `hide` takes some words' spellings or contexts.

    Each word has its own K, from `fewest` up, with a chance in proportion to 1 / K: few contexts
    are the harder case, and the cheaper one.
    """
    with record_function("hice.sample"):
        random, words = np.random.default_rng([episodes.seed, step]), len(model.table)
        choices = np.arange(min(fewest, episodes.shots), episodes.shots + 1)
        bounds = (1 / choices).cumsum()
        kept = choices[bounds.searchsorted(random.random(episodes.batch) * bounds[-1])]
        rivals = np.arange(words) if words <= NEGATIVES else random.integers(0, words, NEGATIVES)
        chance = random.random(episodes.batch)
        hide = hide and model.characters is not None
        if hide:
            kept[chance > 1 - HIDE_CONTEXTS] = 0
    contexts, rows = episodes.draw(step, kept)
    if hide:
        shown = zip(contexts.spellings, chance > HIDE_SPELLING, strict=True)
        contexts = replace(contexts, spellings=[word if show else "" for word, show in shown])
    return Batch(contexts, rows, torch.from_numpy(rivals)).to(model.table.device)


def batch_loss(
    model: HiCE,
    batch: Batch,
    objective: Objective,
    *,
    parameters: dict[str, Tensor] | None = None,
    bf16: bool = False,
) -> Tensor:
    """The loss at the model's own parameters, or at those given."""
    with torch.autocast(model.table.device.type, torch.bfloat16, enabled=bf16):
        if parameters is None:
            vectors = model(batch.contexts)
        else:
            vectors = torch.func.functional_call(model, parameters, (batch.contexts,))
    with record_function("hice.loss"):
        return objective(vectors, batch, model.table)


def validation_loss(
    model: HiCE, episodes: Episodes, fewest: int, objective: Objective, draws: int
) -> Callable[[], float]:
    """Measures the loss on the same `draws` batches each time."""
    batches = [batch_at(model, episodes, step, fewest, hide=False) for step in range(draws)]

    @torch.no_grad()
    def measure() -> float:
        model.eval()
        return sum(float(batch_loss(model, batch, objective)) for batch in batches) / draws

    return measure


def descend(optimizer: Optimizer, loss: Tensor, rate: float) -> None:
    with record_function("hice.backward"):
        loss.backward()
    with record_function("hice.update"):
        optimizer.step(rate)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed % 2**64)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed % 2**64)
        yield


@dataclass
class History:
    """Validation losses by step. The model keeps the parameters of `best_step`."""

    step: int = 0
    best_step: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best_loss(self) -> float:
        return min(loss for _, loss in self.losses)


@dataclass(frozen=True)
class Checkpoint:
    """A folder for one run's state. `run` describes the run, so that no other resumes from it."""

    folder: Path
    run: dict[str, Any]

    def exists(self) -> bool:
        return (self.folder / "config.json").exists()

    def check(self, saved: dict[str, Any]) -> None:
        if changed := [key for key, value in saved.items() if self.run.get(key) != value]:
            raise InputError(
                f"{self.folder} is from an unfinished run that differs in {', '.join(changed)}; "
                "repeat that run to resume it, or delete the folder to start again"
            )

    def save(self, model: HiCE, optimizer: Optimizer, best: dict[str, Tensor], at: History) -> None:
        tensors = {f"best.{name}": value for name, value in best.items()}
        tensors |= {f"model.{name}": value for name, value in model.state_dict().items()}
        tensors |= {f"optimizer.{name}": value for name, value in optimizer.state().items()}
        config = {"run": self.run, "history": vars(at)}
        save_folder(
            self.folder,
            kind=CHECKPOINT_KIND,
            version=CHECKPOINT_VERSION,
            config=config,
            tensors=tensors,
        )

    def restore(
        self, model: HiCE, optimizer: Optimizer
    ) -> tuple[dict[str, Tensor], History] | None:
        if not self.exists():
            return None
        config, tensors = load_folder(self.folder, kind=CHECKPOINT_KIND, version=CHECKPOINT_VERSION)
        self.check(config["run"])
        model.load_state_dict(with_prefix(tensors, "model."))
        optimizer.load(with_prefix(tensors, "optimizer."))
        at = config["history"]
        losses = [(step, loss) for step, loss in at["losses"]]
        return with_prefix(tensors, "best."), History(at["step"], at["best_step"], losses)


def with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def optimise(
    model: HiCE,
    step_loss: Callable[[int], Tensor],
    validate: Callable[[], float],
    *,
    steps: int,
    rate: float,
    every: int,
    seed: int,
    bf16: bool = False,
    checkpoint: Checkpoint | None = None,
    progress: Progress | None = None,
) -> History:
    """The rate warms up, holds, then falls to zero. A resumed run equals an unbroken one."""
    optimizer = Optimizer(model, bf16=bf16)

    def snapshot() -> dict[str, Tensor]:
        return {name: value.clone() for name, value in model.state_dict().items()}

    restored = checkpoint.restore(model, optimizer) if checkpoint else None
    best, history = restored or (snapshot(), History(losses=[(0, validate())]))
    for step in range(history.step, steps):
        share = min((step + 1) / (0.03 * steps), 1.0, (steps - step) / (0.7 * steps))
        model.train()
        with seeded(seed * 1_000_003 + step, model.table.device):
            descend(optimizer, step_loss(step), rate * share)
        history.step = step + 1
        if history.step % every == 0 or history.step == steps:
            loss = validate()
            if not math.isfinite(loss):
                raise InputError(f"training diverged by step {history.step}; lower the rate")
            if loss < history.best_loss:
                best, history.best_step = snapshot(), history.step
            history.losses.append((history.step, loss))
            if checkpoint and history.step < steps:
                checkpoint.save(model, optimizer, best, history)
        if progress:
            progress(history.step, f"validation loss {history.losses[-1][1]:.4f}")
    model.load_state_dict(best)
    model.eval()
    return history
