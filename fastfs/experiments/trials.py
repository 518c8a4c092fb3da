"""Opens a data set, with its groups and class splits, into the episodes that test a model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from fastfs.episodes import EpisodeSampler, ListSampler
from fastfs.episodes.samplers.base import Sampler
from fastfs.errors import InputError
from fastfs.experiments import lists
from fastfs.experiments.settings import DataEntry, given
from fastfs.experiments.task import Groups, Task
from fastfs.text import ClassSplit, Documents, labels_only, read_documents
from fastfs.text.splits import PARTS, read_folds

_TASK_KEYS = ("query", "queries", "dirichlet", "unseen", "groups")


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """The episodes that a model is tested on."""

    documents: Documents
    split: ClassSplit
    task: Task
    episodes: int
    seed: int
    resamples: int = 0
    part: str = "test"  # of the split, or "all", or "listed"
    listed: ListSampler | None = None  # the episodes themselves, if none are to be drawn
    episode_list: dict[str, str] | None = None  # their file's name, and their fingerprint

    def sampler(self) -> Sampler:
        return self.listed or self.task.sampler(self.documents, self.split, self.part, self.seed)

    def write(self, path: Path) -> None:
        """Export the episodes as JSON Lines."""
        lists.write_episodes(path, self.sampler(), self.documents, episodes=self.episodes)

    def check(self) -> None:
        """Refuse now, before any training, episodes that cannot be drawn."""
        sampler = self.sampler()
        sampler.episode_count(0, self.episodes)
        if self.resamples:
            sampler.halves(0)

    @property
    def split_fingerprint(self) -> str | None:
        """None where the split has no say in the episodes."""
        return None if self.part in ("all", "listed") else self.split.fingerprint

    @property
    def key(self) -> list[Any]:
        """All that the episodes depend on, apart from their number."""
        classes = [self.documents.fingerprint, self.split_fingerprint, self.part]
        listed = self.episode_list and self.episode_list["fingerprint"]
        return [classes, self.task.to_dict(), self.seed, listed, EpisodeSampler.stream_version]


def open_trials(data: DataEntry, needs_text: bool, task: Task | None = None) -> list[list[Trial]]:
    """For each way and shot, a trial of each class split. `task` has the sizes not given."""
    documents, seed = _documents(data, needs_text), data.seed or 0
    shared: dict[str, Any] = {"documents": documents, "seed": seed, "episodes": 1000}
    if data.episode_list is None:
        tasks = _tasks(data, task or Task())
        splits = _splits(data.splits or 1, documents, tasks, seed)
    else:
        for key in given(data, "ways", "shots", *_TASK_KEYS):
            raise InputError(f"`episode_list=` sets the sizes, so leave out `{key}=`")
        listed = lists.read_episodes(data.episode_list, documents, seed=seed)
        named = {"name": data.episode_list, "fingerprint": listed.fingerprint(0, len(listed))}
        shared |= {"listed": listed, "episode_list": named, "episodes": len(listed)}
        shared["part"], tasks = "listed", [lists.task_of(listed)]
        if (data.splits or 1) == 1:
            splits = [lists.split_around(listed, documents, seed)]
        else:
            splits = _splits(data.splits, documents, tasks, seed)
            lists.check_splits(listed, documents, splits)
    shared |= given(data, "episodes", "resamples")
    return [[Trial(task=task, split=split, **shared) for split in splits] for task in tasks]


def _tasks(data: DataEntry, task: Task) -> list[Task]:
    sizes = given(data, "skip_small", *_TASK_KEYS)
    if "groups" in sizes:
        sizes["groups"] = _groups(data)
    grid = product(data.ways or [task.way], data.shots or [task.shot])
    return [*dict.fromkeys(replace(task, way=way, shot=shot, **sizes) for way, shot in grid)]


def _splits(wanted: Any, documents: Documents, tasks: list[Task], seed: int) -> list[ClassSplit]:
    """Draw that many splits, each of which suits all `tasks`; or read those that are named."""
    if isinstance(wanted, int):
        largest = replace(
            tasks[0],
            way=max(task.most_ways for task in tasks),
            shot=max(task.most_shots for task in tasks),
            query=max(task.queries_per_class for task in tasks),
            queries=None,
        )
        return [largest.random_split(documents, seed + i) for i in range(wanted)]
    named = wanted if isinstance(wanted, list) else [wanted]
    splits = [split for each in named for split in _read_splits(each, documents)]
    if len({split.fingerprint for split in splits}) < len(splits):
        raise InputError(f"{documents.name}: a class split is given twice, so it would count twice")
    return splits


def _documents(data: DataEntry, needs_text: bool) -> Documents:
    """Open a file, Documents, or each row's label. Without `needs_text`, labels suffice."""
    source, reading = data.path, given(data, "label_column", "encoding")
    if not isinstance(source, str | os.PathLike):
        found = source if isinstance(source, Documents) else labels_only.from_labels(source)
    elif labels_only.is_array(source):
        found = labels_only.read_labels(source)
    else:
        try:
            return read_documents(source, text_column=data.text_column, **reading)
        except InputError:
            if needs_text or data.text_column is not None or not os.path.isfile(source):
                raise
        found = labels_only.read_labels(source, **reading)
    if needs_text and not any(found.raw):
        raise InputError(
            f"{found.name} has no texts, so its models can read nothing but `features=`"
        )
    return found


def _groups(data: DataEntry) -> Groups:
    """Open each row's group, a file of those, or a column of the data by its name."""
    groups, encoding = data.groups, data.encoding or "utf-8"
    if not isinstance(groups, str | os.PathLike):
        return Groups.of(groups)
    if os.path.isfile(groups):
        file, column, name = groups, None, os.path.abspath(groups)
    elif isinstance(data.path, str | os.PathLike) and not labels_only.is_array(data.path):
        file, column, name = data.path, os.fspath(groups), os.fspath(groups)
    else:
        raise InputError(f"`groups=` names no file, and the data has no columns: {groups}")
    return Groups.of(labels_only.read_column(file, column, encoding, role="group")[0], name)


def _read_splits(named: Any, documents: Documents) -> list[ClassSplit]:
    """Open one split, or those of a JSON file that holds a list or a table of several."""
    if isinstance(named, Mapping):
        return [_split(named)]
    if named.lower() == "all" and not os.path.isfile(named):  # it has only test classes
        return [ClassSplit([], [], documents.classes)]
    return read_folds(named, _split)


def _split(parts: Any) -> ClassSplit:
    """Read a split. It may lack a part, unless an unknown key suggests a misspelt one."""
    if isinstance(parts, Mapping) and "test" in parts and parts.keys() <= set(PARTS):
        parts = {"train": [], "val": [], **parts}
    return ClassSplit.from_dict(parts)
