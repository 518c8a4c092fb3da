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
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastfs.arguments import as_list
from fastfs.errors import InputError
from fastfs.text.labels import label_key, readable_name, unify_labels
from fastfs.text.tables.columns import listed

Label = str | int | float | bool
LabelledText = tuple[str, Any]  # a text, and its label or labels
_Self = TypeVar("_Self", bound="Examples")

MAX_CLASSES = 2000
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct labelled texts, the classes in turn. The order given has no effect."""

    multi_label: ClassVar[bool] = False

    texts: list[str]
    labels: list[Any]  # a Label each; in `LabelSets`, a tuple of them
    names: dict[Label, str]  # where the caller gave a class a name other than its label
    declared: tuple[Label, ...] = ()  # classes that were announced, and may have no example yet
    repeated: int = 0  # rows that were given, and repeat an example
    described: tuple[Label, ...] = ()  # classes that have a name and no example
    exported: bool = False  # then all texts and names are blank
    columns: tuple[Label, ...] | None = None  # of the matrix, if `LabelSets` came as one

    def add(self: _Self, X: Any, y: Any, names: Any, classes: Any, replace: bool) -> _Self:
        """These examples and the caller's. With `replace`, a text loses its earlier labels."""
        self.check_has_texts()
        known = [*self.classes, *self.declared]
        declared = [] if classes is None else as_labels(classes, known, "classes")
        given = self._read(X, y, known + declared)
        names = _as_names(names or {}, known + declared + given.used)
        kept = self._rows_without(given.texts, given.labels) if replace else self._rows_without([])
        rows = [*kept, *zip(given.texts, given.labels, strict=True)]
        all_names, all_declared = self.names | names, [*declared, *self.declared]
        found = self._arrange(rows, all_names, all_declared, {*self.classes, *names})
        present, expected = {*found.classes, *found.declared}, {*self.described, *declared}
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
        """These examples less those with these texts, and less all trace of these classes."""
        rows = self._drop_labels(self._rows_without(texts), set(labels))
        names = {label: name for label, name in self.names.items() if label not in labels}
        declared = [label for label in self.declared if label not in labels]
        columns = self.columns and tuple(each for each in self.columns if each not in labels)
        found = self._arrange(rows, names, declared, set(self.classes))
        return dataclasses.replace(found, columns=columns)

    def without_texts(self: _Self) -> _Self:
        """The examples as an exported classifier has them: the labels alone."""
        names = dict.fromkeys(self.described, "")
        return dataclasses.replace(self, texts=[""] * len(self.texts), names=names, exported=True)

    def to_score(self: _Self, X: Any, y: Any) -> _Self:
        """The caller's labelled texts as they were given, with this classifier's spellings."""
        given = self._read(X, y, self.all_classes)
        if not given.texts:
            raise InputError("there are no labelled texts to score")
        if not is_one_kind(self.classes + given.used):
            raise InputError(
                f"the labels are not of the same type as the classes, such as {self.classes[0]!r}"
            )
        return given

    def unseen_rows(self, given: "Examples", source: str) -> list[int]:
        """The rows of `given` that can fairly be scored; none if they are just these examples."""
        own, log = self.labels_by_text(), logging.getLogger("fastfs")
        keys = enumerate(map(plain_text, given.texts))
        rows = [row for row, key in keys if not key or key not in own]  # an export's are empty
        if not rows and given.labels_by_text() != own:
            raise InputError(
                f"every labelled text in {source} is one of the classifier's examples; score other "
                "texts, or give none to leave out each example in turn"
            )
        if not rows:
            log.warning(
                f"{source} holds the classifier's own examples, so each is left out in turn"
            )
        elif seen := len(given.texts) - len(rows):
            log.warning(f"texts that are among the classifier's examples are not scored ({seen:,})")
        return rows

    def relabelled(self, before: "Examples") -> int:
        """How many of these texts had other labels `before`."""
        old, new = before.labels_by_text(), self.labels_by_text()
        return sum(new.get(text, labels) != labels for text, labels in old.items())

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
        """All the labels of each text, under its `plain_text`."""
        found: dict[str, set[Label]] = defaultdict(set)
        for text, labels in zip(self.texts, self.label_sets, strict=True):
            found[plain_text(text)].update(labels)
        return dict(found)

    def label_of(self, row: int) -> Any:
        """An example's label as callers see it."""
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
        """The classes that have examples, or are described."""
        return sorted({*self.used, *self.described})

    @property
    def all_classes(self) -> list[Label]:
        """The `classes` and the declared ones, in the order of any matrix that was given."""
        return list(self.columns or sorted({*self.classes, *self.declared}))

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
        """A class's name as plain words; empty if it has no letters, and so says nothing."""
        name = self.names.get(label, label)
        if name == "" and label not in self.sizes:
            name = label
        return readable_name(name)

    def _rows_without(self, texts: list[str], labels: Iterable[Any] = ()) -> list[LabelledText]:
        """The rows of other texts, and as repeats those that `labels` labels as before."""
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
        rows: list[LabelledText],
        names: dict[Label, str],
        declared: list[Label],
        wanted: set[Label],
    ) -> _Self:
        """Check and order the rows. Only `wanted` names make classes, as format 2 has others."""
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
        classes = list(dict.fromkeys(taught + declared))
        if len(classes) == 1 and not cls.multi_label:
            raise InputError(f"the only label is {classes[0]!r}; two classes are needed")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"there are {len(classes):,} different labels, such as {listed(classes[:3])}, and "
                f"the limit is {MAX_CLASSES:,}; is this the right column?"
            )
        distinct = cls._distinct(rows)
        texts, labels = [text for text, _ in distinct], [label for _, label in distinct]
        repeated = len(rows) - len(distinct)
        return cls(texts, labels, names, tuple(sorted(set(declared))), repeated, tuple(described))

    def _read(self: _Self, X: Any, y: Any, known: list[Label]) -> _Self:
        texts, labels = as_texts(X), self._read_labels(y, known)
        if len(texts) != len(labels):
            raise InputError(f"there are {len(texts):,} texts but {len(labels):,} labels")
        return type(self)(texts, labels, {})

    @staticmethod
    def _read_labels(given: Any, known: list[Label]) -> list[Any]:
        return as_labels(given, known)

    @staticmethod
    def _drop_labels(rows: list[LabelledText], labels: set[Label]) -> list[LabelledText]:
        return [row for row in rows if row[1] not in labels]

    @staticmethod
    def _distinct(rows: list[LabelledText]) -> list[LabelledText]:
        """Drop repeats, or leave-one-out would find an example's twin."""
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
    """Refuse "BILL" if there are classes "Bill" and "bill", as fastfs 0.1.0 allowed."""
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


def _as_names(given: Mapping[Any, Any], known: list[Label]) -> dict[Label, str]:
    names = as_texts(as_list("names", given.values(), str, "a string"), "names")
    return dict(zip(as_labels(list(given), known, "the keys of names"), names, strict=True))


def as_column(given: Any, role: str) -> list[Any]:
    """A list, an array, a series or a table of one column, as a list."""
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        raise InputError(f"{role} must be a list, not {type(given).__name__}")
    if not hasattr(given, "shape"):
        return list(given)
    if not given.shape or tuple(given.shape[1:]) not in ((), (1,)):
        raise InputError(f"{role} must be one column, not of shape {list(given.shape)}")
    return np.asarray(given).ravel().tolist()
