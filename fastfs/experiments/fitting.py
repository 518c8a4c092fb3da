"""Training a method on a class split, and choosing among its head's settings."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastfs.episodes import EpisodeSampler, Schedule, evaluate, train
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.errors import InputError
from fastfs.experiments.records import figure
from fastfs.experiments.task import Task
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.checksums import software
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.settings import is_untrained, learnable
from fastfs.methods.source import SourcePool
from fastfs.ops import backends
from fastfs.text import ClassSplit

SWEEP_EPISODES = 500  # of the validation classes, the same for every candidate
_PRETRAINING_ROWS = 128  # per step


@dataclass(frozen=True, eq=False)
class Setup:
    """A method with its options, and the inputs that it reads."""

    method: Method
    options: dict[str, Any]
    inputs: Inputs

    @property
    def device(self) -> torch.device:
        return torch.device(self.inputs.device)

    def description(self) -> dict[str, Any]:
        """What saved models and results both record of it."""
        inputs = self.inputs
        return {
            "options": self.options,
            "head": self.method.settings,
            "code": self.method.code,
            "text": {"max_tokens": inputs.max_tokens, "min_count": inputs.min_count},
            "data": {"name": inputs.documents.name, "fingerprint": inputs.documents.fingerprint},
            **inputs.identity(self.method.reads),
        }


@dataclass(frozen=True, eq=False)
class BoundModel(Setup):
    """A trained module for one data set, which is ready to be tested or saved."""

    module: nn.Module
    source: SourcePool | None
    training: dict[str, Any]  # the seed, the schedule and how it went


@dataclass(frozen=True, eq=False)
class Fitting(Setup):
    """All that one training run depends on."""

    split: ClassSplit
    task: Task
    schedule: Schedule
    seed: int

    @cached_property
    def source(self) -> SourcePool | None:
        if "vectors" not in self.method.reads:
            return None
        return SourcePool.count(self.inputs.corpus, self.inputs.documents.labels, self._classes)

    @property
    def trains(self) -> bool:
        """Whether there is anything to train. With no steps, it needs no validation classes."""
        steps = self.schedule.max_steps or self.split.val
        return self.method.trains and bool(self.split.train and steps)

    def examined(self) -> "Fitting":
        """Refuse what would fail later. A user's method, or a head with settings, is built once
        to see whether it has anything to learn."""
        method, untrained = self.method, bool(self.schedule.max_steps and not self.split.train)
        first, *others = self.candidates()
        if method.learner.fixed_way and self.task.way != self.task.most_ways:
            raise InputError(f"{method.name} has an output for each class, so it needs one way")
        if others and not self.split.val:
            raise InputError(
                f"{method.name}: settings are chosen on validation classes, and the split has none"
            )
        if others:
            self.validation()
        unknown = (method.code or method.settings) and method.learns is None
        if not (unknown or (untrained and method.trains)):
            return self
        left = learnable(first.build())
        if untrained and "weights" in left:
            raise InputError(
                f"{method.name} has weights to train, and the split has no training classes; "
                "give it some, or test it untrained with `max_steps=0`"
            )
        return replace(self, method=replace(method, learns=bool(left))) if unknown else self

    @property
    def key(self) -> str:
        """A hash of the inputs, settings and code. Moving or renaming a file does not change it."""
        inputs = self.inputs
        used = inputs.contents(self.method.reads)
        text = [inputs.documents.fingerprint, used, inputs.max_tokens, inputs.min_count]
        run = [self.split.fingerprint, self.task.to_dict(), asdict(self.schedule), self.seed]
        code = [software(), EpisodeSampler.stream_version, backend_of(self.device)]
        method = [self.method.name, self.method.settings, self.method.code, self.options]
        return fingerprint_json([method, text, run, code])

    def samplers(self) -> tuple[Any, Any]:
        """Make the samplers for training and for validation."""
        documents, task = self.inputs.documents, self.task.without_unseen()
        training = task.sampler(documents, self.split, "train", self.seed)
        if self.method.learner.pretrains:  # an ordinary batch: a few rows of every class
            way = min(len(training.pool.unique()), _PRETRAINING_ROWS // 2)
            rows = min(_PRETRAINING_ROWS // way, task.most_shots + task.queries_per_class)
            wide = Task(way=way, shot=1, query=rows - 1, skip_small=task.skip_small)
            training = wide.sampler(documents, self.split, "train", self.seed)
        return training.to(self.device), self.validation()

    def validation(self) -> Any:
        task = self.task.without_unseen()
        return task.sampler(self.inputs.documents, self.split, "val", self.seed).to(self.device)

    def build(self) -> nn.Module:
        """Make the module, untrained."""
        sizes: dict[str, Any] = {"way": self.task.most_ways, "classes": self._classes}
        with self._seeded(0):
            module = self.method.build(self.inputs, self.source, self.options, **sizes)
        return module.to(self.device).eval()

    def bound(self, module: nn.Module, training: dict[str, Any]) -> BoundModel:
        return BoundModel(self.method, self.options, self.inputs, module, self.source, training)

    def candidates(self) -> list["Fitting"]:
        """One fitting for each combination of the head's settings that are lists."""
        return [replace(self, method=each) for each in self.method.candidates()]

    def fit(
        self,
        *,
        checkpoint: Path | None = None,
        sharded: bool = False,
        progress: Callable[[TrainingReport], None] | None = None,
    ) -> BoundModel:
        """Train each candidate, and keep the first of those that validate best.

        A candidate's checkpoint has its number before the suffix. An interrupted one is returned.
        """
        candidates = self.candidates()
        if len(candidates) == 1:
            return candidates[0]._train(checkpoint, sharded, progress)
        sampler, sweep, highest = self.validation(), [], -math.inf
        for number, candidate in enumerate(candidates):
            own = checkpoint and checkpoint.with_suffix(f".{number}{checkpoint.suffix}")
            model = candidate._train(own, sharded, progress)
            if model.training["interrupted"]:
                return model
            found = evaluate(model.module, sampler, episodes=SWEEP_EPISODES, sharded=sharded).mean
            sweep.append({"settings": model.method.settings, "validation_accuracy": figure(found)})
            if (score := -1.0 if math.isnan(found) else found) > highest:
                best, highest = model, score
        return replace(best, training=best.training | {"sweep": sweep})

    def _train(self, file: Path | None, sharded: bool, progress: Any) -> BoundModel:
        samplers = self.samplers() if self.trains else None
        module, report = self.build(), TrainingReport()
        if samplers:
            if "vectors" in self.method.reads and not self.method.representation.fixed:
                self.inputs.warn_of_long_documents()
            with self._seeded(1):
                report = train(
                    module,
                    *samplers,
                    schedule=self.schedule,
                    progress=progress,
                    sharded=sharded,
                    checkpoint=None if file is None else Checkpoint(file, self.key),
                )
        training = {"seed": self.seed, **asdict(self.schedule), **asdict(report)}
        return self.bound(module, training | {"untrained": is_untrained(module, report.best_step)})

    @property
    def _classes(self) -> list[int]:
        return self.split.indices(self.inputs.documents, "train")

    @contextmanager
    def _seeded(self, stream: int) -> Iterator[None]:
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed ^ (stream << 31))  # a CPU generator reads 32 bits
            yield


def backend_of(device: torch.device) -> str:
    return backends.describe("ridge", device, torch.float32, 1, 1, 1, 1)
