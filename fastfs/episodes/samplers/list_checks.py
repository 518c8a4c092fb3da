"""A list's episodes as arrays, and the rules that they must keep."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.episodes.batches import PADDING, UNSEEN, VariableBatch
from fastfs.errors import InputError

_PARTS = ("support", "query", "unseen")
_SUPPORT, _QUERY, _UNSEEN = range(len(_PARTS))
_OTHER_DATA = "is the list for other data?"


class EpisodeError(InputError):
    """A fault in one episode of a list, whose `number` lets a file's reader name the line."""

    number: int

    @classmethod
    def of(cls, number: int, fault: str) -> "EpisodeError":
        error = cls(f"episode {number}: {fault}")
        error.number = number
        return error


class Listing:
    """The rows of all episodes, end to end, so that each rule is checked on one array.

    A code is a class's place among the distinct labels.
    """

    def __init__(
        self,
        classes: list[Any],
        codes: np.ndarray,
        names: Sequence[str] | None,
        numbers: Sequence[int] | None,
    ) -> None:
        self.codes, self.names = codes, classes if names is None else names
        self.numbers = np.arange(len(codes)) if numbers is None else _integers(numbers)
        self.order = self.numbers.argsort(kind="stable")
        if len(self.numbers) != len(codes) or not np.diff(self.numbers[self.order]).all():
            raise InputError(f"`row_numbers=` must be {len(codes)} distinct numbers, one per label")
        if len(self.names) != len(classes):
            raise InputError(f"`names=` must have one name for each of {len(classes)} labels")
        self.given: list[int] = []  # every row's number
        self.sizes: list[int] = []  # of every list of rows
        self.counts: list[int] = []  # of those lists, in every part of every episode
        self.classes: list[list[Any] | None] = []  # as each episode names them

    def add(self, episode: Any) -> None:
        """Take an episode whose parts are lists of whole numbers, or of such lists."""
        try:
            if not (isinstance(episode, Mapping) and "support" in episode and "query" in episode):
                raise InputError('it must have the keys "support" and "query"')
            parts = [_rows_and_sizes(key, episode.get(key)) for key in _PARTS]
            named = episode.get("classes")
            self.classes.append(None if named is None else _as_list(named))
        except InputError as error:
            raise EpisodeError.of(len(self.classes), str(error)) from None
        for rows, sizes in parts:
            self.given += rows
            self.sizes += sizes
            self.counts.append(len(sizes))

    def checked(self) -> "_Rows":
        """The rows so far. The first episode that breaks a rule is refused."""
        rows = _Rows(self)
        if fault := min(rows.faults(), key=lambda fault: fault[0], default=None):
            raise EpisodeError.of(*fault) from None
        return rows


