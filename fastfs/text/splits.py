"""Which classes are for training, validation and test."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

from fastfs.arguments import as_list, at_least, checks_types
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.storage import PathLike
from fastfs.text.documents import Documents, sort_classes
from fastfs.text.labels import Classes
from fastfs.text.streams import read_json
from fastfs.text.tables.columns import listed

PARTS = ("train", "val", "test")
_Fold = TypeVar("_Fold")

# Bao et al. (2020), as label ids in the authors' files: classes, validation, test. The rest train.
_PUBLISHED: dict[str, tuple[int, Sequence[int], Sequence[int]]] = {
    "20news": (20, (4, 6, 7, 12, 17), (0, 2, 3, 8, 9, 15, 19)),
    "amazon": (24, (1, 6, 9, 22, 23), (0, 5, 8, 10, 14, 15, 16, 17, 21)),
    "fewrel": (80, (7, 9, 17, 18, 20), (23, 29, 42, 47, 51, 54, 55, 60, 65, 79)),
    "huffpost": (41, range(20, 25), range(25, 41)),
    "rcv1": (
        71,
        (5, 23, 24, 26, 28, 29, 31, 35, 36, 67),
        (0, 3, 4, *range(6, 12), 13, 14, 16, 17, 19, 21, 30, 37, *range(62, 66), 68, 69, 70),
    ),
    "reuters": (31, range(15, 20), range(20, 31)),
}


@dataclass(init=False)
class ClassSplit:
    """The classes for training, validation and testing: three disjoint, sorted lists of names.

    Integers are kept as their digits.
    """

    train: list[str]
    val: list[str]
    test: list[str]

    def __init__(
        self, train: Iterable[str | int], val: Iterable[str | int], test: Iterable[str | int]
    ) -> None:
        part_of: dict[str, str] = {}
        for part, classes in zip(PARTS, (train, val, test), strict=True):
            for name in as_list(part, classes):
                if isinstance(name, bool) or not isinstance(name, str | Integral):
                    raise InputError(f"a class is a string or an integer, but {part} has {name!r}")
                if (other := part_of.setdefault(str(name), part)) != part:
                    raise InputError(f"class {name!r} is in both {other} and {part}")
            setattr(self, part, sort_classes(name for name in part_of if part_of[name] == part))

    @property
    def fingerprint(self) -> str:
        """A hash of the three lists."""
        return fingerprint_json([self.train, self.val, self.test])

    def to_dict(self) -> dict[str, list[str]]:
        """The three lists by name, as a split's JSON file holds them."""
        return {part: list(vars(self)[part]) for part in PARTS}

    @classmethod
    def from_dict(cls, parts: Mapping[str, Any]) -> "ClassSplit":
        """The split that `to_dict` described."""
        for part in PARTS:
            if not isinstance(parts, Mapping) or not isinstance(parts.get(part), list | tuple):
                raise InputError(
                    f'no list of "{part}" classes; a split is '
                    '{"train": [...], "val": [...], "test": [...]}'
                )
        return cls(*(parts[part] for part in PARTS))

    @checks_types
    def indices(self, documents: Documents, part: str) -> list[int]:
        """The places in `documents.classes` of the "train", "val" or "test" classes, ascending.

        The split names classes by their labels or, throughout, by their `class_names`.
        """
        if part not in PARTS:
            raise InputError(f"a part is train, val or test, not {part!r}")
        own, every = vars(self)[part], {*self.train, *self.val, *self.test}
        choices = [_places(every, names) for names in (documents.classes, documents.class_names)]
        place = max(choices, key=len)
        if unknown := [name for name in own if name not in place]:
            names = documents.classes if place is choices[0] else documents.class_names
            raise InputError(
                f"the split's {part} classes {listed(unknown)} are not in {documents.name}, "
                f"whose classes are {listed(names)}"
            )
        found = {place[name] for name in own}
        others = sorted(every.difference(own))
        if shared := [name for name in others if place.get(name) in found]:
            raise InputError(f"class {shared[0]!a} is in {part} too, in another spelling")
        return sorted(found)


def _places(names: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """The place of each name that is a spelling of one of `classes`."""
    known, place = Classes(classes), {name: i for i, name in enumerate(classes)}
    return {name: place[known.find(name)] for name in names if name in known}


@checks_types
def read_split(path_or_name: PathLike) -> ClassSplit:
    """The `ClassSplit` in a JSON file, or a published one by name.

    Of a file with several folds, `"folds.json:2"` is the second. See docs/data.md#class-splits for
    the format and the names.
    """
    return only_split(read_folds(path_or_name, ClassSplit.from_dict), path_or_name)


def only_split(folds: Sequence[_Fold], name: Any) -> _Fold:
    """The one fold that `name` gave; or else say how to choose one."""
    if len(folds) > 1:
        raise InputError(
            f"{name} holds {len(folds)} splits, and this takes one; choose it as in {name}:1"
        )
    return folds[0]


def file_and_fold(name: str) -> tuple[str, str]:
    """Part "folds.json:2" into the file and ":2". Any other name has no such ending."""
    found = re.fullmatch(r"(.*\.json)(:[^:/\\]+)", name, re.IGNORECASE)
    return (found[1], found[2]) if found and not os.path.isfile(name) else (name, "")


def read_folds(path_or_name: PathLike, parse: Callable[[Any], ClassSplit]) -> list[ClassSplit]:
    """A published split, or a JSON file's: one split, or a list or a table of several folds.

    FILE:FOLD gives one fold alone, by its key in the table or by its number from 1.
    """
    name, fold = file_and_fold(os.fspath(path_or_name))
    if name.lower() in _PUBLISHED and not os.path.isfile(name):
        count, val, test = _PUBLISHED[name.lower()]
        return [ClassSplit(set(range(count)) - {*val, *test}, val, test)]
    if not os.path.exists(name):
        raise InputError(f"{name} is neither a file nor a split's name ({', '.join(_PUBLISHED)})")
    held: Any = read_json(name)
    keyed: dict[str, Any] = {}
    if isinstance(held, dict) and held and not held.keys() & set(PARTS):
        held, keyed = list(held.values()), held
    folds = held if held and isinstance(held, list) else [held]
    known = {str(number): each for number, each in enumerate(folds, 1)} | keyed
    if fold and fold[1:] not in known:
        raise InputError(f"{name} has no fold {fold[1:]!r}; it has {listed([*(keyed or known)])}")
    try:
        return [parse(each) for each in ([known[fold[1:]]] if fold else folds)]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@checks_types
def random_split(classes: Iterable[str], *, seed: int = 0, way: int = 5) -> ClassSplit:
    """A `ClassSplit` with a fifth of the classes for validation and three tenths for testing.

    Each part has at least `way`. Classes are ordered by a hash of the seed and the name, so no
    library's random generator matters.
    """
    at_least("way", way, 1)
    names = sorted(
        set(map(str, classes)),
        key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest(),
    )
    if len(names) < 3 * way:
        advice = (
            f"use `way={len(names) // 3}`" if len(names) >= 6 else "`fastfs fit` needs no split"
        )
        raise InputError(
            f"{way}-way episodes need {3 * way} classes, {way} each for training, validation "
            f"and test, but there are {len(names)}; {advice}"
        )
    val, test = max(way, len(names) // 5), max(way, 3 * len(names) // 10)
    return ClassSplit(names[val + test :], names[:val], names[val : val + test])
