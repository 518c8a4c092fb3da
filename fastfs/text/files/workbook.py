"""An xlsx workbook's cells, as text."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from fastfs.text.files.columns import USUAL, Columns, Layout, Row, Typed, log
from fastfs.text.files.grid import GridRow, data_row, find_header, split_header, top_rows
from fastfs.text.files.streams import check_rows

# By row and column, from 1. Only cells with a value are kept, since a style may reach any cell.
_Sheet = dict[int, dict[int, Any]]


class Unusable(Typed):
    """Why a spreadsheet cell has no value; an error only if its column is needed."""


def read_workbook(stream: IO[bytes], columns: Columns, name: str) -> tuple[Iterator[Row], Layout]:
    """The rows of the first visible sheet with the surest header."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        sheets = {title: sheet for title, sheet in _sheets(stream, name) if sheet}

    def sureness(title: str) -> int:
        top = top_rows(_grid(sheets[title]))
        place = find_header(top, columns)
        return 0 if place is None else 1 + USUAL.is_header(top[place].cells)

    if not sheets:
        return iter(()), Layout()
    title, where = max(sheets, key=sureness), f"{name}, row"
    if others := [other for other in sheets if other != title]:
        log.warning("%s: read the sheet %r, and not %s", name, title, ", ".join(map(repr, others)))
    heading, rows = split_header(_grid(sheets[title]), columns, where)
    return (data_row(row, heading, where) for row in rows), Layout(heading.title, sheet=title)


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
