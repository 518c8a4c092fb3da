"""One data set's part of a plan, opened and checked before anything is trained."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch

from fastfs.encoders.contextual import open_word_vectors
from fastfs.episodes import EpisodeSampler, Schedule
from fastfs.errors import InputError
from fastfs.methods.fitting import Fitting
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.task import Task
from fastfs.text import ClassSplit, read_documents, read_split
from fastfs.text.files.splits import PARTS
from fastfs.text.files.streams import read_json

_SCHEDULE_KEYS = ("max_steps", "batch_size", "learning_rate", "patience")


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    method: Method
    options: dict[str, Any]
    inputs: Inputs
    schedule: Schedule


class Study:
    def __init__(self, data: Any, models: list[Any], device: torch.device) -> None:
        """`data` and `models` are one item of `Plan.studies()`."""
        self.device, self.seed, self.episodes = device, data.seed, data.episodes
        self.documents = read_documents(
            data.path,
            text_column=data.text_column,
            label_column=data.label_column,
            encoding=data.encoding,
        )
        self.name: str = data.name or _short_name(data.path)
        self.tasks = [
            Task(way=way, shot=shot, query=data.query, skip_small=data.skip_small)
            for way, shot in product(dict.fromkeys(data.ways), dict.fromkeys(data.shots))
        ]
        self.splits = self._splits(data.splits)
        # Each split has training seeds of its own, so that the splits' means are independent.
        self.seeds = [
            [(data.seed + split * data.seeds + i) % 2**64 for i in range(data.seeds)]
            for split in range(len(self.splits))
        ]
        self._inputs: dict[tuple[Any, ...], Inputs] = {}
        self.contenders = [self._contender(entry) for entry in models]
        names = [contender.name for contender in self.contenders]
        refuse_repeats(names, "models")
        self.baseline = _baseline(data.baseline, names)
        for task, split in product(self.tasks, self.splits):
            self.sampler(task, split)
            fittings = (self.fitting(each, task, split, self.seed) for each in self.contenders)
            if trained := next((each for each in fittings if each.trains), None):
                trained.samplers()

    def sampler(self, task: Task, split: ClassSplit) -> EpisodeSampler:
        """The test episodes, which every method and training seed shares."""
        return task.sampler(self.documents, split, "test", self.seed).to(self.device)

    def fitting(self, contender: Contender, task: Task, split: ClassSplit, seed: int) -> Fitting:
        return Fitting(
            method=contender.method,
            options=contender.options,
            inputs=contender.inputs,
            split=split,
            task=task,
            schedule=contender.schedule,
            seed=seed if contender.method.trains else self.seed,
            device=self.device,
        )

    def fittings(self, contender: Contender, task: Task) -> Iterator[Fitting]:
        """Split by split, and within each seed by seed."""
        for split, seeds in zip(self.splits, self.seeds, strict=True):
            yield from (self.fitting(contender, task, split, seed) for seed in seeds)

    def _splits(self, given: int | str | list[str]) -> list[ClassSplit]:
        if isinstance(given, int):
            way, shot = (max(getattr(task, key) for task in self.tasks) for key in ("way", "shot"))
            first = self.tasks[0]
            largest = Task(way=way, shot=shot, query=first.query, skip_small=first.skip_small)
            return [largest.random_split(self.documents, self.seed + i) for i in range(given)]
        names = [given] if isinstance(given, str) else given
        splits = [split for name in names for split in _read_splits(name)]
        if len({split.fingerprint for split in splits}) < len(splits):
            raise InputError(f"{self.name}: a class split is given twice, so it would count twice")
        return splits

    def _contender(self, entry: Any) -> Contender:
        method = Method.parse(entry.model)
        shared = (entry.encoder, entry.features, entry.max_tokens, entry.min_count, self.device)
        key = (entry.vectors, *shared, entry.precision, entry.long)
        if key not in self._inputs:
            vectors = entry.vectors and open_word_vectors(entry.vectors, device=self.device)
            settings = {"precision": entry.precision, "long": entry.long}
            self._inputs[key] = Inputs(self.documents, vectors or None, *shared, settings)
        inputs, name = self._inputs[key], entry.name or method.name
        try:
            inputs.identity(method.reads)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        given = {key: value for key in _SCHEDULE_KEYS if (value := getattr(entry, key)) is not None}
        variant = {"variant": entry.variant} if method.representation.variants else {}
        options = method.options(inputs, variant)
        schedule = Schedule(**{"batch_size": method.learner.batch_size, **given})
        return Contender(name, method, options, inputs, schedule)


def refuse_repeats(names: list[str], kind: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"two {kind} are called {name!r}; leave one out, or give each a `name` in a plan"
            )


def _baseline(given: str | None, names: list[str]) -> str:
    if given is None or given in names:
        return given or names[0]
    try:
        return names[names.index(Method.parse(given).name)]
    except (InputError, ValueError):
        raise InputError(f"the baseline {given!r} is not one of {', '.join(names)}") from None


def _read_splits(name: str) -> list[ClassSplit]:
    """One split, or those of a JSON file that holds a list or a table of several."""
    folds = read_json(name) if os.path.isfile(name) else None
    if isinstance(folds, dict) and not folds.keys() & set(PARTS):
        folds = list(folds.values())
    if not (folds and isinstance(folds, list)):
        return [read_split(name)]
    try:
        return [ClassSplit.from_dict(fold) for fold in folds]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _short_name(path: str) -> str:
    """The file's name, or its folder's where the file is only called data."""
    file = Path(path)
    return file.absolute().parent.name if file.name.startswith("data.") else file.name
