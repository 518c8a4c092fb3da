"""A file of texts with one label, several or none yet, perhaps among a classifier's answers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.files import documents, streams
from fastfs.text.files.columns import Columns, Row, added_column, listed, log
from fastfs.text.files.label_cells import as_mark, distinct_labels, split_labels
from fastfs.text.files.sheet import Sheet
from fastfs.text.files.spreadsheet import without_apostrophes
from fastfs.text.files.tables import PARQUET_SUFFIXES
from fastfs.text.labels import label_key, unify_labels

_EMPTY = (None, "")
_SEVERAL = ", or give `multi_label=True` for columns of 0 and 1"


class Entry(NamedTuple):
    """A row. Among a classifier's answers, its labels are a "guess" unless they were corrected."""

    number: int  # in the file, from 1
    text: str
    labels: list[str] | None  # None if it has not been labelled
    origin: Literal["given", "guess", "correction"] = "given"


@dataclass(frozen=True)
class Labelled:
    name: str
    entries: list[Entry]
    several: bool  # whether a text may have any number of labels
    names: dict[str, str] = field(default_factory=dict)  # from a labels.json beside the file


@dataclass(frozen=True)
class LabelColumns(Columns):
    """Also finds a classifier's "answer" and "guess". Only a `labelled` grid needs labels."""

    def locate(
        self, header: Sequence[str], where: str, *, extras: bool = False, advice: str = ""
    ) -> dict[str, int]:
        answer, guess = added_column(header, "label"), added_column(header, "best_guess")
        answered = answer is not None and guess is not None
        # Beside answers, a column such as "topic" need not hold the classifier's classes.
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
        return places


