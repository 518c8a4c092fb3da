"""A file of texts with one label, several or none yet, perhaps among a classifier's answers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fastfs.arguments import check_iterable
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import documents, streams
from fastfs.text.answer_columns import (
    CONFIRMED,
    GUESSES,
    added_column,
    added_columns,
    answer_column,
    check_own_labels,
)
from fastfs.text.label_cells import (
    LIST_OF_MARKS,
    are_pairs_of_marks,
    as_mark,
    distinct_labels,
    split_labels,
)
from fastfs.text.labels import Classes, check_class_names, check_one_label, label_key, unify_labels
from fastfs.text.tables.columns import USUAL, Columns, Row, listed
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.spreadsheet import without_apostrophes
from fastfs.text.tables.workbook import as_shown
from fastfs.text.tables.writing import holds_lists

# The reasons for review that say that the classifier did not write the answer beside them.
FITS_NO_CLASS, UNDER_THRESHOLD, CORRECTED = "fits no class", "under the threshold", "corrected"

_EMPTY = (None, "")
_ANSWER_ROLES = {
    "answer": "label",
    "guess": "best_guess",
    "reason": "review_reason",
    "confirmed": CONFIRMED,
}
_SEVERAL = ", or give `multi_label=True` for columns of 0 and 1"


class Entry(NamedTuple):
    """A row. Among a classifier's answers, its labels are a "guess" until a person checks them."""

    number: int  # in the file, from 1
    text: str
    labels: list[str] | None  # None if it has not been labelled
    origin: Literal["given", "guess", "correction", "confirmation"] = "given"


class Labelled(NamedTuple):
    """All the rows of a file that have a text."""

    name: str
    entries: list[Entry]
    multi_label: bool  # whether a text may have any number of labels
    names: dict[str, str]  # of integer classes, from a labels.json beside the file


@dataclass(frozen=True)
class _LabelColumns(Columns):
    """Finds the text, any label, and the columns of a classifier's answers.

    Those are its "answer", its "guess", the "reason" for review and the mark that it is
    "confirmed". Where no column is taken for the label, one with a "usual" name for it, such as
    "topic", may or may not hold it. Only a `labelled` grid must have labels.
    """

    def locate(
        self, header: Sequence[str], where: str, *, extras: bool = False, advice: str = ""
    ) -> dict[str, int]:
        answer = answer_column(header)
        own = Columns(self.text, self.label or (None if answer is None else "label"))
        found = own.candidates(header, "label")
        needed = self.labelled and (bool(found) or not extras)
        advice += _SEVERAL if own.candidates(header, "text") else ""
        columns = Columns(own.text, own.label, needed or len(found) == 1)
        places = columns.locate(header, where, extras=extras, advice=advice)
        if answer is not None:
            if places.get("label") == answer:
                del places["label"]
            for role, name in _ANSWER_ROLES.items():
                if (place := added_column(header, name)) is not None:
                    places[role] = place
        free = ["" if place in places.values() else name for place, name in enumerate(header)]
        if "label" not in places and len(usual := USUAL.candidates(free, "label")) == 1:
            places["usual"] = usual[0]
        return places


class _Own(NamedTuple):
    """Where a file has the labels that a person gave: in a cell or, if that is empty, as marks."""

    role: str = "label"
    marked: Sequence[str] = ()


