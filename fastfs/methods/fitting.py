"""From a method and a class split to a trained module."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastfs.episodes import EpisodeSampler, Schedule, train
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.checksums import software
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.settings import learnable
from fastfs.methods.source import SourcePool
from fastfs.methods.task import Task
from fastfs.ops import backends
from fastfs.text import ClassSplit

_ROWS_A_PRETRAINING_STEP = 128


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitting:
    """All that one training run depends on."""

    method: Method
    options: dict[str, Any]
    inputs: Inputs
    split: ClassSplit
    task: Task
    schedule: Schedule
    seed: int
    device: torch.device

    @cached_property
    def source(self) -> SourcePool | None:
        if "vectors" not in self.method.reads:
            return None
        return SourcePool.count(self.inputs.corpus, self.inputs.documents.labels, self._classes)

    @property
    def trains(self) -> bool:
        """With no steps to take, a split needs no validation classes."""
        steps = self.schedule.max_steps or self.split.val
        return self.method.trains and bool(self.split.train and steps)

    def examined(self) -> "Fitting":
        """Refuses what would fail later. A user's method, or a head with settings, is built once
        to see whether it has anything to learn."""
        method, untrained = self.method, bool(self.schedule.max_steps and not self.split.train)
        first, *others = method.candidates()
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
        left = learnable(replace(self, method=first).build())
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
        method = self.method
        own = [method.settings, method.code] if method.settings or method.code else []
        return fingerprint_json([method.name, self.options, text, run, code, *own])

    def samplers(self) -> tuple[Any, Any]:
        """For training and for validation."""
        documents, task = self.inputs.documents, self.task.without_unseen()
        training = task.sampler(documents, self.split, "train", self.seed)
        if self.method.learner.pretrains:  # an ordinary batch: a few rows of every class
            way = min(len(training._pool.unique()), _ROWS_A_PRETRAINING_STEP // 2)
            rows = min(_ROWS_A_PRETRAINING_STEP // way, task.most_shots + task.queries_a_class)
            wide = Task(way=way, shot=1, query=rows - 1, skip_small=task.skip_small)
            training = wide.sampler(documents, self.split, "train", self.seed)
        return training.to(self.device), self.validation()

    def validation(self) -> Any:
        task = self.task.without_unseen()
        return task.sampler(self.inputs.documents, self.split, "val", self.seed).to(self.device)

    def build(self) -> nn.Module:
        """The module before training."""
        sizes: dict[str, Any] = {"way": self.task.most_ways, "classes": self._classes}
        with self._seeded(0):
            module = self.method.build(self.inputs, self.source, self.options, **sizes)
        return module.to(self.device).eval()

    def run(
        self,
        *,
        checkpoint: Path | None = None,
        sharded: bool = False,
        progress: Callable[[TrainingReport], None] | None = None,
    ) -> tuple[nn.Module, TrainingReport]:
        if not self.trains:
            return self.build(), TrainingReport()
        samplers, module = self.samplers(), self.build()
        with self._seeded(1):
            return module, train(
                module,
                *samplers,
                schedule=self.schedule,
                progress=progress,
                sharded=sharded,
                checkpoint=None if checkpoint is None else Checkpoint(checkpoint, self.key),
            )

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