@dataclass(frozen=True)
class LabelReader:
    """How a file holds its labels.

    several: a cell may hold several, between `separator`s; or there is a 0/1 column for each.
    marked: the names of those columns. By default they are all that hold nothing else.
    classes: labels that are known, and so are never split.
    """

    text_column: str | None = None
    label_column: str | None = None
    several: bool = False
    separator: str | None = None
    marked: Sequence[str] = ()
    classes: Collection[str] = ()

    def read(self, source: PathLike, encoding: str, *, needs_labels: bool = True) -> Labelled:
        """Without `needs_labels`, a file with no label column is one of unlabelled texts."""
        name, (paths, encoding) = streams.display_name(source), documents.files_of(source, encoding)
        tabular = needs_labels or streams.format_suffix(source) != ".txt"
        labelled = needs_labels and not self.several
        columns = LabelColumns(self.text_column, self.label_column, labelled, tabular)
        rows = documents.rows_of(paths, columns, encoding, all_columns=self.several)
        used: Iterable[tuple[str, Row]] = (each for each in rows if each[1].cells)
        marked: list[str] = []
        if self.several:
            used = list(used)
            marked = self._marked_columns(name, [row for _, row in used])
        exact = _is_exact(source)
        entries, blank, first, has_labels, has_lists, ignored = [], [], None, False, False, []
        for where, row in used:
            with documents.blamed_on(where, row):
                entries.append(entry := self._entry(row, marked, exact))
                if self.label_column and "label" in row.places and self._corrected(row, exact):
                    ignored.append(f"{where} {row.number}")
            first = first or (where, row)
            has_labels |= "label" in row.places or "answer" in row.places
            has_lists |= any(isinstance(row.get(role), list) for role in ("label", "answer"))
            if not entry.text:
                blank.append(f"{where} {row.number}")
        documents.check_texts(name, len(entries), blank)
        if first and (needs_labels or self.label_column) and not (has_labels or marked):
            advice = ", or give each label a column of 0 and 1" if self.several else _SEVERAL
            wanted = Columns(self.text_column, self.label_column)
            wanted.locate(first[1].header, f"{first[0]} {first[1].number}", advice=advice)
        if ignored:
            log.warning(
                f"{ignored[0]}: a corrected answer is not read, because `label_column=` names "
                f"another column (such rows: {len(ignored)})"
            )
        entries = _with_one_spelling(entries)
        classes = documents.sort_classes(label for each in entries for label in each.labels or ())
        pairs = zip(classes, documents.class_names(paths[0], classes), strict=True)
        names = {label: words for label, words in pairs if words != label}
        return Labelled(name, entries, self.several or has_lists, names)

    def entries(self, sheet: Sheet, declined: Any) -> list[Entry]:
        """Of `sheet.used`, which was read with `LabelColumns`. `declined` stands for no label."""
        found = []
        for row in sheet.used:
            try:
                entry = self._entry(row, (), not sheet.is_grid)
            except InputError:  # only the text is needed, so the other cells may hold anything
                entry = Entry(row.number, "", None)
            unanswered = entry.labels == [str(declined)] and str(declined) not in self.classes
            found.append(
                Entry(row.number, "", None) if declined is not None and unanswered else entry
            )
        return found

    def _entry(self, row: Row, marked: Sequence[str], exact: bool) -> Entry:
        text = documents.text_of(row)[1]
        text = text if exact else without_apostrophes(text)
        own = self._marks(row, marked) if marked else self._labels(row.get("label"), exact)
        if marked or "answer" not in row.places or (self.label_column and "label" in row.places):
            return Entry(row.number, text, own)
        answer = self._labels(row.get("answer"), exact)
        if self._corrected(row, exact):
            return Entry(row.number, text, answer, "correction")
        if own is None and answer is not None:
            return Entry(row.number, text, answer, "guess")
        return Entry(row.number, text, own)

    def _corrected(self, row: Row, exact: bool) -> bool:
        answer, guess = (self._labels(row.get(role), exact) for role in ("answer", "guess"))
        return answer is not None and {*map(label_key, answer)} != {*map(label_key, guess or ())}

    def _labels(self, value: Any, exact: bool) -> list[str] | None:
        if isinstance(value, list):
            return distinct_labels(value)
        cell = documents.as_label(value)
        cell = cell if exact else without_apostrophes(cell)
        if not cell:
            return None
        return split_labels(cell, self.separator, self.classes) if self.several else [cell]

    def _marked_columns(self, name: str, rows: list[Row]) -> list[str]:
        """The 0/1 columns, where the labels are not in one."""
        headers = {tuple(row.header): row.places for row in rows}
        names = list(dict.fromkeys(each for header in headers for each in header if each.strip()))
        if self.marked:
            return [_named(names, each, name) for each in self.marked] if rows else []
        if self.label_column or any("answer" in places for places in headers.values()):
            return []
        texts = {header[places["text"]] for header, places in headers.items()}
        others = [each for each in names if each not in texts]
        marked = [each for each in others if _holds_marks(rows, each)]
        single = {row.header[row.places["label"]] for row in rows if row.get("label") not in _EMPTY}
        if len(marked) < 2 or single - set(marked):
            return []
        if skipped := [each for each in others if each not in marked]:
            log.warning(
                f"{name}: took the columns {listed(marked)} for labels, and not {listed(skipped)}, "
                "which are empty or hold other values; `label_columns=` names others"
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


def _is_exact(source: PathLike) -> bool:
    """Whether the form has no need of the apostrophes that keep text from being a formula."""
    return streams.format_suffix(source) in (*streams.JSON_SUFFIXES, *PARQUET_SUFFIXES)


def _named(names: list[str], asked: str, file: str) -> str:
    if not (found := Columns(asked).candidates(names, "text")):
        raise InputError(f"{file}: no column is named {asked!r}; there are {listed(names)}")
    return names[found[0]]


def _holds_marks(rows: list[Row], column: str) -> bool:
    """Whether most of its filled cells are marks, so that a slip in one is reported."""
    votes = 0
    for row in rows:
        for name, cell in zip(row.header, row.cells, strict=False):
            try:
                votes += name == column and as_mark(cell, column) is not None
            except InputError:
                votes -= 1
    return votes > 0


def _with_one_spelling(entries: list[Entry]) -> list[Entry]:
    given = list(dict.fromkeys(label for each in entries for label in each.labels or ()))
    spelled = dict(zip(given, unify_labels(given), strict=True))
    return [
        each._replace(labels=list(dict.fromkeys(map(spelled.__getitem__, each.labels))))
        if each.labels
        else each
        for each in entries
    ]
