"""A file of texts with one label, several or none yet, perhaps among a classifier's answers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import documents, streams
from fastfs.text.answer_columns import (
    CONFIRMED,
    GUESSES,
    added_column,
    added_columns,
    check_own_labels,
)
from fastfs.text.label_cells import (
    LIST_OF_MARKS,
    are_pairs_of_marks,
    as_mark,
    distinct_labels,
    split_labels,
)
from fastfs.text.labels import Classes, check_one_label, label_key, unify_labels
from fastfs.text.tables.columns import USUAL, Columns, Row, listed
from fastfs.text.tables.reading import PARQUET_SUFFIXES
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.spreadsheet import without_apostrophes
from fastfs.text.tables.workbook import as_shown

# The reasons for review that say that the classifier did not write the answer beside them.
FITS_NO_CLASS, UNDER_THRESHOLD, CORRECTED = "fits no class", "under the threshold", "corrected"

_EMPTY = (None, "")
_SEVERAL = ", or give `multi_label=True` for columns of 0 and 1"


class Entry(NamedTuple):
    """A row. Among a classifier's answers, its labels are a "guess" until a person checks them."""

    number: int  # in the file, from 1
    text: str
    labels: list[str] | None  # None if it has not been labelled
    origin: Literal["given", "guess", "correction", "confirmation"] = "given"


@dataclass(frozen=True)
class Labelled:
    name: str
    entries: list[Entry]
    several: bool  # whether a text may have any number of labels
    names: dict[str, str] = field(default_factory=dict)  # from a labels.json beside the file


