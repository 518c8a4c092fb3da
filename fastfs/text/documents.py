"""A data file's texts, with their labels."""

import hashlib
import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs.arguments import checks_types
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.storage import PathLike
from fastfs.text.answer_columns import added_columns, check_own_labels
from fastfs.text.datasets import files_of
from fastfs.text.labels import check_class_names, check_one_label, label_key, unify_labels
from fastfs.text.streams import display_name, read_json
from fastfs.text.tables.columns import USUAL, Columns, Row, log
from fastfs.text.tables.reading import read_table
from fastfs.text.tables.workbook import Unusable

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}
_IDENTIFIER = re.compile(r"[!-~]*\d[!-~]*")  # such as 17 or T-1001
# In Thai, Japanese and Chinese, which have no spaces, two characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|[^\W\d_]\S*")
_SAMPLE_ROWS, _PROSE_WORDS = 20, 3
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Documents:
    """A data set, in file order. Read without labels, its `classes` and `labels` are empty.

    - `texts` are each a string or a list of tokens, and `raw` has each as a string.
    - `classes` are the sorted distinct labels, and the int64 `labels` [docs] index them.
    - `class_names` are what to call the classes, from a labels.json beside integer labels.
    - `spans` [docs, 4], in int64, are the first and last token of a relation's head and then of its
      tail. Other data has None.
    - `rows` has each document's row in the file. See docs/data.md#row-numbers.
    """

    name: str
    texts: list[str | list[str]] = field(repr=False)
    raw: list[str] = field(repr=False)
    classes: list[str]
    labels: Tensor
    class_names: list[str]
    spans: Tensor | None = None
    # Each one's row in the file, from 0 under the header. Empty rows count. Default: 0, 1, 2, ...
    rows: Sequence[int] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.rows) != len(self.texts):
            object.__setattr__(self, "rows", range(len(self.texts)))

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the texts, labels and spans, whatever form of file they came in."""
        digest = hashlib.sha256()
        for text, raw in zip(self.texts, self.raw, strict=True):
            tokens = "" if isinstance(text, str) and text == raw else "\x1f".join(text)
            digest.update(f"{len(raw)} {len(tokens)} {raw}{tokens}".encode())
        spans = None if self.spans is None else self.spans.tolist()
        return fingerprint_json([digest.hexdigest(), self.classes, self.labels.tolist(), spans])


def sort_classes(names: Iterable[str]) -> list[str]:
    """The distinct names, in numeric order if all are integers."""
    classes = sorted(set(names))
    return sorted(classes, key=int) if all(map(_INTEGER.fullmatch, classes)) else classes


@checks_types
def read_documents(
    source: PathLike,
    *,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    encoding: str = "utf-8",
    labelled: bool = True,
) -> Documents:
    """The `Documents` of a file, of stdin (`"-"`) or of a named data set.

    A file may be CSV, TSV, JSON, Parquet, xlsx or plain text. With `labelled=False` only the texts
    are read. Rows that are skipped although they have content, such as a title, are reported to the
    "fastfs" logger.
    """
    name = display_name(source)
    asked = (None if column is None else str(column) for column in (text_column, label_column))
    columns = Columns(next(asked), next(asked), labelled)
    texts, raw, labels, spans, places = [], [], [], [], list[int]()
    known_label = cache(filled_label)  # a few labels fill all the rows
    for place, row, text, plain in with_texts(name, rows_of(source, columns, encoding), columns):
        if labelled and label_column is None and not places:
            check_own_labels(name, row.header, row.places["label"])
        try:
            if labelled:
                cell = row.get("label")
                labels.append(known_label(cell) if type(cell) is str else filled_label(cell))
                if "verdict" in row.places:
                    check_accepted(row)
            spans.append(None if isinstance(text, str) else _spans(row, text))
            if (spans[-1] is None) != (spans[0] is None):
                raise InputError("some rows have head and tail spans, and others do not")
        except InputError as error:
            raise row.blamed_for(error) from None
        texts.append(text)
        raw.append(plain)
        places.append(place)
    check_class_names(name, labels := unify_labels(labels))
    if idle := {*labels} - {*compress(labels, texts)}:
        raise InputError(
            f"{name}: only empty texts have the label {min(idle)!r}; fill them in, or remove them"
        )
    bounds = None if spans[0] is None else torch.tensor(spans, dtype=torch.int64)
    return Documents(name, texts, raw, *coded(labels, source), bounds, rows=places)


def coded(labels: list[str], source: PathLike = "") -> tuple[list[str], Tensor, list[str]]:
    """Give the `classes`, `labels` and `class_names` of the `Documents` that have these labels."""
    classes = sort_classes(labels)
    codes = {label: i for i, label in enumerate(classes)}
    numbers = torch.tensor([codes[label] for label in labels], dtype=torch.int64)
    return classes, numbers, class_names(source, classes)


def read_texts(
    source: PathLike, text_column: str | None, encoding: str, fate: str = "kept"
) -> Iterator[str]:
    """Read the `raw` texts of `read_documents`, one at a time."""
    columns = Columns(text_column, None, False)
    found = with_texts(display_name(source), rows_of(source, columns, encoding), columns, fate)
    return (plain for *_, plain in found)


def rows_of(
    source: PathLike, columns: Columns, encoding: str, all_columns: bool = False
) -> Iterator[Row]:
    """Read the rows of a file, or of all the files of a named data set."""
    paths, encoding = files_of(source, encoding)
    for path in paths:
        yield from read_table(path, columns, encoding, all_columns=all_columns)[0]


def with_texts(
    name: str, rows: Iterable[Row], columns: Columns, fate: str = "kept"
) -> Iterator[tuple[int, Row, str | list[str], str]]:
    """Give each row that is not empty with its place, its string or tokens, and those as a string.

    A file without a text is refused. The warning of empty texts says what their `fate` is.
    """
    used = ((place, row) for place, row in enumerate(rows) if row.cells)
    top, count, blank = list(islice(used, _SAMPLE_ROWS)), 0, []
    if not top:
        raise InputError(f"{name} has no texts: it is empty or only a header")
    _check_text_column([row for _, row in top], columns)
    for place, row in chain(top, used):
        try:
            text, plain = _text_of(row)
        except InputError as error:
            raise row.blamed_for(error) from None
        count += 1
        if not text:
            blank.append(row.where)
        yield place, row, text, plain
    if len(blank) == count:
        raise InputError(f"{name} has no texts: its text column is empty in every row")
    if blank:
        log.warning(f"{blank[0]}: the text is empty; {fate} (empty texts in all: {len(blank)})")


def _check_text_column(rows: list[Row], columns: Columns) -> None:
    """Refuse a column that was taken for the text by a usual name, if its cells put it in doubt."""
    if not columns.guessed_text(header := rows[0].header, places := rows[0].places):
        return
    taken, advice = f"{rows[0].where}: {header[places['text']]!r}", "name it with `text_column=`"
    texts = [str(row.get("text")) for row in rows if row.get("text") not in (None, "")]
    if texts and all(map(_IDENTIFIER.fullmatch, texts)):
        raise InputError(
            f"{taken} holds numbers or codes, such as {texts[0][:40]!r}, and not the text; {advice}"
        )
    words = sum(len(_WORD.findall(text)) for text in texts)
    labels = (each.candidates(header, "label") for each in (USUAL, columns))
    others = {*range(len(header))}.difference(places.values(), added_columns(header), *labels)
    for other in (header[place] for place in sorted(others)):
        cells = (row.cell(other) for row in rows)
        found = sum(_prose_words(cell) for cell in cells if isinstance(cell, str))
        if found >= _PROSE_WORDS * len(rows) or found > max(words, len(rows)):
            raise InputError(f"{taken}, {other!r} could each be the text; {advice}")


def _prose_words(cell: str) -> int:
    """A cell's words less its numbers, so that a date such as "Mon 3 Jan 10:00 AM" has none."""
    return max(0, len(_WORD.findall(cell)) - len(re.findall(r"\d+", cell)))