@dataclass(frozen=True)
class LabelReader:
    """How to read a file of texts and labels. The fields are the commands' options of those names.

    With `multi_label`, a cell may hold several labels, between `separator`s, or each label has a
    column of 0 and 1, which `label_columns` names. With `all_checked`, a classifier's answer that
    nobody changed counts as a label. A `ClassifierFolder` fills in the known `classes`, and the
    label that its classifier writes for a `declined` text.
    """

    text_column: str | None = None
    label_column: str | None = None
    encoding: str = "utf-8"
    multi_label: bool = False
    separator: str | None = None
    label_columns: Sequence[str] = ()
    all_checked: bool = False
    classes: Collection[Any] = field(default=(), repr=False, compare=False)
    declined: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_iterable("`label_columns=`", self.label_columns)
        if self.label_columns and (self.label_column or self.separator):
            raise InputError("`label_columns=` takes the place of `label_column=` and `separator=`")
        if "" in (self.separator, *self.label_columns):
            raise InputError("`separator=` and `label_columns=` cannot be empty")
        vars(self).update(
            multi_label=bool(self.multi_label or self.separator or self.label_columns),
            classes=Classes(self.classes),
            declined=None if self.declined is None else str(self.declined),
        )

    def read(self, source: PathLike, *, needs_labels: bool = True) -> Labelled:
        """Internal: read a file. Unless it `needs_labels`, it may have no column for them."""
        name, exact = streams.display_name(source), holds_lists(source)
        tabular = needs_labels or streams.format_suffix(source) != ".txt"
        labelled = needs_labels and not self.multi_label
        columns = _LabelColumns(self.text_column, self.label_column, labelled, tabular)
        every = documents.rows_of(source, columns, self.encoding, all_columns=self.multi_label)
        _, rows, _, texts = zip(
            *documents.with_texts(name, every, columns, "left out"), strict=True
        )
        first, own, entries = rows[0], self._own(name, rows), []
        if "label" in first.places and not self.label_column:
            check_own_labels(name, first.header, first.places["label"])
        has_labels = own.marked or any({"label", "answer"} & row.places.keys() for row in rows)
        if (needs_labels or self.label_column) and not has_labels:
            advice = ", or give each label a column of 0 and 1" if self.multi_label else _SEVERAL
            Columns(self.text_column, self.label_column).locate(
                first.header, first.where, advice=advice
            )
        self._check_no_unread_labels(name, rows, own)
        for row, text in zip(rows, texts, strict=True):
            with documents.blamed_on(row):
                entry = self._entry(row, text, own, exact)
                if entry.labels is not None and entry.origin == "given":
                    documents.check_accepted(row)
            entries += [entry] if text else []
        given = [e.labels for e in entries if e.labels is not None and e.origin == "given"]
        if not own.marked and are_pairs_of_marks(given):
            raise InputError(f"{name}: {LIST_OF_MARKS}")
        entries = _with_one_spelling(entries, self.classes)
        classes = documents.sort_classes(label for each in entries for label in each.labels or ())
        lists = (isinstance(row.get(role), list) for row in rows for role in (own.role, "answer"))
        multi_label = self.multi_label or any(lists)
        check_class_names(name, classes, Classes(self.classes), multi_label)
        pairs = zip(classes, documents.class_names(source, classes), strict=True)
        names = {label: words for label, words in pairs if words != label}
        return Labelled(name, entries, multi_label, names)

    def read_texts(self, source: PathLike) -> list[str]:
        """Internal: read only a file's texts, as `read` gives them and a classifier stores them."""
        texts = filter(
            None, documents.read_texts(source, self.text_column, self.encoding, "left out")
        )
        return list(texts if holds_lists(source) else map(without_apostrophes, texts))

    def read_sheet(self, source: PathLike) -> tuple[Sheet, list[str]]:
        """Internal: read a table that will be written again, and the text of each row in use."""
        columns = _LabelColumns(self.text_column, self.label_column or "label", labelled=False)
        sheet = Sheet.read(source, columns, self.encoding)
        found = documents.with_texts(streams.display_name(source), sheet.rows, columns)
        return sheet, [text for *_, text in found]

    def entries(self, sheet: Sheet) -> list[Entry]:
        """Internal: read the labels of the rows in use of what `read_sheet` gave."""
        found, own = [], self._own("", sheet.used, only_classes=True)
        for row in sheet.used:
            try:
                found.append(self._entry(row, "", own, not sheet.layout.is_grid))
            except InputError:  # only the text is needed, so the other cells may hold anything
                found.append(Entry(row.number, "", None))
        return found

    def _own(self, name: str, rows: Sequence[Row], *, only_classes: bool = False) -> _Own:
        usual = [row.get("usual") for row in rows]
        role = "usual" if not self.label_column and self._are_classes(usual) else "label"
        only_classes |= any("answer" in row.places for row in rows)
        return _Own(
            role, self._marked_columns(name, rows, only_classes) if self.multi_label else ()
        )

    def _are_classes(self, cells: Iterable[Any]) -> bool:
        """Whether most of the cells that are filled hold a label that is known."""
        votes = 0
        for cell in cells:
            try:
                if labels := self._labels(cell, False):
                    votes += 1 if any(label in self.classes for label in labels) else -1
            except InputError:
                votes -= 1
        return votes > 0

    def _check_no_unread_labels(self, name: str, rows: Sequence[Row], own: _Own) -> None:
        """Refuse a table of answers with a further column of classes, which may be a person's."""
        header, places = rows[0].header, rows[0].places
        if "answer" in places and own.role not in places and not (own.marked or self.label_column):
            ours = {places["text"], *added_columns(header)}
            for column in (each for place, each in enumerate(header) if place not in ours):
                if self._are_classes(row.cell(column) for row in rows):
                    raise InputError(
                        f"{name}: the column {column!r} holds classes. If they are your own "
                        f"labels, give `label_column={column!r}`; to read the answers alone, give "
                        f"`label_column={header[places['answer']]!r}`"
                    )

    def _entry(self, row: Row, text: str, own: _Own, exact: bool) -> Entry:
        text = text if exact else without_apostrophes(text)
        given, place = None, row.places.get(own.role)
        if not (self.label_columns or place is None or row.header[place] in own.marked):
            given = self._labels(row.get(own.role), exact)
        if given is None and own.marked:
            given = self._marks(row, own.marked)
        answer = self._labels(row.get("answer"), exact)
        if answer is not None and self._is_correction(answer, row, exact):
            return Entry(row.number, text, answer, "correction")
        if answer is not None and _is_confirmed(row.get("confirmed")):
            return Entry(row.number, text, answer, "confirmation")
        if given is None and answer is not None:
            return Entry(row.number, text, answer, "guess")
        return Entry(row.number, text, given)

    def _is_correction(self, answer: list[str], row: Row, exact: bool) -> bool:
        """Whether a person typed the answer. For a declined text, even its best guess counts."""
        if (reason := row.get("reason")) in (FITS_NO_CLASS, UNDER_THRESHOLD, CORRECTED):
            return reason == CORRECTED or answer != [self.declined]
        guess = self._labels(row.get("guess"), exact)
        return {*map(label_key, answer)} != {*map(label_key, guess or ())}

    def _labels(self, value: Any, exact: bool) -> list[str] | None:
        if isinstance(value, list):
            return distinct_labels(value)
        cell = documents.as_label(shown if (shown := as_shown(value)) in self.classes else value)
        cell = cell if exact else without_apostrophes(cell)
        if not cell or (cell == self.declined and cell not in self.classes):
            return None
        if self.multi_label:
            return split_labels(cell, self.separator, self.classes)
        if cell not in self.classes:
            check_one_label(cell)
        return [cell]

    def _marked_columns(self, name: str, rows: Sequence[Row], only_classes: bool) -> list[str]:
        """Find the 0/1 columns. Beside cells of labels, they count only under a class's name."""
        headers = {tuple(row.header): row.places for row in rows}
        names = list(dict.fromkeys(each for header in headers for each in header if each.strip()))
        if self.label_columns:
            return [_named(names, each, name) for each in self.label_columns]
        if self.label_column:
            return []
        texts = {header[places["text"]] for header, places in headers.items()}
        others = [each for each in names if each not in texts]
        named = [each for each in others if each.strip() in self.classes]
        marked = [each for each in (named if only_classes else others) if _holds_marks(rows, each)]
        single = {row.header[row.places["label"]] for row in rows if row.get("label") not in _EMPTY}
        if only_classes or len(marked) < 2 or single - set(marked):
            return [each for each in marked if each in named] if len(named) > 1 else []
        unread = {*others} - {*marked, *named, *GUESSES}
        has_details = any(row.cell(each) not in _EMPTY for each in unread for row in rows)
        if {*marked} - {*named} and (has_details or self.classes):
            raise InputError(
                f"{name}: the columns {listed(marked)} hold 0 and 1, but some may be other details "
                f"than labels; name the labels, as in `label_columns={','.join(marked)}`"
            )
        return marked

    def _marks(self, row: Row, marked: Sequence[str]) -> list[str] | None:
        cells = row.named()
        marks = {column: as_mark(cells.get(column), column) for column in marked}
        if all(mark is None for mark in marks.values()):
            return None
        return distinct_labels([column for column, mark in marks.items() if mark])


def _is_confirmed(cell: Any) -> bool:
    try:
        return bool(as_mark(cell, CONFIRMED))
    except InputError:
        raise InputError(
            f"{CONFIRMED!r} must be x, yes, no or empty, not {str(cell)[:40]!r}"
        ) from None


def _named(names: list[str], asked: str, file: str) -> str:
    if not (found := Columns(asked).candidates(names, "text")):
        raise InputError(f"{file}: no column is named {asked!r}; there are {listed(names)}")
    return names[found[0]]


def _holds_marks(rows: Sequence[Row], column: str) -> bool:
    """Whether most of a column's filled cells are marks, so that a slip in one is reported."""
    votes = 0
    for row in rows:
        try:
            votes += as_mark(row.cell(column), column) is not None
        except InputError:
            votes -= 1
    return votes > 0


def _with_one_spelling(entries: list[Entry], classes: Collection[str]) -> list[Entry]:
    given = [label for each in entries for label in each.labels or ()]
    spelled = dict(zip(given, unify_labels(given, known=classes), strict=True))
    return [
        each._replace(labels=list(dict.fromkeys(map(spelled.__getitem__, each.labels))))
        if each.labels
        else each
        for each in entries
    ]
