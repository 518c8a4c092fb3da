"""An xlsx workbook's cells, as text."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from fastfs.errors import InputError
from fastfs.text.streams import check_rows
from fastfs.text.tables.columns import USUAL, Columns, Layout, Row, Typed, listed, log, name_key
from fastfs.text.tables.grid import GridRow, Heading, data_row, find_header, split_header, top_rows

# By row and column, from 1. Only cells with a value are kept, since a style may reach any cell.
_Sheet = dict[int, dict[int, Any]]
# In a sheet's name, these say that it does not continue the table.
_NOTES = re.compile(r"\b(notes?|read ?me|remarks?|about|info|instructions?|summary)\b", re.I)
_PLAIN_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)")  # such as 000, 0.00 and 0%


class Unusable(Typed):
    """Why a spreadsheet cell has no value; an error only if its column is needed."""


def read_workbook(stream: IO[bytes], columns: Columns, name: str) -> tuple[Iterator[Row], Layout]:
    """The rows of the visible sheet that holds the table."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        sheets = {title: sheet for title, sheet in _sheets(stream, name) if sheet}
    if not sheets:
        return iter(()), Layout()
    title, where = _choose_sheet(sheets, columns, name), f"{name}, row"
    heading, rows = split_header(_grid(sheets[title]), columns, where)
    for later in [*sheets][[*sheets].index(title) + 1 :]:
        if not _NOTES.search(later) and _could_continue(sheets[later], sheets[title], heading):
            raise InputError(
                f"{name}: the sheet {later!r} could continue the table on {title!r}; put all the "
                "rows on one sheet, or hide the sheets that are not to be read"
            )
    if others := [other for other in sheets if other != title]:
        log.warning("%s: read the sheet %r, and not %s", name, title, listed(others))
    return _data_rows(rows, sheets[title], heading, where), Layout(heading.title, sheet=title)


def _choose_sheet(sheets: dict[str, _Sheet], columns: Columns, name: str) -> str:
    """The sheet with the surest header. A second sheet that could be the table is refused."""
    sureness, text, legends = {}, {}, set()
    for title, sheet in sheets.items():
        top = top_rows(_grid(sheet))
        place = find_header(top, columns)
        headers = (
            [row for row in top if USUAL.is_header(row.cells)] if place is None else [top[place]]
        )
        for row in headers[:1]:
            if (found := columns.candidates(row.cells, "text")) and row.number < max(sheet):
                sureness[title] = columns.names_text_exactly(row.cells), USUAL.is_header(row.cells)
                text[title] = name_key(row.cells[found[0]])
                if _is_legend(sheet, row, found[0]):
                    legends.add(title)
    if legends < {*text}:
        sureness = {title: each for title, each in sureness.items() if title not in legends}
    best = max(sureness, key=sureness.__getitem__, default=next(iter(sheets)))
    tables = [
        title
        for title, (exact, labelled) in sureness.items()
        if labelled or (exact, labelled) == sureness[best] or text[title] == text[best]
    ]
    if len(tables) > 1:
        raise InputError(
            f"{name}: the sheets {listed(tables)} could each be the table; put all the rows on one "
            "sheet, or hide the sheets that are not to be read"
        )
    return best


def _is_legend(sheet: _Sheet, header: GridRow, text: int) -> bool:
    """Whether a sheet only describes each label once, or has counts in its column `text`."""
    rows = [cells for number, cells in sheet.items() if number > header.number]
    if all(type(cells[text + 1]) is Typed for cells in rows if text + 1 in cells):
        return True
    places = USUAL.candidates(header.cells, "label")
    once = any(len({cells.get(place + 1) for cells in rows}) == len(rows) for place in places)
    return once and name_key(header.cells[text]) == "description"


def _could_continue(sheet: _Sheet, table: _Sheet, heading: Heading) -> bool:
    """Whether a sheet has no header, and half of its rows have the shape of a table's rows.

    Two kinds of row do not count: a legend's, which has one of the table's labels in place of a
    text, and a remark, which is a single cell where the table has wider rows.
    """
    rows = [cells for number, cells in table.items() if number > heading.header.number]
    if _has_other_labels([*sheet.values()], rows, heading):
        return False
    text, shapes = heading.places["text"] + 1, {*map(_shape, rows)}
    shapes = {shape for shape in shapes if len(shape) > 1} or shapes
    labels = {cell for cells in rows for column, cell in cells.items() if column != text}
    alike = sum(_shape(row) in shapes and row.get(text) not in labels for row in sheet.values())
    return 2 * alike >= len(sheet) and not USUAL.candidates([*sheet[min(sheet)].values()], "label")


