"""Training a method on a class split, and choosing among its settings and schedules."""

import logging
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
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training.episodic import TrainingReport
from fastfs.episodes.training.schedule import SIZE_PREFIXES, SIZES, Recipe
from fastfs.errors import InputError, NotFiniteError
from fastfs.experiments.recipes import resized, schedules_for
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
_NO_SIZES: dict[str, Any] = {each + name: None for each in SIZE_PREFIXES.values() for name in SIZES}

_log = logging.getLogger("fastfs")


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
    recipe: Recipe  # the user's, which overrides the method's own
    seed: int

    @cached_property
    def schedules(self) -> list[Schedule]:
        """Those that validation chooses from."""
        return schedules_for(self.method, self.recipe, self.task, self.inputs.documents, self.split)

    @property
    def schedule(self) -> Schedule:
        """The first of them, which is a candidate's only one."""
        return self.schedules[0]

    @cached_property
    def source(self) -> SourcePool | None:
        if "vectors" not in self.method.reads:
            return None
        inputs = self.method.inputs_of(self.inputs)
        return SourcePool.count(inputs.corpus, inputs.documents.labels, self._classes)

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
        for each in (first, *others):
            if each.trains and (each.schedule.sizes("train") or each.schedule.sizes("val")):
                each.samplers()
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
        """A hash of the inputs, settings and code. Moving or renaming a file does not change it.

        Of the test's sizes, it holds only those that training uses.
        """
        inputs = self.inputs
        used = inputs.contents(self.method.reads)
        text = [inputs.documents.fingerprint, used, inputs.max_tokens, inputs.min_count]
        tasks = [
            self._task(part, each).to_dict() for each in self.schedules for part in SIZE_PREFIXES
        ]
        schedules = [*map(asdict, self.schedules)]
        run = [self.split.fingerprint, self.task.most_ways, tasks, schedules, self.seed]
        code = [software(), EpisodeSampler.stream_version, backend_of(self.device)]
        method = [self.method.name, self.method.settings, self.method.code, self.options]
        return fingerprint_json([method, text, run, code])

    def samplers(self) -> tuple[Any, Any]:
        """Make the samplers for training and for validation."""
        task = self._task("train", self.schedule)
        training = self._sampler(task, "train")
        if self.method.learner.pretrains:  # an ordinary batch: a few rows of every class
            way = self.schedule.way or min(len(training.pool.unique()), _PRETRAINING_ROWS // 2)
            rows = min(max(_PRETRAINING_ROWS // way, 2), task.most_shots + task.queries_per_class)
            wide = Task(way=way, shot=1, query=rows - 1, skip_small=task.skip_small)
            training = self._sampler(wide, "train")
        return training, self.validation()

    def validation(self) -> Any:
        return self._sampler(self._task("val", self.schedule), "val")

    def build(self) -> nn.Module:
        """Make the module, untrained."""
        sizes: dict[str, Any] = {"way": self.task.most_ways, "classes": self._classes}
        with self._seeded(0):
            module = self.method.build(self.inputs, self.source, self.options, **sizes)
        return module.to(self.device).eval()

    def bound(self, module: nn.Module, training: dict[str, Any]) -> BoundModel:
        return BoundModel(self.method, self.options, self.inputs, module, self.source, training)

    def candidates(self) -> list["Fitting"]:
        """One fitting for each combination of the lists in the settings and the recipe."""
        return [
            replace(self, method=method, recipe=asdict(schedule))
            for method in self.method.candidates()
            for schedule in self.schedules
        ]

    def fit(
        self,
        *,
        checkpoint: Path | None = None,
        sharded: bool = False,
        progress: Callable[[TrainingReport], None] | None = None,
    ) -> BoundModel:
        """Train each candidate, and keep the first of those that validate best.

        A candidate's checkpoint has its number before the suffix. An interrupted one is returned.
        Among several schedules, one that diverges only loses. The `seconds` are those of them all.
        """
        candidates = self.candidates()
        if len(candidates) == 1:
            return candidates[0]._train(checkpoint, sharded, progress)
        sampler, sweep = self.validation().for_first(SWEEP_EPISODES), []
        first, *others = map(asdict, self.schedules)
        swept = [name for name in first if any(each[name] != first[name] for each in others)]
        best, highest, seconds = None, -math.inf, 0.0
        for number, candidate in enumerate(candidates):
            own = checkpoint and checkpoint.with_suffix(f".{number}{checkpoint.suffix}")
            tried: dict[str, Any] = {
                "settings": candidate.method.settings,
                "validation_accuracy": None,
            }
            tried |= {"recipe": {name: candidate.recipe[name] for name in swept}} if swept else {}
            sweep.append(tried)
            try:
                model = candidate._train(own, sharded, progress)
                if model.training["interrupted"]:
                    return model
                found = evaluate(model.module, sampler, episodes=SWEEP_EPISODES, sharded=sharded)
            except NotFiniteError as error:
                # Ranks that share a step cannot go on, since only some of them may have met it.
                last_hope = best is None and candidate is candidates[-1]
                if not swept or last_hope or Ranks.of(sharded).count > 1:
                    raise
                _log.warning("%s with %s is left out: %s", self.method.name, tried["recipe"], error)
                continue
            tried["validation_accuracy"] = figure(found.mean)
            seconds += model.training["seconds"]
            if (score := -1.0 if math.isnan(found.mean) else found.mean) > highest:
                best, highest = model, score
        assert best is not None
        return replace(
            best, training=best.training | {"sweep": sweep, "seconds": round(seconds, 2)}
        )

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
                    schedule=replace(self.schedule, **_NO_SIZES),
                    progress=progress,
                    sharded=sharded,
                    checkpoint=None if file is None else Checkpoint(file, self.key),
                )
        training = {"seed": self.seed, **asdict(self.schedule), **asdict(report)}
        return self.bound(module, training | {"untrained": is_untrained(module, report.best_step)})

    def _task(self, part: str, schedule: Schedule) -> Task:
        return resized(self.task.without_unseen(), schedule.sizes(part))

    def _sampler(self, task: Task, part: str) -> Any:
        try:
            return task.sampler(self.inputs.documents, self.split, part, self.seed).to(self.device)
        except InputError as error:
            if not self.schedule.sizes(part):
                raise
            raise InputError(f"the recipe of {self.method.name}: {error}") from None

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
