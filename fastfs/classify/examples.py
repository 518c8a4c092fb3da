"""The texts and labels that callers give, checked and put in one order."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from fastfs.errors import InputError
from fastfs.text.files.columns import listed
from fastfs.text.labels import unify_labels

Label = str | int | float | bool

MAX_CLASSES = 2000
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_WORD_BREAK = re.compile(r"[_\-./:|\s]+|(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct labelled texts, the classes in turn. The order given has no effect."""

    texts: list[str]
    labels: list[Label]
    names: dict[Label, str]  # where the caller gave a class a name other than its label
    repeated: int = 0  # rows that were given, and repeat an example

    @classmethod
    def collect(
        cls,
        texts: list[str],
        labels: list[Label],
        names: Mapping[Label, str],
        earlier: "Examples | None",
    ) -> "Examples":
        check_lengths(texts, labels)
        if earlier:
            texts, labels = earlier.texts + texts, earlier.labels + labels
            names = {**earlier.names, **names}
        if len({isinstance(label, str) for label in labels}) > 1:
            raise InputError("the labels mix strings and numbers; make them all strings")
        # An example that is repeated, in any case or spacing, counts once, or leave-one-out
        # would find its twin.
        by_class: dict[Label, dict[str, str]] = defaultdict(dict)
        for text, label in zip(texts, labels, strict=True):
            plain = " ".join(text.casefold().split())
            by_class[label][plain] = min(text, by_class[label].get(plain, text))
        _check_classes(list(by_class))
        if unknown := [label for label in names if label not in by_class]:
            raise InputError(f"`names=` has {listed(unknown)}, which no example has as its label")
        # The order within a class is as good as random, since the first rows serve as a sample.
        columns = [
            [(text, label) for text in sorted(by_class[label].values(), key=_digest)]
            for label in sorted(by_class)
        ]
        pairs = list(filter(None, chain.from_iterable(zip_longest(*columns))))
        named = {label: names[label] for label in by_class if label in names}
        repeated = len(texts) - len(pairs)
        return cls([text for text, _ in pairs], [label for _, label in pairs], named, repeated)

    @cached_property
    def classes(self) -> list[Label]:
        return sorted(set(self.labels))

    @cached_property
    def codes(self) -> list[int]:
        """Each example's place in `classes`."""
        places = {label: place for place, label in enumerate(self.classes)}
        return [places[label] for label in self.labels]

    @cached_property
    def readable_names(self) -> dict[int, str]:
        """Names as plain words, by place in `classes`. One without letters says nothing."""
        names = (self.names.get(label, label) for label in self.classes)
        return {
            place: _WORD_BREAK.sub(" ", name).strip()
            for place, name in enumerate(names)
            if isinstance(name, str) and any(map(str.isalpha, name))
        }


def as_texts(given: Any, role: str = "texts") -> list[str]:
    texts = _column(given, role)
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(
                f"{role}[{place}] is {str(text)[:40]}, not a string; for a missing text use ''"
            )
        if not text.isascii() and (half := _HALF_CHARACTER.search(text)):
            raise InputError(f"{role}[{place}] has {half[0]!r}, which is half of a character")
    return [text.strip() for text in texts]


def as_labels(given: Any, known: Iterable[Label] = ()) -> list[Label]:
    """One spelling for each class; that of the `known` classes, where they have one."""
    labels = [x.item() if isinstance(x, np.generic) else x for x in _column(given, "labels")]
    for place, label in enumerate(labels):
        if not (isinstance(label, str | int) or (isinstance(label, float) and label.is_integer())):
            raise InputError(
                f"labels[{place}] is {str(label)[:40]}; a label is a string or a whole number"
            )
    return unify_labels(labels, known=known)


def _column(given: Any, role: str) -> list[Any]:
    """A list, an array, a series or a table of one column, as a list."""
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise InputError(f"{role} must be a list, not {type(given).__name__}")
    if not hasattr(given, "shape"):
        return list(given)
    if tuple(given.shape[1:]) not in ((), (1,)):
        raise InputError(f"{role} must be one column, not of shape {list(given.shape)}")
    return np.asarray(given).ravel().tolist()


def check_lengths(texts: list[Any], labels: list[Label]) -> None:
    if len(texts) != len(labels):
        raise InputError(f"there are {len(texts):,} texts but {len(labels):,} labels")


def _check_classes(classes: list[Label]) -> None:
    if not classes:
        raise InputError("there are no examples")
    if len(classes) == 1:
        raise InputError(f"every example has the label {classes[0]!r}; two classes are needed")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"there are {len(classes):,} different labels, such as {listed(classes[:3])}, and the "
            f"limit is {MAX_CLASSES:,}; is this the right column?"
        )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
