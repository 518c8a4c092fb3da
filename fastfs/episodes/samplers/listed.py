"""Episodes that were written down, as a sampler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import at_least, check_iterable, checks_types
from fastfs.episodes.batches import PADDING, UNSEEN, EpisodeBatch, VariableBatch
from fastfs.episodes.samplers.base import Labels, Sampler, encode_labels, signed_seed
from fastfs.errors import InputError


class ListSampler(Sampler):
    """Gives the `episodes` that it was handed, once they are checked against `labels` [rows].

    An episode is a dict. Its "support" and "query" are lists of rows, or a list of them for each
    class. It may have "unseen", further queries of classes with no support, and "classes", the
    labels of its support. `names`, one for each distinct label, stand for those.
    `row_numbers` [rows] are what the episodes call the rows, if not 0, 1, 2 and so on. `seed`
    only sets the order in which your own code sees the queries.

    `way` and `shot` are the (low, high) that the list has, and `queries` is its highest total.
    `evaluate` scores the whole list by default. See docs/reporting.md for lists in files.
    """

    @checks_types
    def __init__(
        self,
        labels: Labels,
        episodes: Iterable[Mapping[str, Any]],
        *,
        seed: int = 0,
        names: Sequence[str] | None = None,
        row_numbers: Sequence[int] | None = None,
    ) -> None:
        check_iterable("episodes", episodes)
        self.seed = signed_seed(seed)
        self.classes, codes = encode_labels(labels)
        self.row_count = len(codes)
        self.device = labels.device if isinstance(labels, Tensor) else torch.device("cpu")
        data, found = _Data(self.classes, codes.tolist(), names, row_numbers), []
        for number, episode in enumerate(episodes):
            try:
                found.append([np.array(part, np.int64) for part in data.checked(episode)])
            except InputError as error:
                raise InputError(f"episode {number}: {error}") from None
        if not found:
            raise InputError("the list has no episodes")
        whole = self._whole = VariableBatch(*map(_padded, zip(*found, strict=True)))
        seen = whole.classes >= 0
        shots = _by_class(whole.support_labels, seen.shape[1])[seen]
        self.way, self.shot = _ends(seen.sum(1)), _ends(shots)
        self.supports, self.queries = whole.support.shape[1], whole.query.shape[1]
        self.unseen = bool((whole.query_labels == UNSEEN).any())
        shares = _by_class(whole.query_labels, seen.shape[1])
        # Whether all episodes and classes are of one size, as an EpisodeSampler's are.
        self.even = self.shot[0] == self.shot[1] and bool(
            (shares * self.way[1] == self.queries).all()
        )
        rows = torch.cat([whole.support.unique(), whole.query.unique()]).unique()
        self.rows = rows[rows >= 0]
        self.pool = codes[self.rows].unique()

    def __len__(self) -> int:
        return len(self._whole.classes)

    def episode_count(self, start: int, wanted: int | None) -> int:
        """Internal: by default the rest of the list. More than it has are refused."""
        count = max(len(self) - start, 1) if wanted is None else at_least("episodes", wanted, 1)
        self.sample(start + count, 0)
        return count

    def sample(self, start: int, count: int) -> EpisodeBatch | VariableBatch:
        """Episodes `start` to `start + count - 1`: an EpisodeBatch if the list is `even`.

        Their rows come class by class, and are padded to the largest episode of the list.
        """
        end = at_least("start", start, 0) + at_least("count", count, 0)
        if end > len(self):
            raise InputError(
                f"the list has {len(self):,} episodes, not {end:,}; ask for fewer with `episodes=`"
            )
        batch = VariableBatch(*(each[start:end].to(self.device, copy=True) for each in self._whole))
        return EpisodeBatch(batch.classes, batch.support, batch.query) if self.even else batch


class _Data:
    """What an episode is checked against. A code is a class's place among the distinct labels."""

    def __init__(
        self,
        classes: list[Any],
        codes: list[int],
        names: Sequence[str] | None,
        numbers: Sequence[int] | None,
    ) -> None:
        self.codes, self.names = codes, classes if names is None else names
        self.numbers = range(len(codes)) if numbers is None else _as_list(numbers)
        self.places = {number: place for place, number in enumerate(self.numbers)}
        if len(self.places) != len(codes):
            raise InputError(f"`row_numbers=` must be {len(codes)} distinct numbers, one per label")
        if len(self.names) != len(classes):
            raise InputError(f"`names=` must have one name for each of {len(classes)} labels")

    def checked(self, episode: Any) -> list[list[int]]:
        """The episode's part of each field of a VariableBatch."""
        if not (isinstance(episode, Mapping) and {"support", "query"} <= episode.keys()):
            raise InputError('it must have the keys "support" and "query"')
        parts = {key: self._groups(key, episode.get(key)) for key in ("support", "query", "unseen")}
        self._refuse_repeats(parts)
        support, query, unseen = ([row for rows in part for row in rows] for part in parts.values())
        if not (support and query):
            raise InputError(f"it has no {'query' if support else 'support'} rows")
        slots = dict.fromkeys(self.codes[row] for row in support)
        slot_of = {code: slot for slot, code in enumerate(slots)}
        if episode.get("classes") is not None:
            self._check_classes(_as_list(episode["classes"]), list(slots))
        for key in ("support", "query"):
            if len(parts[key]) > 1:
                self._check_groups(key, parts[key], list(slots))
        for row in query:
            if self.codes[row] not in slots:
                raise InputError(
                    f"query {self._row(row)}, which no support row has; if that is meant, list it "
                    'under "unseen"'
                )
        for row in unseen:
            if self.codes[row] in slots:
                raise InputError(f"unseen {self._row(row)}, which the support has too")
        for rows in (support, query):
            rows.sort(key=lambda row: slot_of[self.codes[row]])
        labels = [[slot_of[self.codes[row]] for row in rows] for rows in (support, query)]
        return [list(slots), support, labels[0], query + unseen, labels[1] + [UNSEEN] * len(unseen)]

    def _groups(self, key: str, given: Any) -> list[list[int]]:
        """Places in the labels: one list of them, or one for each class."""
        listed = [] if given is None else _as_list(given)
        nested = listed and all(isinstance(each, list) for each in listed)
        groups = listed if nested else [listed]
        for number in (number for group in groups for number in group):
            if type(number) is not int:
                raise InputError(f'"{key}" must list whole row numbers, but has {number!r:.40}')
            if number not in self.places:
                low, high = min(self.numbers), max(self.numbers)
                why = "it is empty" if low < number < high else f"they run from {low} to {high}"
                raise InputError(f"{key} row {number} is not a row of the data: {why}")
        return [[self.places[number] for number in group] for group in groups]

    def _refuse_repeats(self, parts: dict[str, list[list[int]]]) -> None:
        met: dict[int, str] = {}
        for key, groups in parts.items():
            for row in (row for group in groups for row in group):
                if row in met:
                    leak = met[row] == "support" != key
                    where = "in both the support and the queries" if leak else "listed twice"
                    raise InputError(f"row {self.numbers[row]} is {where}")
                met[row] = key

    def _check_classes(self, given: list[Any], codes: list[int]) -> None:
        if sorted(map(str, given)) != sorted(str(self.names[code]) for code in codes):
            raise InputError(
                f"its classes are {given!r:.200}, but its support rows have the labels "
                f"{[self.names[code] for code in codes]!r:.200}; is the list for other data?"
            )

    def _check_groups(self, key: str, groups: list[list[int]], codes: list[int]) -> None:
        for code, group in zip(codes, groups, strict=False):
            for row in (row for row in group if self.codes[row] != code):
                raise InputError(
                    f"{key} {self._row(row)}, but is listed with the class {self.names[code]!r}; "
                    "is the list for other data?"
                )
        if len(groups) != len(codes):
            raise InputError(f'"{key}" has {len(groups)} lists, for {len(codes)} classes')

    def _row(self, place: int) -> str:
        return f"row {self.numbers[place]} has the label {self.names[self.codes[place]]!r}"


def _as_list(given: Any) -> list[Any]:
    """Nested sequences, arrays and tensors as plain lists."""
    plain = _plain(given)
    if not isinstance(plain, list):
        raise InputError(f"expected a list; got {given!r:.40}")
    return plain


def _plain(given: Any) -> Any:
    if isinstance(given, list | tuple | range):
        return [each if type(each) is int else _plain(each) for each in given]
    return given.tolist() if hasattr(given, "tolist") else given


def _padded(rows: Sequence[np.ndarray]) -> Tensor:
    sizes = np.array([len(each) for each in rows])
    padded = np.full((len(rows), sizes.max()), PADDING, np.int64)
    padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(rows)
    return torch.from_numpy(padded)


def _by_class(labels: Tensor, way: int) -> Tensor:
    """How many of `labels` [count,rows] each slot has: [count,way]."""
    counts = labels.new_zeros(len(labels), way)
    return counts.scatter_add_(1, labels.clamp(min=0), (labels >= 0).long())


def _ends(sizes: Tensor) -> tuple[int, int]:
    return int(sizes.min()), int(sizes.max())