def _has_other_labels(
    rows: list[dict[int, Any]], table: list[dict[int, Any]], heading: Heading
) -> bool:
    """Whether each of several rows has a new value in the column where the table's labels recur."""
    places = USUAL.candidates(heading.header.cells, "label")
    if (place := heading.places.get("label", places[0] if places else None)) is None:
        return False
    own = [cells[place + 1] for cells in table if place + 1 in cells]
    new = {cells[place + 1] for cells in rows if place + 1 in cells}.difference(own)
    return len({*own}) < len(own) and len(new) == len(rows) > 1


def _shape(cells: dict[int, Any]) -> frozenset[tuple[int, bool]]:
    """Give the columns that a row fills, each with whether it holds a number or a date."""
    return frozenset((column, isinstance(cell, Typed)) for column, cell in cells.items())


def _data_rows(
    rows: Iterator[GridRow], sheet: _Sheet, heading: Heading, where: str
) -> Iterator[Row]:
    """A label that is stored as a number, and shown as another row's text label, is that label."""
    places = [place for role, place in heading.places.items() if role not in ("text", "verdict")]
    below = (cells for number, cells in sheet.items() if number > heading.header.number)
    labels = (cells.get(place + 1) for cells in below for place in places)
    texts = {cell.strip() for cell in labels if type(cell) is str and re.search(r"\d", cell)}
    for row in rows:
        cells = list(row.cells)
        for place in places if texts and cells else ():
            if type(cell := cells[place]) is not Typed:
                continue
            if (shown := as_shown(cell)) in texts:
                cells[place] = Typed(shown, cell.value, cell.number_format)
            elif shown is None and cell not in texts:
                cells[place] = Unusable(
                    f"is stored as {cell} in the format {cell.number_format!r}, but others such as "
                    f"{min(texts)!r} as text; give the cell the format Text, and type it again"
                )
        yield data_row(row._replace(cells=cells), heading, where, row.cells)


def as_shown(cell: Any) -> str | None:
    """A number as its cell shows it. None for any other value, or for an intricate format."""
    if type(cell) is not Typed or not isinstance(cell.value, int | float):
        return None
    if cell.number_format.lower() in ("general", "@") or isinstance(cell.value, bool):
        return str(cell)
    if not (plain := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        return None
    grouped, whole, decimals, percent = plain.groups("")
    width = (cell.value < 0) + len(whole) + bool(decimals) + len(decimals)
    return (
        f"{cell.value:0{width + len(percent)}{',' * bool(grouped)}.{len(decimals)}{percent or 'f'}}"
    )


def _sheets(stream: IO[bytes], name: str) -> Iterator[tuple[str, _Sheet]]:
    from openpyxl import load_workbook

    with (
        closing(load_workbook(stream, read_only=True)) as typed,
        closing(load_workbook(stream, read_only=True, data_only=True)) as computed,
    ):
        for sheet in typed.worksheets:
            if sheet.sheet_state != "visible":
                continue
            texts, formulas = {}, False
            for cell in _cells(sheet, name):
                texts[cell.row, cell.column] = _text(cell)
                formulas |= cell.data_type == "f"
            if formulas:  # their stored results take their place
                results = _cells(computed[sheet.title], name)
                texts |= {(cell.row, cell.column): _text(cell) for cell in results}
            rows: _Sheet = {}
            for (row, column), text in texts.items():
                if text.strip():
                    rows.setdefault(row, {})[column] = text
            yield sheet.title, rows


def _cells(sheet: Any, name: str) -> Iterator[Any]:
    """The cells with a value. The type "str" marks a formula's result, which may be empty."""
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # some writers record a wrong size, which would hide rows
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_rows(name, number)
        for cell in row:
            if cell is not EMPTY_CELL and (cell.value is not None or cell.data_type == "str"):
                yield cell


def _grid(sheet: _Sheet) -> Iterator[GridRow]:
    """The rows down to the last with a value; those with one are all as wide as the widest."""
    width = max(map(max, sheet.values()))
    for number in range(1, max(sheet) + 1):
        cells = [""] * width if number in sheet else []
        for column, text in sheet.get(number, {}).items():
            cells[column - 1] = text
        yield GridRow(number, cells)


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "f":
        return Unusable("is a formula with no stored result; open and save it in a spreadsheet")
    if cell.data_type == "e":
        return Unusable(f"is the spreadsheet error {value}", value)
    if value is None or isinstance(value, str):
        return unescape(value or "")
    return Typed(as_text(value), value, cell.number_format)


def as_text(value: Any) -> str:
    """A number, date or truth value, much as a spreadsheet shows it without a format."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
