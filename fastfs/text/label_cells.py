"""A text's labels as one cell, or as a 0 or 1 in a column for each."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from fastfs.errors import InputError
from fastfs.text.documents import as_label
from fastfs.text.labels import is_collection

NO_LABELS = "(none)"  # an empty cell says instead that nobody has labelled the text
_FURTHER_SEPARATORS = re.compile(r"[,|\n]")
_UNCLOSED = re.compile(r"[(\[{][^)\]}]+$")
_ADJACENT_STRINGS = re.compile(r"""(['"])\s+(['"])""")  # NumPy prints no commas
_SCORE = re.compile(r"[01](\.\d*)?|true|false", re.IGNORECASE)
LIST_OF_MARKS = (
    "a list of 0 and 1, or of scores, does not name its labels; list each text's labels by name, "
    "or give each label a column of 0 and 1"
)
_MARKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_MARKS |= dict.fromkeys(("0", "false", "no", "n"), False)


def join_labels(labels: Sequence[Any]) -> str:
    """The cell that `split_labels` reads as these labels, given the classes."""
    names = [str(label) for label in labels]
    cell = "; ".join(names)
    if any(";" in name or name.lower() == NO_LABELS for name in names) or is_collection(cell):
        return json.dumps(names, ensure_ascii=False)
    return cell or NO_LABELS


def split_labels(cell: str, separator: str | None, classes: Collection[str]) -> list[str]:
    """Split a cell at `separator`, or else at ; , | and line breaks outside any of `classes`."""
    if cell.lower() == NO_LABELS:
        return []
    if is_collection(cell):
        return [cell] if cell in classes else distinct_labels(_written_list(cell))
    if separator is not None:
        return distinct_labels(cell.split(separator))
    labels: list[str] = []
    for part in [cell] if cell in classes else map(str.strip, cell.split(";")):
        pieces = [part] if part in classes else _FURTHER_SEPARATORS.split(part)
        if any(map(_UNCLOSED.search, pieces[:-1])):
            raise InputError(
                f"{part[:40]!r} has a separator inside brackets; remove the brackets, or say what "
                "separates labels with `separator=`"
            )
        labels += pieces
    return distinct_labels(labels)


def distinct_labels(values: Sequence[Any]) -> list[str]:
    """The labels of a list, each once. A list that has a mark or a score for each is refused."""
    labels = list(filter(None, map(as_label, values)))
    distinct = list(dict.fromkeys(labels))
    marks = len(distinct) < len(labels) or any(label.startswith("0.") for label in labels)
    if marks and len(labels) > 1 and all(map(_SCORE.fullmatch, labels)):
        raise InputError(LIST_OF_MARKS)
    return distinct


def are_pairs_of_marks(label_sets: Collection[Sequence[str]]) -> bool:
    """Whether each is [1, 0] or [0, 1]: marks for two classes, which no single row shows."""
    pairs = (len(each) == 2 and all(map(_SCORE.fullmatch, each)) for each in label_sets)
    return bool(label_sets) and all(pairs)


def _written_list(cell: str) -> list[Any]:
    """Parse a list as JSON, Python or NumPy print one, and so as pandas leaves it in a CSV file."""
    for parse in (
        json.loads,
        lambda text: ast.literal_eval(_ADJACENT_STRINGS.sub(r"\1, \2", text)),
    ):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(cell), list | tuple | set):
                return sorted(value) if isinstance(value, set) else list(value)
    raise InputError(
        f'cannot read {cell[:40]!r} as a list of labels; write them as a; b or as ["a", "b"]'
    )


def as_mark(value: Any, column: str) -> bool | None:
    """Whether a 0/1 column gives its label; None for an empty cell."""
    text = str(value) if isinstance(value, list | dict | bytes) else as_label(value)
    with suppress(ValueError):
        text = {0.0: "0", 1.0: "1"}.get(float(text), text)
    if text and text.lower() not in _MARKS:
        raise InputError(
            f"{column!r} must be 0, 1 or empty, not {text[:40]!r}; correct it, or name the "
            "labels with `label_columns=`"
        )
    return _MARKS.get(text.lower())
