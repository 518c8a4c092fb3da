"""Which classes are for training, validation and test."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastfs.arguments import as_list, at_least, checks_types
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.storage import PathLike
from fastfs.text.documents import Documents, sort_classes
from fastfs.text.labels import Classes
from fastfs.text.streams import read_json
from fastfs.text.tables.columns import listed

PARTS = ("train", "val", "test")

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

    See docs/data.md#class-splits for the format and the names.
    """
    name = os.fspath(path_or_name)
    if name.lower() in _PUBLISHED and not os.path.isfile(name):
        count, val, test = _PUBLISHED[name.lower()]
        return ClassSplit(set(range(count)) - {*val, *test}, val, test)
    if not os.path.exists(name):
        raise InputError(f"{name} is neither a file nor a split's name ({', '.join(_PUBLISHED)})")
    parts = read_json(name)
    try:
        return ClassSplit.from_dict(parts)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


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
