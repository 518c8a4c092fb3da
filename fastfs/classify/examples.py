"""The texts and labels that callers give, checked and put in one order."""

import dataclasses
import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, TypeVar

import numpy as np

from fastfs.arguments import check_type
from fastfs.errors import InputError
from fastfs.text.labels import label_key, unify_labels
from fastfs.text.tables.columns import listed

Label = str | int | float | bool
Row = tuple[str, Any]  # a text, and its label or labels
_Self = TypeVar("_Self", bound="Examples")

MAX_CLASSES = 2000
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_WORD_BREAK = re.compile(r"[_\-./:|\s]+|(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct labelled texts, the classes in turn. The order given has no effect."""

    texts: list[str]
    labels: list[Any]  # a Label each; in `LabelSets`, a tuple of them
    names: dict[Label, str]  # where the caller gave a class a name other than its label
    declared: tuple[Label, ...] = ()  # classes that were announced, and may have no example yet
    repeated: int = 0  # rows that were given, and repeat an example
    described: tuple[Label, ...] = ()  # classes that have a name and no example
    exported: bool = False  # then all texts and names are blank

    @classmethod
    def collect(
        cls: type[_Self], X: Any, y: Any, names: Any, classes: Any, earlier: Any, replace: bool
    ) -> _Self:
        """From the estimator's arguments, added to any `earlier` examples.

        With `replace`, those lose the texts that are given again.
        """
        earlier = earlier or cls([], [], {})
        earlier.check_has_texts()
        known = [*earlier.classes, *earlier.declared]
        declared = [] if classes is None else as_labels(classes, known, "classes")
        texts, labels = as_texts(X), cls._read_labels(y, known + declared)
        check_lengths(texts, labels)
        given = cls(texts, labels, {})
        names = _as_names(names, known + declared + given.used)
        kept = earlier._rows_without(texts if replace else [], labels if replace else [])
        rows = [*kept, *zip(texts, labels, strict=True)]
        all_names, all_declared = earlier.names | names, [*declared, *earlier.declared]
        found = cls._arrange(rows, all_names, all_declared, {*earlier.classes, *names})
        present, expected = {*found.classes, *found.declared}, {*earlier.described, *declared}
        if idle := [label for label in names if label not in present]:
            raise InputError(
                f"`names=` has {listed(idle)}, which no example has as its label; describe such "
                "a class in words"
            )
        new = [label for label in found.described if label not in expected]
        if new and rows:  # a mistyped key would otherwise pass for a class unseen
            logging.getLogger("fastfs").warning(
                f"no example has the label {listed(new)}; such a class is known by its name alone"
            )
        return found

    def without(self: _Self, texts: list[str], labels: list[Label]) -> _Self:
        """Less the examples with these texts, and all trace of these classes."""
        rows = self._drop_labels(self._rows_without(texts), set(labels))
        names = {label: name for label, name in self.names.items() if label not in labels}
        declared = [label for label in self.declared if label not in labels]
        return self._arrange(rows, names, declared, set(self.classes))

    def without_texts(self: _Self) -> _Self:
        """As an exported classifier has them: the labels alone."""
        names = dict.fromkeys(self.described, "")
        return dataclasses.replace(self, texts=[""] * len(self.texts), names=names, exported=True)

    def check_has_texts(self, advice: str = "use the classifier that it was exported from") -> None:
        if self.exported:
            raise InputError(
                f"this needs the examples, and an exported classifier has none; {advice}"
            )

    def listed(self) -> list[tuple[str, Any]]:
        """Each example's text and label, by label and then by text."""
        self.check_has_texts()
        rows = sorted(range(len(self.texts)), key=lambda row: (self.labels[row], self.texts[row]))
        return [(self.texts[row], self.label_of(row)) for row in rows]

    def labels_by_text(self) -> dict[str, set[Label]]:
        """Under each `plain_text`, all the labels that it has."""
        found: dict[str, set[Label]] = defaultdict(set)
        for text, labels in zip(self.texts, self.label_sets, strict=True):
            found[plain_text(text)].update(labels)
        return dict(found)

    def label_of(self, row: int) -> Any:
        """As callers see it."""
        return self.labels[row]

    @property
    def label_sets(self) -> list[tuple[Label, ...]]:
        return [(label,) for label in self.labels]

    @cached_property
    def sizes(self) -> Counter[Label]:
        """Each class's count of examples."""
        return Counter(chain.from_iterable(self.label_sets))

    @property
    def used(self) -> list[Label]:
        """The classes that have examples."""
        return list(self.sizes)

    @cached_property
    def classes(self) -> list[Label]:
        """Those that have examples, or are described."""
        return sorted({*self.used, *self.described})

    @cached_property
    def places(self) -> dict[Label, int]:
        return {label: place for place, label in enumerate(self.classes)}

    @cached_property
    def codes(self) -> list[int]:
        """Each example's place in `classes`."""
        return [self.places[label] for label in self.labels]

    @cached_property
    def readable_names(self) -> dict[int, str]:
        """Names as plain words, by place in `classes`; the described classes come first."""
        order = [*self.described, *(label for label in self.classes if label in self.sizes)]
        words = {self.places[label]: self._words_for(label) for label in order}
        return {place: name for place, name in words.items() if name}

    def _words_for(self, label: Label) -> str:
        """Empty for a name without letters, which says nothing."""
        name = self.names.get(label, label)
        if name == "" and label not in self.sizes:
            name = label
        has_letters = isinstance(name, str) and any(map(str.isalpha, name))
        return _WORD_BREAK.sub(" ", str(name)).strip() if has_letters else ""

    def _rows_without(self, texts: list[str], labels: Iterable[Any] = ()) -> list[Row]:
        """A row stays, to count as a repeat, if `labels` gives its text the label that it has."""
        keys, rows = [*map(plain_text, texts)], zip(self.texts, self.labels, strict=True)
        gone, same = set(keys), set(zip(keys, labels, strict=False))
        return [
            (text, label)
            for text, label in rows
            if not gone or (key := plain_text(text)) not in gone or (key, label) in same
        ]

    @classmethod
    def _arrange(
        cls: type[_Self],
        rows: list[Row],
        names: dict[Label, str],
        declared: list[Label],
        wanted: set[Label],
    ) -> _Self:
        """Only `wanted` names make classes: in format version 2, a name waited for an example."""
        given = cls([text for text, _ in rows], [label for _, label in rows], names)
        if not is_one_kind(given.used + declared):
            raise InputError("the labels mix strings and numbers; make them all strings")
        unused = [label for label in names if label not in given.sizes]
        if not is_one_kind(given.used + declared + unused):
            raise InputError(
                f"`names=` has {listed(unused)}, which no example has as its label; the labels "
                "must be all strings or all numbers"
            )
        described = sorted(filter(given._words_for, wanted.intersection(unused)))
        taught = given.used + described
        if not taught:
            raise InputError("there are no examples" + (" with a label" if rows else ""))
        cls._check_count(list(dict.fromkeys(taught + declared)))
        distinct = cls._distinct(rows)
        texts, labels = [text for text, _ in distinct], [label for _, label in distinct]
        repeated = len(rows) - len(distinct)
        return cls(texts, labels, names, tuple(sorted(set(declared))), repeated, tuple(described))

    @staticmethod
    def _read_labels(given: Any, known: list[Label]) -> list[Any]:
        return as_labels(given, known)

    @staticmethod
    def _drop_labels(rows: list[Row], labels: set[Label]) -> list[Row]:
        return [row for row in rows if row[1] not in labels]

    @staticmethod
    def _check_count(classes: list[Label]) -> None:
        if len(classes) == 1:
            raise InputError(f"the only label is {classes[0]!r}; two classes are needed")
        check_limit(classes)

    @staticmethod
    def _distinct(rows: list[Row]) -> list[Row]:
        """An example that is repeated counts once, or leave-one-out would find its twin."""
        by_class: dict[Any, list[str]] = defaultdict(list)
        for text, label in rows:
            by_class[label].append(text)
        columns = [
            [(text, label) for text in shuffled(by_class[label])] for label in sorted(by_class)
        ]
        return list(filter(None, chain.from_iterable(zip_longest(*columns))))


def plain_text(text: str) -> str:
    """What a text has in common with itself in another case or spacing."""
    return " ".join(text.casefold().split())


def shuffled(texts: Iterable[str]) -> list[str]:
    """One spelling of each text, in an order that is as good as random and ignores the given one.

    So any first part of them is a fair sample.
    """
    spellings: dict[str, str] = {}
    for text in texts:
        plain = plain_text(text)
        spellings[plain] = min(text, spellings.get(plain, text))
    return sorted(spellings.values(), key=lambda text: hashlib.sha256(text.encode()).digest())


def as_texts(given: Any, role: str = "texts") -> list[str]:
    texts = as_column(given, role)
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
    labels = [as_label(each, f"{role}[{i}]") for i, each in enumerate(as_column(given, role))]
    known = list(known)
    _check_unambiguous(labels, known)
    return unify_labels(labels, known=known)


def _check_unambiguous(labels: list[Label], known: list[Label]) -> None:
    """A classifier from fastfs 0.1.0 may have classes such as "Bill" and "bill", and keeps them."""
    spellings: dict[str, set[str]] = defaultdict(set)
    for label in known:
        if isinstance(label, str):
            spellings[label_key(label)].add(label)
    for label in dict.fromkeys(labels):
        twins = spellings.get(label_key(label), set()) if isinstance(label, str) else set()
        if len(twins) > 1 and label not in twins:
            raise InputError(
                f"the label {label!r} could be any of the classes {listed(sorted(twins))}; spell "
                "it as one of them"
            )


def as_label(given: Any, role: str) -> Label:
    label = given.item() if isinstance(given, np.generic) else given
    if not (isinstance(label, str | int) or (isinstance(label, float) and label.is_integer())):
        hint = _hint(label) if role.startswith("labels[") else ""
        raise InputError(
            f"{role} is {str(label)[:40]}; a label is a string or a whole number{hint}"
        )
    return label


def _hint(label: Any) -> str:
    """What someone who gave this as a text's label was probably after."""
    if isinstance(label, list | tuple | Set | np.ndarray):
        return ". For several labels per text, use MultiLabelClassifier"
    if label is None or (isinstance(label, float) and np.isnan(label)):
        return ". To learn from texts that have none, give them as `unlabelled=`"
    return ""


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


def as_column(given: Any, role: str) -> list[Any]:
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


def check_limit(classes: list[Label]) -> None:
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"there are {len(classes):,} different labels, such as {listed(classes[:3])}, and the "
            f"limit is {MAX_CLASSES:,}; is this the right column?"
        )
