"""Data sets that have a label for each row, and no text."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.answer_columns import check_own_labels
from fastfs.text.documents import (
    Documents,
    as_label,
    class_names,
    files_of,
    rows_of,
    sort_classes,
)
from fastfs.text.labels import check_one_label, unify_labels
from fastfs.text.tables.columns import Columns, listed


@dataclass(frozen=True)
class _OneColumn(Columns):
    """Passes one column off as the text, which is the role that every reader can find alone."""

    labelled: bool = False
    role: str = "label"

    def candidates(self, header: Any, role: str) -> list[int]:
        if self.text is None and self.role != "label":
            return Columns(label=self.role).candidates(header, "label")
        return Columns(label=self.text).candidates(header, "label")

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
    """Documents with empty texts, from a number or a string for each row."""
    return _documents(name, _spelled(labels, name))


def read_labels(
    path: PathLike, *, label_column: str | None = None, encoding: str = "utf-8"
) -> Documents:
    """From a .npy file, a table's label column, or plain text with a label on each line."""
    labels, rows = read_column(path, label_column, encoding)
    found = _documents(os.fspath(path), labels)
    return replace(found, class_names=class_names(path, found.classes), rows=rows)


def read_column(
    path: PathLike, column: str | None, encoding: str, role: str = "label"
) -> tuple[list[str], list[int]]:
    """Each row's label or group, with one spelling for each, and its row in the file."""
    name, values, rows = os.fspath(path), [], []
    if is_array(path):
        try:
            array = np.load(path)  # which refuses a pickle
        except (OSError, ValueError, EOFError) as error:
            cause = getattr(error, "strerror", None) or "it must hold numbers or strings"
            raise InputError(f"cannot read {name}: {cause}") from error
        return _spelled(array, name, role), list(range(len(array)))
    paths, encoding = files_of(path, encoding)
    for place, (where, row) in enumerate(rows_of(paths, _OneColumn(column, role=role), encoding)):
        if row.cells:
            if role == "label" and column is None and not values:
                check_own_labels(name, row.header, row.places["text"])
            values.append(_filled(row.get("text"), f"{where} {row.number}", role))
            rows.append(place)
    if not values:
        raise InputError(f"{name} has no {role}s: it is empty or only a header")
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
        label = as_label(value.item() if isinstance(value, np.generic | Tensor) else value)
        if role == "label":
            check_one_label(label)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not label:
        raise InputError(f"{where}: the {role} is empty")
    return label


def _documents(name: str, labels: list[str]) -> Documents:
    classes, empty = sort_classes(labels), [""] * len(labels)
    codes = {label: i for i, label in enumerate(classes)}
    numbered = torch.tensor([codes[label] for label in labels], dtype=torch.int64)
    return Documents(name, [*empty], empty, classes, numbered, list(classes))