class blamed_on:  # as a generator, it would cost more than the row's checks
    """Start the message of any `InputError` with the row's place in its file."""

    def __init__(self, row: Row) -> None:
        self.row = row

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, InputError):
            raise self.row.blamed_for(error) from None


def _scalar(value: Any, role: str) -> str:
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, Unusable):
        raise InputError(f"the {role} {value}")
    if isinstance(value, list | dict | bytes):
        raise InputError(f"the {role} must be a string or a number, not {str(value)[:40]}")
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # data frames turn integer columns into floats
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not text.isascii() and (half := _SURROGATE.search(text)):
        raise InputError(f"the {role} has {half[0]!r}, which is half of a character")
    return text


def _text_of(row: Row) -> tuple[str | list[str], str]:
    """The row's string or token list, and that as a string."""
    text: str | list[str]
    if isinstance(value := row.get("text"), list):
        try:
            text = list(map(sys.intern, value))  # one string per word, not one per token
        except TypeError:
            raise InputError("a token list must hold strings only") from None
        plain, raw = _scalar(" ".join(text), "text"), row.get("raw")
        return text, _scalar(raw, "raw text").strip() if isinstance(raw, str) else plain
    text = _scalar(value, "text").strip()
    return text, text


def as_label(value: Any) -> str:
    """Read a cell as a label, which is empty where the cell shows nothing."""
    label = unicodedata.normalize("NFC", _scalar(value, "label")).strip()
    if label in _SPREADSHEET_ERRORS:
        raise InputError(f"the label is the spreadsheet error {label}")
    return label if label_key(label) else ""


def filled_label(value: Any, role: str = "label") -> str:
    """Read the one label, or group, that a row must have."""
    if not (label := as_label(value)):
        raise InputError(f"the {role} is empty; fill it in, or remove the row")
    if role == "label":
        check_one_label(label)
    return label


def check_accepted(row: Row) -> None:
    """Refuse a row whose label the annotator turned down, as Prodigy's files record it."""
    if (verdict := row.get("verdict")) in ("reject", "ignore"):
        raise InputError(
            f"its 'answer' is {verdict!r}, so its label was not accepted; remove such rows, or "
            "rename 'answer' if it is not a verdict on the label"
        )


def _spans(row: Row, text: list[str]) -> list[int] | None:
    spans = [row.get("head"), row.get("tail")]
    if not any(isinstance(span, list) for span in spans):
        return None
    bounds: list[int] = []
    for role, span in zip(("head", "tail"), spans, strict=True):
        is_pair = isinstance(span, list) and [type(bound) for bound in span] == [int, int]
        if span is None or not is_pair or not 0 <= span[0] <= span[1] < len(text):
            raise InputError(
                f"{role} must be [first, last] within the {len(text)} tokens, not {str(span)[:40]}"
            )
        bounds += span
    return bounds


def class_names(path: PathLike, classes: list[str]) -> list[str]:
    """Name integer classes from a labels.json beside the file; other classes keep their labels."""
    beside = Path(path).parent / "labels.json"
    numbered = classes and all(map(_INTEGER.fullmatch, classes))
    if not (numbered and os.path.isfile(path) and os.path.isfile(beside)):
        return list(classes)
    names = read_json(beside)
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        found = [names[int(label)] for label in classes if 0 <= int(label) < len(names)]
        if len(set(found)) == len(classes):
            return found
    log.warning("%s is not a list with a name for each label of %s; ignored", beside, path)
    return list(classes)