class _Rows:
    """Arrays over all rows of a list's episodes. A slot is a class's place in its episode."""

    def __init__(self, listed: Listing) -> None:
        self.listed, self.given = listed, _integers(listed.given)
        count, classes = len(listed.classes), len(listed.names)
        lists = np.array(listed.counts, np.int64)
        # Each row's part, counted through all episodes, and its list within that part.
        self.section, self.group = (each.repeat(listed.sizes) for each in _numbered(lists))
        self.episode, self.part = np.divmod(self.section, len(_PARTS))
        self.lists = lists.reshape(count, len(_PARTS))
        self.lengths = np.bincount(self.section, minlength=len(lists)).reshape(self.lists.shape)
        places, self.known = _find(self.given, listed.numbers[listed.order])
        self.rows = listed.order[places]
        self.codes = listed.codes[self.rows]
        # Each episode's classes, in the order of their first support rows, lie end to end too.
        keys, support = self.episode * classes + self.codes, self.part == _SUPPORT
        distinct, firsts = np.unique(keys[support], return_index=True)
        self.classes = self.codes[support][np.sort(firsts)]
        self.ways = np.bincount(distinct // classes, minlength=count)
        self.starts = self.ways.cumsum() - self.ways
        places, seen = _find(keys, np.append(distinct, count * classes))  # so that it is not empty
        slots = np.append(firsts.argsort().argsort(), 0)[places] - self.starts[self.episode]
        self.slots = np.where(seen, slots, UNSEEN)

    def batch(self) -> VariableBatch:
        by_class = (self.section * self.ways.max() + self.slots.clip(0)).argsort(kind="stable")
        rows, slots, support = self.rows[by_class], self.slots[by_class], self.part == _SUPPORT
        sides = (support, self.lengths[:, _SUPPORT]), (~support, self.lengths[:, _QUERY:].sum(1))
        fields = (_padded(each[side], sizes) for side, sizes in sides for each in (rows, slots))
        return VariableBatch(_padded(self.classes, self.ways), *fields)

    def faults(self) -> Iterator[tuple[int, str]]:
        """For each rule, the first episode that breaks it, and how."""
        given, episode, part, numbers = self.given, self.episode, self.part, self.listed.numbers
        for i in _first(~self.known):
            low, high = numbers.min(), numbers.max()
            why = "it is empty" if low < given[i] < high else f"they run from {low} to {high}"
            yield episode[i], f"{_PARTS[part[i]]} row {given[i]} is not a row of the data: {why}"
        uses = episode * len(numbers) + self.rows
        if not np.diff(np.sort(uses)).all():
            _, earliest, which = np.unique(uses, return_index=True, return_inverse=True)
            (i,) = _first(earliest[which] < np.arange(len(uses)))
            leak = part[earliest[which[i]]] == _SUPPORT != part[i]
            where = "in both the support and the queries" if leak else "listed twice"
            yield episode[i], f"row {given[i]} is {where}"
        for e in _first(self.lengths[:, :_UNSEEN].min(1) == 0):
            yield e, f"it has no {'query' if self.lengths[e, _SUPPORT] else 'support'} rows"
        yield from islice(self._misnamed(), 1)
        yield from self._misgrouped(_SUPPORT)
        yield from self._misgrouped(_QUERY)
        for i in _first((part == _QUERY) & (self.slots == UNSEEN)):
            advice = 'if that is meant, list it under "unseen"'
            yield episode[i], f"{self._row(i)}, which no support row has; {advice}"
        for i in _first((part == _UNSEEN) & (self.slots != UNSEEN)):
            yield episode[i], f"{self._row(i)}, which the support has too"

    def _misnamed(self) -> Iterator[tuple[int, str]]:
        for e, named in enumerate(self.listed.classes):
            if named is not None and sorted(map(str, named)) != sorted(map(str, self._names(e))):
                have = f"its support rows have the labels {self._names(e)!r:.200}"
                yield e, f"its classes are {named!r:.200}, but {have}; {_OTHER_DATA}"

    def _misgrouped(self, part: int) -> Iterator[tuple[int, str]]:
        lists, ways = self.lists[:, part], self.ways
        astray = (self.part == part) & (self.slots != self.group)
        for i in _first(astray & (self.group < (ways * (lists > 1))[self.episode])):
            where = f"is listed with the class {self._names(self.episode[i])[self.group[i]]!r}"
            yield self.episode[i], f"{self._row(i)}, but {where}; {_OTHER_DATA}"
        for e in _first((lists > 1) & (lists != ways)):
            yield e, f'"{_PARTS[part]}" has {lists[e]} lists, for {ways[e]} classes'

    def _names(self, episode: int) -> list[Any]:
        codes = self.classes[self.starts[episode] :][: self.ways[episode]]
        return [self.listed.names[code] for code in codes.tolist()]

    def _row(self, i: int) -> str:
        name = self.listed.names[self.codes[i]]
        return f"{_PARTS[self.part[i]]} row {self.given[i]} has the label {name!r}"


def _rows_and_sizes(key: str, given: Any) -> tuple[list[int], list[int]]:
    """The row numbers under an episode's `key`, and the size of each list that they came in."""
    if given is None:
        return [], []
    for convert in (list if type(given) is list else _as_list, _as_list):  # the first is quicker
        rows = convert(given)
        sizes = [len(rows)]
        if (kinds := {*map(type, rows)}) == {list}:
            sizes, rows = [*map(len, rows)], [*chain.from_iterable(rows)]
            kinds = {*map(type, rows)}
        if kinds <= {int}:
            return rows, sizes
    wrong = next(each for each in rows if type(each) is not int)
    raise InputError(f'"{key}" must list whole row numbers, but has {wrong!r:.40}')


def _first(wrong: np.ndarray) -> list[int]:
    """The first place at which it is true, if there is one."""
    return np.flatnonzero(wrong)[:1].tolist()


def _integers(numbers: Sequence[int]) -> np.ndarray:
    try:
        return np.fromiter(numbers, np.int64, len(numbers))
    except OverflowError:
        return np.array([*map(int, numbers)], object)


def _numbered(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of lists of these `sizes`, its list and its place in that list."""
    lists = np.arange(len(sizes)).repeat(sizes)
    return lists, np.arange(len(lists)) - (sizes.cumsum() - sizes)[lists]


def _find(values: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place `among` some that are sorted and distinct, and whether it is there."""
    counting = among[0] == 0 and among[-1] == len(among) - 1  # then a value is its own place
    places = (values if counting else among.searchsorted(values)).clip(0, len(among) - 1)
    places = places.astype(np.int64, copy=False)
    return places, among[places] == values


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


def _padded(values: np.ndarray, sizes: np.ndarray) -> Tensor:
    padded = np.full((len(sizes), sizes.max()), PADDING, np.int64)
    padded[np.arange(sizes.max()) < sizes[:, None]] = values
    return torch.from_numpy(padded)
