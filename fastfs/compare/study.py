"""One data set's part of a plan, opened and checked before anything is trained."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import torch

from fastfs.compare import lists
from fastfs.encoders.contextual import open_word_vectors
from fastfs.episodes import ListSampler, Schedule
from fastfs.episodes.samplers.halves import halves
from fastfs.errors import InputError
from fastfs.methods import sweep
from fastfs.methods.data import open_documents, open_groups, open_splits
from fastfs.methods.fitting import Fitting
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.task import Task
from fastfs.methods.user.adapters import as_method
from fastfs.text import ClassSplit

_SCHEDULE_KEYS = ("max_steps", "batch_size", "learning_rate", "patience")
_TASK_KEYS = ("query", "skip_small", "queries", "dirichlet", "unseen")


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
        self.resamples: int = data.resamples
        methods = [_method(entry.model, entry).with_settings(entry.head) for entry in models]
        self.documents = open_documents(
            data.path,
            needs_text=any(method.needs_text for method in methods),
            text_column=data.text_column,
            label_column=data.label_column,
            encoding=data.encoding,
        )
        self.name: str = data.name or _short_name(
            data.path if isinstance(data.path, str) else self.documents.name
        )
        shared = {key: getattr(data, key) for key in _TASK_KEYS}
        shared["groups"] = open_groups(data.groups, data.path, data.encoding)
        sizes = product(data.ways, data.shots)
        self.tasks = [*dict.fromkeys(Task(way=way, shot=shot, **shared) for way, shot in sizes)]
        self.listed: ListSampler | None = None
        self.episode_list: dict[str, str] | None = None  # its name and fingerprint
        if data.episode_list is not None:
            self._open_list(data.episode_list)
        self.splits = self._splits(data.splits)
        # Each split has training seeds of its own, so that the splits' means are independent.
        self.seeds = [
            [(data.seed + split * data.seeds + i) % 2**64 for i in range(data.seeds)]
            for split in range(len(self.splits))
        ]
        self._inputs: dict[tuple[Any, ...], Inputs] = {}
        self.contenders = [self._contender(*each) for each in zip(models, methods, strict=True)]
        # Each setting, and whether some head here has it.
        self.settings = [
            (key, method.reached_by(key))
            for entry, method in zip(models, methods, strict=True)
            for key in entry.head
        ]
        names = [contender.name for contender in self.contenders]
        refuse_repeats(names, "models")
        self.baseline = _baseline(data, names)
        for task, split in product(self.tasks, self.splits):
            sampler = self.sampler(task, split)
            if self.resamples:
                halves(sampler, 0)
            fittings = [self._examined(each, task, split) for each in self.contenders]
            pairs = zip(self.contenders, fittings, strict=True)
            self.contenders = [replace(each, method=fitting.method) for each, fitting in pairs]
            if trained := next((each for each in fittings if each.trains), None):
                trained.samplers()

    def sampler(self, task: Task, split: ClassSplit) -> Any:
        """The test episodes, which every method and training seed shares."""
        sampler = self.listed or task.sampler(self.documents, split, "test", self.seed)
        return sampler.to(self.device)

    @property
    def tested(self) -> list[Any]:
        """What the test episodes depend on, beside a run's task and split."""
        return [self.seed, *([self.episode_list["fingerprint"]] if self.episode_list else [])]

    def fitting(self, contender: Contender, task: Task, split: ClassSplit, seed: int) -> Fitting:
        return Fitting(
            method=contender.method,
            options=contender.options,
            inputs=contender.inputs,
            split=split,
            task=task,
            schedule=contender.schedule,
            seed=seed if contender.method.trains or contender.method.code else self.seed,
            device=self.device,
        )

    def fittings(self, contender: Contender, task: Task) -> Iterator[Fitting]:
        """Split by split, and within each seed by seed."""
        for split, seeds in zip(self.splits, self.seeds, strict=True):
            yield from (self.fitting(contender, task, split, seed) for seed in seeds)

    def _examined(self, contender: Contender, task: Task, split: ClassSplit) -> Fitting:
        """Refuses now, and under the model's name, what would fail after others have trained."""
        fitting = self.fitting(contender, task, split, self.seed)
        if not (split.train or contender.method.code) and "vectors" in contender.method.reads:
            try:
                sweep.candidates(fitting)[0].build()  # it may need the training classes' words
            except InputError as error:
                cause = f"{contender.name}, on a split with no training classes: {error}"
                raise InputError(cause) from None
        return fitting.examined()

    def _open_list(self, path: str) -> None:
        listed = self.listed = lists.read_episodes(path, self.documents, seed=self.seed)
        self.episode_list, self.tasks = lists.identity(path, listed), [lists.task_of(listed)]
        self.episodes = self.episodes or len(listed)
        listed.sample(self.episodes, 0)

    def _splits(self, given: Any) -> list[ClassSplit]:
        if self.listed is None:
            return self._drawn_or_read(given)
        if given == 1:
            return [lists.split_around(self.listed, self.documents, self.seed)]
        split, *others = self._drawn_or_read(given)
        if others:
            raise InputError("`episode_list=` has one set of test classes, so give one split")
        tested = lists.classes_of(self.listed, self.documents)
        for name in (name for name in tested if name in split.train or name in split.val):
            raise InputError(
                f"{self.name}: the class {name!r} is in `episode_list=`, so the split may not "
                "train or validate on it"
            )
        return [split]

    def _drawn_or_read(self, given: Any) -> list[ClassSplit]:
        if isinstance(given, int):
            largest = replace(
                self.tasks[0],
                way=max(task.most_ways for task in self.tasks),
                shot=max(task.most_shots for task in self.tasks),
                query=max(task.queries_a_class for task in self.tasks),
                queries=None,
            )
            return [largest.random_split(self.documents, self.seed + i) for i in range(given)]
        listed = given if isinstance(given, list) else [given]
        splits = [split for each in listed for split in open_splits(each, self.documents)]
        if len({split.fingerprint for split in splits}) < len(splits):
            raise InputError(f"{self.name}: a class split is given twice, so it would count twice")
        return splits

    def _contender(self, entry: Any, method: Method) -> Contender:
        shared = (entry.encoder, entry.features, entry.max_tokens, entry.min_count, self.device)
        features = entry.features if isinstance(entry.features, str) else id(entry.features)
        key = (entry.vectors, entry.encoder, features, *shared[2:], entry.precision, entry.long)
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


def _method(model: Any, level: Any) -> Method:
    return as_method(model, vectors=level.vectors, encoder=level.encoder, features=level.features)


def _baseline(data: Any, names: list[str]) -> str:
    given = data.baseline
    if given is None or given in names:
        return given or names[0]
    try:
        return names[names.index(_method(given, data).name)]
    except (InputError, ValueError):
        raise InputError(f"the baseline {given!r} is not one of {', '.join(names)}") from None


def _short_name(path: str) -> str:
    """The file's name, or its folder's where the file is only called data."""
    file = Path(path)
    return file.absolute().parent.name if file.name.startswith("data.") else file.name
