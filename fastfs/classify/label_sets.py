"""Examples with any number of labels each, given as lists or as a matrix of 0 and 1."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from numbers import Real
from typing import Any

import numpy as np

from fastfs.classify.examples import (
    Examples,
    Label,
    LabelledText,
    as_column,
    as_label,
    as_labels,
    is_one_kind,
    plain_text,
    shuffled,
)
from fastfs.errors import InputError
from fastfs.text.labels import label_key


@dataclass(frozen=True, eq=False)
class LabelSets(Examples):
    """Examples whose `labels` are sorted tuples. A repeated text has all of its rows' labels."""

    multi_label = True

    def add(self, X: Any, y: Any, names: Any, classes: Any, replace: bool) -> "LabelSets":
        known = self.all_classes
        declared = [] if classes is None else as_labels(classes, known, "classes")
        expects_lists = bool(known) and self.columns is None
        rows, columns = read_targets(y, known or declared, expects_lists)
        found = super().add(X, rows, names, declared + (columns or []), replace)
        if expects_lists or not (known or columns):
            return found
        order = dict.fromkeys([*known, *(columns or ()), *found.all_classes])  # none ever moves
        return dataclasses.replace(found, columns=tuple(order))

    def to_score(self, X: Any, y: Any) -> "LabelSets":
        return super().to_score(X, read_targets(y, self.all_classes, self.columns is None)[0])

    def label_of(self, row: int) -> list[Label]:
        return list(self.labels[row])

    @property
    def label_sets(self) -> list[tuple[Label, ...]]:
        return self.labels

    @cached_property
    def codes(self) -> list[int]:
        """One class for each example, as word weights need: its rarest label, or one past all."""
        rarest = (min(labels, key=self.sizes.__getitem__, default=None) for labels in self.labels)
        return [len(self.classes) if each is None else self.places[each] for each in rarest]

    @staticmethod
    def _read_labels(given: Any, known: list[Label]) -> list[Any]:
        return as_label_sets(given, known)

    @staticmethod
    def _drop_labels(rows: list[LabelledText], labels: set[Label]) -> list[LabelledText]:
        return [(text, tuple(each for each in own if each not in labels)) for text, own in rows]

    @staticmethod
    def _distinct(rows: list[LabelledText]) -> list[LabelledText]:
        given = LabelSets([text for text, _ in rows], [labels for _, labels in rows], {})
        merged = given.labels_by_text()
        return [(text, tuple(sorted(merged[plain_text(text)]))) for text in shuffled(given.texts)]


def as_label_sets(given: Any, known: Iterable[Label] = ()) -> list[tuple[Label, ...]]:
    """Lists of labels as sorted tuples, with one spelling for each class."""
    rows = []
    for place, row in enumerate(as_column(given, "labels")):
        if not _is_list(row):
            raise InputError(
                f"labels[{place}] is {str(row)[:40]!r}, not a list of labels; a text with one "
                "label needs a list of one"
            )
        rows.append([as_label(each, f"a label in labels[{place}]") for each in row])
        if any(isinstance(each, str) and not label_key(each) for each in rows[-1]):
            raise InputError(f"labels[{place}] has an empty label; for none, give an empty list")
    flat = as_labels(list(chain.from_iterable(rows)), known)
    if not is_one_kind(flat):
        raise InputError("the labels mix strings and numbers; make them all strings")
    unified = iter(flat)
    return [tuple(sorted(set(islice(unified, len(row))))) for row in rows]


def read_targets(
    given: Any, columns: list[Label] | None, expects_lists: bool
) -> tuple[list[Any], list[Label] | None]:
    """`given` as a list of labels a text, and its columns' labels if it is a matrix of 0 and 1.

    A data frame names its columns; others have `columns`, or else 0, 1, 2 and so on. Plain lists
    of 0 and 1, all of one length above one, are a matrix too, unless the caller `expects_lists`.
    """
    if hasattr(given, "toarray"):
        given = given.toarray()
    if len(getattr(given, "shape", ())) == 2:
        rows = np.asarray(given).tolist()
        if all(isinstance(each, str) for row in rows for each in row) and rows:
            return rows, None
        if rows and all(len(row) == 1 and _is_list(row[0]) for row in rows):  # a column of lists
            return read_targets([row[0] for row in rows], columns, expects_lists)
        if not all(map(_is_binary, rows)):
            raise InputError(
                "a matrix of labels may hold only 0 and 1; or give a list for each text"
            )
        width = given.shape[1]
    else:
        rows = [list(row) if _is_list(row) else row for row in as_column(given, "labels")]
        widths = {len(row) if isinstance(row, list) and _is_binary(row) else 0 for row in rows}
        width = min(widths, default=0)
        if expects_lists or len(widths) != 1 or width < 2:
            return rows, None
    if hasattr(given, "columns"):
        columns = as_labels(list(given.columns), columns or (), "the columns of labels")
    columns = columns or list(range(width))
    if len(set(columns)) != width:
        raise InputError(
            f"the matrix of labels has {width} columns for {len(set(columns))} classes"
        )
    return [[label for label, on in zip(columns, row, strict=True) if on] for row in rows], columns


def _is_list(row: Any) -> bool:
    return isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping)


def _is_binary(row: list[Any]) -> bool:
    return all(isinstance(each, Real | np.bool_) and each in (0, 1) for each in row)
