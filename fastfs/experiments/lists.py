"""Episodes as JSON Lines: written from any sampler, and read back as one."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fastfs import storage
from fastfs.arguments import at_least, checks_types
from fastfs.episodes import ListSampler
from fastfs.episodes.batches import PADDING, UNSEEN, VariableBatch
from fastfs.episodes.samplers.base import Labels, Sampler, describe, encode_labels
from fastfs.episodes.samplers.list_checks import EpisodeError
from fastfs.errors import InputError
from fastfs.experiments.task import Task
from fastfs.fingerprints import fingerprint_json
from fastfs.text import ClassSplit, Documents
from fastfs.text.streams import Lines, display_name, parse_json

FORMAT_VERSION = 2  # the lines of version 1 have no version and no fingerprints


class _Data:
    """Each row's label, its number in a file of episodes, and the fingerprints that a line has."""

    def __init__(self, data: Documents | Labels) -> None:
        documents = data if isinstance(data, Documents) else None
        self.distinct, self.codes = encode_labels(
            data.labels if isinstance(data, Documents) else data
        )
        self.numbers = documents.rows if documents else range(len(self.codes))
        self.called = [documents.classes[i] for i in self.distinct] if documents else self.distinct
        self.label_of = (
            dict(zip(documents.class_names, documents.classes, strict=True)) if documents else {}
        )
        # Classes are numbered as they first appear, so their names do not count.
        order: dict[int, int] = {}
        parted = [order.setdefault(code, len(order)) for code in self.codes.tolist()]
        self.fingerprints = {"labels_fingerprint": fingerprint_json([list(self.numbers), parted])}
        if documents:
            self.fingerprints["data_fingerprint"] = documents.fingerprint

    def as_written(self, batch: VariableBatch) -> VariableBatch:
        """The batch with this data's classes, and with its rows numbered as a file has them."""
        codes = self.codes[torch.cat([batch.support, batch.query], 1)]
        slots = torch.cat([batch.support_labels, batch.query_labels], 1) - UNSEEN
        classes = slots.new_full((len(slots), batch.classes.shape[1] - UNSEEN), PADDING)
        classes.scatter_(1, slots, codes)  # the first two columns take the negative labels
        if ((classes.gather(1, slots) != codes) & (slots >= -UNSEEN)).any():
            raise InputError("the sampler was made for other labels than those of `data=`")
        support, query = self._number_of[batch.support], self._number_of[batch.query]
        return batch._replace(classes=classes[:, -UNSEEN:], support=support, query=query)

    @cached_property
    def _number_of(self) -> torch.Tensor:
        return torch.from_numpy(np.fromiter(self.numbers, np.int64))


@checks_types
def write_episodes(
    path: storage.PathLike,
    sampler: Sampler,
    data: Documents | Labels,
    *,
    episodes: int | None = None,
    start: int = 0,
) -> None:
    """Write a line for each of `episodes` episodes from `start`: 1,000, or all of a list.

    `data` is the Documents that `sampler` draws from, or just their labels [rows]. Each line holds
    its fingerprint. Rows are numbered as the Documents' file has them.
    """
    if str(path).lower().endswith((".gz", ".bz2", ".xz")):
        raise InputError(f"{path}: episodes are written as plain text; compress them afterwards")
    known, start = _Data(data), at_least("start", start, 0)
    if episodes is None:
        episodes = sampler.episode_count(start, None)
    if sampler.row_count != len(known.codes):
        raise InputError(
            f"the sampler has {sampler.row_count} rows, but `data=` has {len(known.codes)}"
        )
    batches = map(known.as_written, sampler.batches(start, at_least("episodes", episodes, 1)))
    encode = json.JSONEncoder(default=str).encode
    with storage.atomic_write(path) as file:
        for line in describe(batches, known.called, start):
            file.write(
                encode(line | {"format_version": FORMAT_VERSION, **known.fingerprints}) + "\n"
            )


