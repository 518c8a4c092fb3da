"""Several models on one data set, opened and checked before anything is trained."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from fastfs.errors import InputError
from fastfs.experiments.fitting import Fitting
from fastfs.experiments.records import describe_sizes, span
from fastfs.experiments.settings import DataEntry, ModelEntry, method_of, open_inputs, recipe_of
from fastfs.experiments.trials import Trial, open_trials
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method


@dataclass(frozen=True, eq=False)
class Job:
    """One run to train and test."""

    dataset: str
    fitting: Fitting
    trial: Trial

    @cached_property
    def key(self) -> str:
        """Jobs with the same key have the same accuracy on each episode."""
        return fingerprint_json([self.fitting.key, self.trial.key])

    @cached_property
    def name(self) -> str:
        """Jobs with the same name have the same result: the same key, and as many episodes."""
        return fingerprint_json([self.key, self.trial.episodes])

    @property
    def predictions_file(self) -> str:
        """Its name in the comparison's folder. Other settings give another."""
        method = _stem(self.fitting.method.name.replace("+", "-"))
        return f"predictions/{_stem(self.dataset)}-{_sizes(self.trial)}-{method}-{self.name}.csv"

    def __str__(self) -> str:
        sizes = describe_sizes(self.trial.task.way, self.trial.task.shot)
        return f"{self.dataset}, {sizes}, {self.fitting.method.name}"


class Study:
    """One data set's part of a comparison.

    `trials` has a list for each way and shot, with a trial for each class split.
    """

    def __init__(self, data: DataEntry, models: list[ModelEntry], device: torch.device) -> None:
        methods = [method_of(each.model, each).with_settings(each.head or {}) for each in models]
        self.trials = open_trials(data, any(method.needs_text for method in methods))
        first, seeds = self.trials[0][0], data.seeds or 1
        self.name = data.name or _short_name(
            data.path if isinstance(data.path, str) else first.documents.name
        )
        # Each split has training seeds of its own, so that the splits' means are independent.
        self.seeds = [
            [(first.seed + split * seeds + i) % 2**64 for i in range(seeds)]
            for split in range(len(self.trials[0]))
        ]
        pairs = list(zip(models, methods, strict=True))
        # Each setting of a head, and whether the model that it was given to has it.
        self.head_keys = [
            (key, method.reached_by(key)) for entry, method in pairs for key in entry.head or {}
        ]
        names = [entry.name or method.name for entry, method in pairs]
        refuse_repeats(names, "models")
        # Each model's number of test episodes.
        self.episodes = {name: models[i].episodes or first.episodes for i, name in enumerate(names)}
        self.baseline = _baseline(data, names)
        self._device = device
        self._inputs: dict[tuple[Any, ...], Inputs] = {}
        self.models = {name: self._opened(name, *pairs[i]) for i, name in enumerate(names)}
        for trial in chain(*self.trials):
            self._longest(trial).check()
            self.models = {name: self._examined(name, trial) for name in names}
            training = (each for each in self.models.values() if each.trains)
            for trained in {each.schedule: each for each in training}.values():
                trained.samplers()

    def jobs(self, name: str, trials: list[Trial]) -> list[Job]:
        """A model's runs on one list of `trials`: split by split, and within each seed by seed."""
        model, jobs = self.models[name], []
        seeded = model.method.trains or model.method.code  # else every seed gives the same run
        for trial, seeds in zip(trials, self.seeds, strict=True):
            for seed in seeds if seeded else [trial.seed] * len(seeds):
                fitting = replace(model, task=trial.task, split=trial.split, seed=seed)
                jobs.append(Job(self.name, fitting, replace(trial, episodes=self.episodes[name])))
        return jobs

    def all_jobs(self) -> dict[str, Job]:
        """Every model's runs by their names, so that those which cannot differ are done once."""
        each_task = (self.jobs(name, trials) for name in self.models for trials in self.trials)
        return {job.name: job for job in chain(*each_task)}

    def episode_files(self) -> dict[str, Trial]:
        """Each trial, by the name of its file in the comparison's folder."""
        return {
            f"episodes/{_stem(self.name)}-split{number}-{_sizes(trial)}.jsonl": self._longest(trial)
            for trials in self.trials
            for number, trial in enumerate(trials)
        }

    def _longest(self, trial: Trial) -> Trial:
        """The trial with every episode that some model is tested on."""
        return replace(trial, episodes=max(self.episodes.values()))

    def _opened(self, name: str, entry: ModelEntry, method: Method) -> Fitting:
        """Open a model's inputs. Models that read the same share them, so they are encoded once."""
        trial = self.trials[0][0]
        features = entry.features if isinstance(entry.features, str) else id(entry.features)
        reading = (entry.max_tokens, entry.min_count, entry.precision, entry.long)
        if (key := (entry.vectors, entry.encoder, features, *reading)) not in self._inputs:
            self._inputs[key] = open_inputs(entry, trial.documents, self._device)
        inputs = self._inputs[key]
        try:
            method.inputs_of(inputs).identity(method.reads)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        variant = {"variant": entry.variant or "released"} if method.representation.variants else {}
        options = method.options(inputs, variant)
        recipe = recipe_of(entry)
        return Fitting(method, options, inputs, trial.split, trial.task, recipe, trial.seed)

    def _examined(self, name: str, trial: Trial) -> Fitting:
        """Refuse now, and under the model's name, what would fail after others have trained."""
        fitting = replace(self.models[name], task=trial.task, split=trial.split)
        if not (trial.split.train or fitting.method.code) and "vectors" in fitting.method.reads:
            try:
                fitting.candidates()[0].build()  # it may need the training classes' words
            except InputError as error:
                raise InputError(f"{name}, on a split with no training classes: {error}") from None
        return fitting.examined()


def refuse_repeats(names: list[str], kind: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"two {kind} are called {name!r}; leave one out, or give each a `name` in a plan"
            )


def _baseline(data: DataEntry, names: list[str]) -> str:
    given = data.baseline
    if given is None or given in names:
        return given or names[0]
    try:
        return names[names.index(method_of(given, data).name)]
    except (InputError, ValueError):
        raise InputError(f"the baseline {given!r} is not one of {', '.join(names)}") from None


def _short_name(path: str) -> str:
    """The file's name, or its folder's where the file is only called data."""
    file = Path(path)
    return file.absolute().parent.name if file.name.startswith("data.") else file.name


def _sizes(trial: Trial) -> str:
    return f"{span(trial.task.way)}way-{span(trial.task.shot)}shot"


def _stem(name: str) -> str:
    """A name as part of a file's. Two names never give the same."""
    stem = re.sub(r"[^\w-]", "_", name)[:40]
    return stem if stem == name else f"{stem}-{fingerprint_json(name)[:6]}"
