"""Opens what a user gives as a data set, its groups and its splits."""

import os
from collections.abc import Mapping
from typing import Any

from fastfs.errors import InputError
from fastfs.experiments.task import Groups
from fastfs.text import ClassSplit, Documents, labels_only, read_documents, read_split
from fastfs.text.splits import PARTS
from fastfs.text.streams import read_json

ALL_CLASSES = "all"  # the name of the split that has only test classes


def open_documents(
    source: Any,
    *,
    needs_text: bool,
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
) -> Documents:
    """Open a file, Documents, or each row's label. Without `needs_text`, labels suffice."""
    if not isinstance(source, str | os.PathLike):
        found = source if isinstance(source, Documents) else labels_only.from_labels(source)
    elif labels_only.is_array(source):
        found = labels_only.read_labels(source)
    else:
        reading: dict[str, Any] = {"label_column": label_column, "encoding": encoding}
        try:
            return read_documents(source, text_column=text_column, **reading)
        except InputError:
            if needs_text or text_column is not None or not os.path.isfile(source):
                raise
        found = labels_only.read_labels(source, **reading)
    if needs_text and not any(found.raw):
        raise InputError(
            f"{found.name} has no texts, so its models can read nothing but `features=`"
        )
    return found


def open_groups(given: Any, source: Any, encoding: str = "utf-8") -> Groups:
    """Open each row's group, a file of those, or a column of the data `source` by its name."""
    if not isinstance(given, str | os.PathLike):
        return Groups.of(given)
    if os.path.isfile(given):
        file, column, name = given, None, os.path.abspath(given)
    elif isinstance(source, str | os.PathLike) and not labels_only.is_array(source):
        file, column, name = source, os.fspath(given), os.fspath(given)
    else:
        raise InputError(f"`groups=` names no file, and the data has no columns: {given}")
    return Groups.of(labels_only.read_column(file, column, encoding, role="group")[0], name)


def open_splits(given: Any, documents: Documents) -> list[ClassSplit]:
    """Open one split, or those of a JSON file that holds a list or a table of several."""
    if isinstance(given, Mapping):
        return [_split(given)]
    if not os.path.isfile(given):
        every = given.lower() == ALL_CLASSES
        return [ClassSplit([], [], documents.classes) if every else read_split(given)]
    folds = read_json(given)
    if isinstance(folds, dict) and folds and not folds.keys() & set(PARTS):
        folds = list(folds.values())
    try:
        return [_split(fold) for fold in (folds if folds and isinstance(folds, list) else [folds])]
    except InputError as error:
        raise InputError(f"{given}: {error}") from None


def _split(parts: Any) -> ClassSplit:
    """Read a split. It may lack a part, unless an unknown key suggests a misspelt one."""
    if isinstance(parts, Mapping) and "test" in parts and parts.keys() <= set(PARTS):
        parts = {"train": [], "val": [], **parts}
    return ClassSplit.from_dict(parts)
