"""The texts and labels that callers give, checked and put in one order."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from fastfs.arguments import check_type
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
    declared: tuple[Label, ...] = ()  # classes that were announced, and may have no example yet
    repeated: int = 0  # rows that were given, and repeat an example

    @classmethod
    def collect(
        cls, X: Any, y: Any, names: Any, classes: Any, earlier: "Examples | None"
    ) -> "Examples":
        """From the estimator's arguments, added to any `earlier` examples."""
        earlier = earlier or cls([], [], {})
        known = [*earlier.classes, *earlier.declared]
        declared = [] if classes is None else as_labels(classes, known, "classes")
        texts, labels = as_texts(X), as_labels(y, known + declared)
        check_lengths(texts, labels)
        names = _as_names(names, known + declared + labels)
        texts, labels = earlier.texts + texts, earlier.labels + labels
        declared += earlier.declared
        if not is_one_kind(labels + declared):
            raise InputError("the labels mix strings and numbers; make them all strings")
        # An example that is repeated, in any case or spacing, counts once, or leave-one-out
        # would find its twin.
        by_class: dict[Label, dict[str, str]] = defaultdict(dict)
        for text, label in zip(texts, labels, strict=True):
            plain = " ".join(text.casefold().split())
            by_class[label][plain] = min(text, by_class[label].get(plain, text))
        classes = list(dict.fromkeys([*by_class, *declared]))
        _check_classes(classes if labels else [])
        if unknown := [label for label in names if label not in classes]:
            message = f"`names=` has {listed(unknown)}, which no example has as its label"
            if not is_one_kind(classes + unknown):
                raise InputError(message)
            logging.getLogger("fastfs").warning(message)  # a fold may well lack a class
        # The order within a class is as good as random, since the first rows serve as a sample.
        columns = [
            [(text, label) for text in sorted(by_class[label].values(), key=_digest)]
            for label in sorted(by_class)
        ]
        pairs = list(filter(None, chain.from_iterable(zip_longest(*columns))))
        repeated = len(texts) - len(pairs)
        texts, labels = [text for text, _ in pairs], [label for _, label in pairs]
        return cls(texts, labels, earlier.names | names, tuple(sorted(set(declared))), repeated)

    @cached_property
    def classes(self) -> list[Label]:
        """Those that have examples."""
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


def as_labels(given: Any, known: Iterable[Label] = (), role: str = "labels") -> list[Label]:
    """One spelling for each class; that of the `known` classes, where they have one."""
    labels = [as_label(each, f"{role}[{i}]") for i, each in enumerate(_column(given, role))]
    return unify_labels(labels, known=known)


def as_label(given: Any, role: str) -> Label:
    label = given.item() if isinstance(given, np.generic) else given
    if not (isinstance(label, str | int) or (isinstance(label, float) and label.is_integer())):
        raise InputError(f"{role} is {str(label)[:40]}; a label is a string or a whole number")
    return label


def is_one_kind(labels: list[Label]) -> bool:
    """Whether all are strings, or all numbers."""
    return len({isinstance(label, str) for label in labels}) <= 1


def _as_names(given: Any, known: list[Label]) -> dict[Label, str]:
    check_type("`names=`", given, Mapping | None, "a dict from labels to their descriptions")
    given = given or {}
    for label, name in given.items():
        check_type(f"the name of {label!r}", name, str, "a string")
    labels = as_labels(list(given), known, "the keys of names")
    return dict(zip(labels, as_texts(list(given.values()), "names"), strict=True))


def _column(given: Any, role: str) -> list[Any]:
    """A list, an array, a series or a table of one column, as a list."""
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise InputError(f"{role} must be a list, not {type(given).__name__}")
    if not hasattr(given, "shape"):
        return list(given)
    if not given.shape or tuple(given.shape[1:]) not in ((), (1,)):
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
