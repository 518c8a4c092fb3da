"""Data sets that have a label for each row, and no text."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.answer_columns import check_own_labels
from fastfs.text.documents import Documents, coded, filled_label, rows_of
from fastfs.text.labels import check_class_names, unify_labels
from fastfs.text.streams import open_bytes
from fastfs.text.tables.columns import Columns, listed


@dataclass(frozen=True)
class _OneColumn(Columns):
    """Passes one column off as the text, which is the role that every reader can find alone."""

    labelled: bool = False
    role: str = "label"

    def candidates(self, header: Any, role: str) -> list[int]:
        name = self.text or (None if self.role == "label" else self.role)
        return Columns(label=name).candidates(header, "label")

    def names_text_exactly(self, cells: Any) -> bool:
        return Columns(self.text or self.role).names_text_exactly(cells)

    def locate(self, header: Any, where: str, **_: Any) -> dict[str, int]:
        found = self.candidates(header, "text")
        if len(found) != 1:
            advice = ". Name one with `label_column=`" if self.role == "label" else ""
            raise InputError(
                f"{where}: {'more than one' if found else 'no'} column is named "
                f"{self.text or self.role!r}; there are {listed(header) or 'none'}{advice}"
            )
        return {"text": found[0]}


def is_array(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def from_labels(labels: Any, name: str = "labels") -> Documents:
    """Make documents with empty texts, from a number or a string for each row."""
    labels = _spelled(labels, name)
    return Documents(name, [""] * len(labels), [""] * len(labels), *coded(labels))


def read_labels(
    path: PathLike, *, label_column: str | None = None, encoding: str = "utf-8"
) -> Documents:
    """Read documents with empty texts from a .npy file, a label column, or a label a line."""
    labels, rows = read_column(path, label_column, encoding)
    empty = [""] * len(labels)
    return Documents(os.fspath(path), [*empty], empty, *coded(labels, path), rows=rows)


def read_column(
    path: PathLike, column: str | None, encoding: str, role: str = "label"
) -> tuple[list[str], list[int]]:
    """Read each row's label or group, with one spelling for each, and its row in the file."""
    name, values, rows = os.fspath(path), list[str](), []
    if is_array(path):
        with open_bytes(path) as stream:
            try:
                array = np.load(stream)  # which refuses a pickle
            except (ValueError, EOFError) as error:
                raise InputError(f"cannot read {name}: it must hold numbers or strings") from error
        return _spelled(array, name, role), list(range(len(array)))
    for place, row in enumerate(rows_of(path, _OneColumn(column, role=role), encoding)):
        if row.cells:
            if role == "label" and column is None and not values:
                check_own_labels(name, row.header, row.places["text"])
            values.append(_filled(row.get("text"), row.where, role))
            rows.append(place)
    if not values:
        raise InputError(f"{name} has no {role}s: it is empty or only a header")
    check_class_names(name, values if role == "label" else ())
    return unify_labels(values), rows


def _spelled(given: Any, name: str, role: str = "label") -> list[str]:
    if isinstance(given, Tensor):
        given = given.numpy(force=True)
    values = given if isinstance(given, np.ndarray) else np.asarray(given, dtype=object)
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must hold one {role} for each row; got shape {[*values.shape]}")
    plain = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
    spellings: dict[str, str] = {}
    for row, value in enumerate(plain):
        if str(value) not in spellings:
            spellings[str(value)] = _filled(value, f"{name}, row {row}", role)
    return unify_labels([spellings[str(value)] for value in plain])


def _filled(value: Any, where: str, role: str) -> str:
    try:
        return filled_label(value.item() if isinstance(value, np.generic | Tensor) else value, role)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
