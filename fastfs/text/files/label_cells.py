"""A text's labels as one cell, or as a 0 or 1 in a column for each."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from fastfs.errors import InputError
from fastfs.text.files.documents import as_label

NO_LABELS = "(none)"  # an empty cell says instead that nobody has labelled the text
_FURTHER_SEPARATORS = re.compile(r"[,|\n]")
_MARKS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
_MARKS |= dict.fromkeys(("0", "0.0", "false", "no", "n"), False)


def join_labels(labels: Sequence[Any]) -> str:
    """The cell that `split_labels` reads as these labels, given the classes."""
    names = [str(label) for label in labels]
    if any(";" in name or name.startswith("[") or name.lower() == NO_LABELS for name in names):
        return json.dumps(names, ensure_ascii=False)
    return "; ".join(names) or NO_LABELS


def split_labels(cell: str, separator: str | None, classes: Collection[str]) -> list[str]:
    """Without a `separator`, any of ; , | and a line break is one, except in one of `classes`."""
    if cell.lower() == NO_LABELS:
        return []
    if (written := _written_list(cell)) is not None:
        return distinct_labels(written)
    if separator is not None:
        return distinct_labels(cell.split(separator))
    parts = [cell] if cell in classes else distinct_labels(cell.split(";"))
    pieces = ([part] if part in classes else _FURTHER_SEPARATORS.split(part) for part in parts)
    return distinct_labels([label for each in pieces for label in each])


def distinct_labels(values: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(as_label, values))))


def _written_list(cell: str) -> list[Any] | None:
    """As JSON, Python or NumPy print one, and so as pandas leaves it in a CSV file."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(ast.literal_eval(re.sub(r"'\s+'", "', '", cell)))
    return None


def as_mark(value: Any, column: str) -> bool | None:
    """Whether a 0/1 column gives its label; None for an empty cell."""
    text = str(value) if isinstance(value, list | dict | bytes) else as_label(value)
    if text and text.lower() not in _MARKS:
        raise InputError(
            f"{column!r} must be 0, 1 or empty, not {text[:40]!r}; correct it, or name the "
            "labels with `label_columns=`"
        )
    return _MARKS.get(text.lower())