@checks_types
def read_episodes(
    path: storage.PathLike, data: Documents | Labels, *, seed: int = 0
) -> ListSampler:
    """The episodes of a JSON Lines file, or of one JSON list, as a sampler over `data`.

    `data` is Documents, or just their labels [rows]. An episode is as a ListSampler takes it, with
    rows numbered as the Documents' file has them. One that names other data, has a row that the
    data lacks or labels otherwise, or has a row twice, is refused.
    """
    known, name, lines = _Data(data), display_name(path), Lines(path, "utf-8")
    where: str | None = name  # None while the file is read, whose errors say where they are
    places: list[str] = []  # of each episode so far

    def entries() -> Iterator[tuple[str, Any]]:
        if "".join(lines.first(1)).startswith("["):
            yield from ((name, each) for each in parse_json("\n".join(lines), name))
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield f"{name}, line {number}", parse_json(line, name, line=number)

    def checked() -> Iterator[Any]:
        nonlocal where
        where = None
        for where, episode in entries():
            places.append(where)
            yield _for_this_data(episode, known)
            where = None
        where = name

    try:
        labels = data.labels if isinstance(data, Documents) else data
        return ListSampler(
            labels, checked(), seed=seed, names=known.called, row_numbers=known.numbers
        )
    except InputError as error:
        where = places[error.number] if isinstance(error, EpisodeError) else where
        if where is None:
            raise
        raise InputError(f"{where}: {error}") from None


def task_of(sampler: ListSampler) -> Task:
    """The sizes that a list has, which are also those that models train on."""
    if sampler.even:
        way, shot = sampler.way[0], sampler.shot[0]
        return Task(way=way, shot=shot, query=sampler.queries // way)
    sizes: dict[str, Any] = {"way": sampler.way, "shot": sampler.shot, "queries": sampler.queries}
    return Task(**sizes, unseen=int(sampler.unseen))


def split_around(sampler: ListSampler, documents: Documents, seed: int) -> ClassSplit:
    """The list's classes are the test classes. A quarter of the others validate, and the rest
    train, if there are enough for both."""
    test, way = [documents.classes[label] for label in classes_of(sampler)], sampler.way[1]
    others = sorted(
        set(documents.classes) - set(test), key=lambda name: fingerprint_json([seed, name])
    )
    others = others if len(others) >= 2 * way else []
    count = max(way, len(others) // 4)
    return ClassSplit(others[count:], others[:count], test)


def check_splits(sampler: ListSampler, documents: Documents, splits: list[ClassSplit]) -> None:
    """Refuse several splits for a list, or one that trains or validates on its classes."""
    if len(splits) > 1:
        raise InputError("`episode_list=` has one set of test classes, so give one split")
    seen = {*splits[0].indices(documents, "train"), *splits[0].indices(documents, "val")}
    if shared := seen & classes_of(sampler):
        raise InputError(
            f"{documents.name}: the class {documents.class_names[min(shared)]!r} is in "
            "`episode_list=`, so the split may not train or validate on it"
        )


def classes_of(sampler: Sampler) -> set[int]:
    """The labels of the classes that a sampler's episodes can have."""
    return {sampler.classes[code] for code in sampler.pool.tolist()}


def _for_this_data(episode: Any, known: _Data) -> Any:
    """The episode, with the classes that a ListSampler must check named as it knows them."""
    if not isinstance(episode, dict):
        return episode
    version = episode.get("format_version", 1)
    if not isinstance(version, int | float) or not version >= 1:
        raise InputError(f'"format_version" must be a number from 1; got {version!r:.40}')
    if version > FORMAT_VERSION:
        raise InputError("the episodes have a newer format than this fastfs reads; upgrade fastfs")
    for key, ours in known.fingerprints.items():
        if episode.get(key, ours) != ours:
            what = (
                "labels or row numbers" if key == "labels_fingerprint" else "texts or class names"
            )
            raise InputError(
                f"the episodes are of other data, whose {what} differ: their {key} is "
                f"{episode[key]!r:.40}, and this data's is {ours!r}"
            )
    if "labels_fingerprint" in episode:  # the classes are the same, whatever they are called
        return episode | {"classes": None}
    given = episode.get("classes")
    if isinstance(given, list) and all(str(each) in known.label_of for each in given):
        return episode | {"classes": [known.label_of[str(each)] for each in given]}
    return episode