@dataclass(frozen=True)
class LabelColumns(Columns):
    """Only a `labelled` grid needs labels.

    Also finds a classifier's "answer", its "guess", the "reason" for review and the mark that it is
    "confirmed". Where no column is taken for the label, one with a "usual" name for it, such as
    "topic", may or may not hold it.
    """

    def locate(
        self, header: Sequence[str], where: str, *, extras: bool = False, advice: str = ""
    ) -> dict[str, int]:
        answer, guess = added_column(header, "label"), added_column(header, "best_guess")
        answered = answer is not None and guess is not None
        own = Columns(self.text, self.label or ("label" if answered else None))
        found = own.candidates(header, "label")
        needed = self.labelled and (bool(found) or not extras)
        advice += _SEVERAL if own.candidates(header, "text") else ""
        columns = Columns(own.text, own.label, needed or len(found) == 1)
        places = columns.locate(header, where, extras=extras, advice=advice)
        if answer is not None and guess is not None:
            places |= {"answer": answer, "guess": guess}
            if places.get("label") == answer:
                del places["label"]
            for role, name in (("reason", "review_reason"), ("confirmed", CONFIRMED)):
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
    """How a file holds its labels.

    several: a cell may hold several, between `separator`s; or there is a 0/1 column for each.
    marked: the names of those columns. By default they are all that hold nothing else.
    classes: labels that are known, and so are never split.
    declined: the label that the classifier writes for a text that it declines.
    """

    text_column: str | None = None
    label_column: str | None = None
    several: bool = False
    separator: str | None = None
    marked: Sequence[str] = ()
    classes: Collection[str] = ()
    declined: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", Classes(self.classes))

    def read(self, source: PathLike, encoding: str, *, needs_labels: bool = True) -> Labelled:
        """Without `needs_labels`, a file with no label column is one of unlabelled texts."""
        name, (paths, encoding) = streams.display_name(source), documents.files_of(source, encoding)
        tabular = needs_labels or streams.format_suffix(source) != ".txt"
        labelled = needs_labels and not self.several
        columns = LabelColumns(self.text_column, self.label_column, labelled, tabular)
        rows = documents.rows_of(paths, columns, encoding, all_columns=self.several)
        rest = (each for each in rows if each[1].cells)
        ahead = list(islice(rest, 1))
        first = ahead[0] if ahead else None
        if first and (self.several or "answer" in first[1].places):
            ahead += rest  # it takes whole columns to tell which of them hold labels
        if first and "label" in first[1].places and not self.label_column:
            check_own_labels(name, first[1].header, first[1].places["label"])
        own, exact = self._own(name, [row for _, row in ahead]), _is_exact(source)
        entries, blank, has_labels, has_lists = [], [], False, False
        for where, row in chain(ahead, rest):
            with documents.blamed_on(where, row):
                entries.append(entry := self._entry(row, own, exact))
                if entry.labels is not None and entry.origin == "given":
                    documents.check_accepted(row)
            has_labels |= "label" in row.places or "answer" in row.places
            has_lists |= any(isinstance(row.get(role), list) for role in (own.role, "answer"))
            if not entry.text:
                blank.append(f"{where} {row.number}")
        documents.check_texts(name, len(entries), blank, "left out")
        entries = [each for each in entries if each.text]
        if first and (needs_labels or self.label_column) and not (has_labels or own.marked):
            advice = ", or give each label a column of 0 and 1" if self.several else _SEVERAL
            wanted = Columns(self.text_column, self.label_column)
            wanted.locate(first[1].header, f"{first[0]} {first[1].number}", advice=advice)
        if first:
            self._check_no_unread_labels(name, [row for _, row in ahead], own)
        given = [e.labels for e in entries if e.labels is not None and e.origin == "given"]
        if not own.marked and are_pairs_of_marks(given):
            raise InputError(f"{name}: {LIST_OF_MARKS}")
        entries = _with_one_spelling(entries, self.classes)
        classes = documents.sort_classes(label for each in entries for label in each.labels or ())
        pairs = zip(classes, documents.class_names(paths[0], classes), strict=True)
        names = {label: words for label, words in pairs if words != label}
        return Labelled(name, entries, self.several or has_lists, names)

    def entries(self, sheet: Sheet) -> list[Entry]:
        """Of `sheet.used`, which was read with `LabelColumns`."""
        found, own = [], self._own("", sheet.used, only_classes=True)
        for row in sheet.used:
            try:
                found.append(self._entry(row, own, not sheet.is_grid))
            except InputError:  # only the text is needed, so the other cells may hold anything
                found.append(Entry(row.number, "", None))
        return found

    def _own(self, name: str, rows: list[Row], *, only_classes: bool = False) -> _Own:
        usual = [row.get("usual") for row in rows]
        role = "usual" if not self.label_column and self._are_classes(usual) else "label"
        only_classes |= any("answer" in row.places for row in rows)
        return _Own(role, self._marked_columns(name, rows, only_classes) if self.several else ())

    def _are_classes(self, cells: Iterable[Any]) -> bool:
        """Whether most of those that are filled hold a label that is known."""
        votes = 0
        for cell in cells:
            try:
                if labels := self._labels(cell, False):
                    votes += 1 if any(label in self.classes for label in labels) else -1
            except InputError:
                votes -= 1
        return votes > 0

    def _check_no_unread_labels(self, name: str, rows: list[Row], own: _Own) -> None:
        """Refuse a table of answers with a further column of classes, which may be a person's."""
        header, places = rows[0].header, rows[0].places
        if "answer" in places and own.role not in places and not (own.marked or self.label_column):
            ours = {places["text"], *added_columns(header)}
            for column in (each for place, each in enumerate(header) if place not in ours):
                if self._are_classes(_cell(row, column) for row in rows):
                    raise InputError(
                        f"{name}: the column {column!r} holds classes. If they are your own "
                        f"labels, give `label_column={column!r}`; to read the answers alone, give "
                        f"`label_column={header[places['answer']]!r}`"
                    )

    def _entry(self, row: Row, own: _Own, exact: bool) -> Entry:
        text = documents.text_of(row)[1]
        text = text if exact else without_apostrophes(text)
        given, place = None, row.places.get(own.role)
        if not (self.marked or place is None or row.header[place] in own.marked):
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
        """Any label that a person gives a declined text is one, even the best guess."""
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
        if self.several:
            return split_labels(cell, self.separator, self.classes)
        if cell not in self.classes:
            check_one_label(cell)
        return [cell]

    def _marked_columns(self, name: str, rows: list[Row], only_classes: bool) -> list[str]:
        """The 0/1 columns. Beside cells of labels, they count only if named after known classes."""
        headers = {tuple(row.header): row.places for row in rows}
        names = list(dict.fromkeys(each for header in headers for each in header if each.strip()))
        if self.marked:
            return [_named(names, each, name) for each in self.marked] if rows else []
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
        has_details = any(_cell(row, each) not in _EMPTY for each in unread for row in rows)
        if {*marked} - {*named} and (has_details or self.classes):
            raise InputError(
                f"{name}: the columns {listed(marked)} hold 0 and 1, but some may be other details "
                f"than labels; name the labels, as in `label_columns={','.join(marked)}`"
            )
        return marked

    def _marks(self, row: Row, marked: Sequence[str]) -> list[str] | None:
        cells = dict(zip(row.header, row.cells, strict=False))
        marks = {column: as_mark(cells.get(column), column) for column in marked}
        if all(mark is None for mark in marks.values()):
            return None
        return distinct_labels([column for column, mark in marks.items() if mark])


def read_stored_texts(source: PathLike, text_column: str | None, encoding: str) -> list[str]:
    """A file's texts as `LabelReader` gives them, and so as a classifier stores them."""
    texts = filter(None, documents.read_texts(source, text_column, encoding))
    return list(texts if _is_exact(source) else map(without_apostrophes, texts))


def _is_confirmed(cell: Any) -> bool:
    try:
        return bool(as_mark(cell, CONFIRMED))
    except InputError:
        raise InputError(
            f"{CONFIRMED!r} must be x, yes, no or empty, not {str(cell)[:40]!r}"
        ) from None


def _is_exact(source: PathLike) -> bool:
    """Whether the form has no need of the apostrophes that keep text from being a formula."""
    return streams.format_suffix(source) in (*streams.JSON_SUFFIXES, *PARQUET_SUFFIXES)


def _named(names: list[str], asked: str, file: str) -> str:
    if not (found := Columns(asked).candidates(names, "text")):
        raise InputError(f"{file}: no column is named {asked!r}; there are {listed(names)}")
    return names[found[0]]


def _cell(row: Row, column: str) -> Any:
    place = row.header.index(column) if column in row.header else len(row.cells)
    return row.cells[place] if place < len(row.cells) else None


def _holds_marks(rows: list[Row], column: str) -> bool:
    """Whether most of its filled cells are marks, so that a slip in one is reported."""
    votes = 0
    for row in rows:
        try:
            votes += as_mark(_cell(row, column), column) is not None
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
