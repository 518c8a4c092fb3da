"""A table as an xlsx workbook, in which text stays text."""

import datetime
import math
import re
import warnings
from collections.abc import Sequence
from copy import copy
from decimal import Decimal
from typing import IO, Any

from openpyxl import Workbook, load_workbook
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import TableColumn

from fastfs.errors import InputError
from fastfs.text.tables.cell_values import as_text, as_value
from fastfs.text.tables.columns import Typed
from fastfs.text.tables.formula_results import Results, read_results, save_with_results
from fastfs.text.tables.reading import open_workbook
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.workbook import Unusable

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARS, _MAX_DIGITS = 2**20, 2**14, 2**15 - 1, 15  # Excel's
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_WIDEST = 70  # a column, in characters
_LINE, _TALLEST = 15, 409  # a row, in points
_CHOICES = "fastfs classes"  # a hidden sheet


def write_workbook(file: IO[bytes], sheet: Sheet) -> None:
    """Write a table. A whole workbook is copied, with its formats and its other sheets."""
    top = len(sheet.layout.title) + 1  # the header's row
    if top + len(sheet.rows) > _MAX_ROWS or len(sheet.header) > _MAX_COLUMNS:
        raise InputError("the table is too large for a workbook; choose .csv or .parquet")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        page, columns, results = (_copy if sheet.whole and sheet.layout.sheet else _new)(sheet, top)
        for name, choices in sheet.choices.items():
            _offer(page, columns[name], range(top + 1, top + len(sheet.rows) + 1), choices)
        save_with_results(file, page.parent, results)


def _new(sheet: Sheet, top: int) -> tuple[Any, dict[str, int], Results]:
    """Make a workbook. Gives its page, each added column's number, and no formulas' results."""
    page, body = Workbook().active, sheet.body()
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, cells in enumerate([*sheet.layout.title, sheet.header, *body], 1):
        height = _LINE
        for column, value in enumerate(cells, 1):
            if value is not None and value != "":
                _put(cell := page.cell(number, column), value)
                if number > top and isinstance(value, str) and (lines := _lines(value)) > 1:
                    cell.alignment, height = wrapped, max(height, _LINE * lines)
        if height > _LINE:  # not every program fits a row to its text
            page.row_dimensions[number].height = min(height, _TALLEST)
    for column, name in enumerate(sheet.header, 1):
        page.cell(top, column).font = Font(bold=True)
        _widen(
            page, column, [name, *sheet.choices.get(name, ()), *(c[column - 1] for c in body[:200])]
        )
    page.freeze_panes = f"A{top + 1}"
    page.auto_filter.ref = f"A{top}:{get_column_letter(len(sheet.header))}{top + len(body)}"
    return page, {name: sheet.header.index(name) + 1 for name in sheet.added}, {}


def _lines(text: str) -> int:
    """Estimate how many lines a text takes in the widest column."""
    return sum(len(line) // _WIDEST + 1 for line in text.splitlines())


def _copy(sheet: Sheet, top: int) -> tuple[Any, dict[str, int], Results]:
    with open_workbook(sheet.source or "") as stream:
        book = load_workbook(stream, rich_text=True)
        results = read_results(stream, book)
    page, own = book[sheet.layout.sheet], sheet.own_header
    if results and any(name in own for name in sheet.added):
        # Any formula may depend on a column that is replaced, but texts and labels are read again.
        read = ((row.number, place + 1) for row in sheet.used for place in row.places.values())
        known, places = results[page.title], (page.cell(*each).coordinate for each in read)
        results = {page.title: {place: known[place] for place in places if place in known}}
    for each in book.worksheets:
        for cell in each._cells.values():
            if cell.data_type == "n" and cell.value is not None:
                _keep_digits(cell)

    merged = (each.max_col for each in page.merged_cells.ranges if each.max_row >= top)
    width = max([len(own), *merged])
    new = [name for name in sheet.added if name not in own]
    columns = {name: own.index(name) + 1 for name in sheet.added if name in own}
    columns |= {name: column for column, name in enumerate(new, width + 1)}
    for name in new:
        _put(cell := page.cell(top, columns[name]), name)
        cell._style = copy(page.cell(top, len(own))._style)
        _widen(page, columns[name], [name, *sheet.added[name][:200]])
    for name, values in sheet.added.items():
        for row, value in zip(sheet.used, values, strict=True):
            _put(page.cell(row.number, columns[name]), value)
    _extend_ranges(page, top, width, new)
    return page, columns, results


def _extend_ranges(page: Any, top: int, width: int, names: list[str]) -> None:
    """Extend filters and tables over the new columns, which sorting would leave behind."""

    def extended(part: Any) -> bool:
        if not (part is not None and part.ref and re.fullmatch(r"(\$?[A-Z]+\$?\d+:?)+", part.ref)):
            return False
        span = CellRange(part.ref)
        if (span.min_row, span.max_col) != (top, width):
            return False
        span.expand(right=len(names))
        part.ref = span.coord
        return True

    extended(page.auto_filter)
    for table in page.tables.values():
        if extended(table):
            extended(table.autoFilter)
            first = max(column.id for column in table.tableColumns) + 1
            table.tableColumns += [TableColumn(id=i, name=n) for i, n in enumerate(names, first)]


def _put(cell: Any, given: Any) -> None:
    if isinstance(given, Typed) and not isinstance(given, Unusable):
        cell.value, cell.number_format = given.value, given.number_format
        if cell.data_type == "n":
            _keep_digits(cell)
    elif _has_type(value := as_value(given)):
        cell.value = value
        if type(value) is int and abs(value) >= 10**11:
            cell.number_format = "0"  # or it is shown as 1.2E+11
        elif type(value) is bool:
            cell.number_format = '"TRUE";"TRUE";"FALSE"'  # or LibreOffice may show 1
        elif type(value) is float:
            _keep_digits(cell)
    else:
        text = as_text(given)
        # Excel counts an emoji as two. Half of one is refused here, and not inside the writer.
        if (length := len(text.encode("utf-16-le")) // 2) > _MAX_CHARS:
            raise InputError(
                f"the cell {cell.coordinate} has {length:,} characters as Excel counts them, and "
                f"its limit is {_MAX_CHARS:,}; choose .csv"
            )
        cell.value = None
        if text:
            # Setting `value` would cut a text that only its escapes make too long.
            cell._value = _TO_ESCAPE.sub(lambda sign: f"_x{ord(sign[0]):04X}_", text)
            cell.data_type, cell.number_format = "s", "@"  # no formula, even once it is edited


def _has_type(value: Any) -> bool:
    """Whether a spreadsheet holds the value exactly, other than as text."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _MAX_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, datetime.date) and value.year < 1900:
        return False
    if isinstance(value, datetime.datetime | datetime.time):
        return value.microsecond % 1000 == 0 and not value.tzinfo
    return value is None or isinstance(value, datetime.date)


def _keep_digits(cell: Any) -> None:
    """Store a long number as a string of its digits, since openpyxl rounds numbers to 16."""
    if float(f"{cell.value:.16g}") != cell.value or abs(cell.value) >= 10**16:
        cell.value, cell.data_type = repr(cell.value), "n"


def _widen(page: Any, column: int, values: Sequence[Any]) -> None:
    # A width may be set for a run of columns, and Excel refuses runs that overlap.
    if not any(
        (each.min or 0) <= column <= (each.max or 0) for each in page.column_dimensions.values()
    ):
        longest = max(len(as_text(value)) for value in values)
        page.column_dimensions[get_column_letter(column)].width = min(max(longest + 4, 12), _WIDEST)


def _offer(page: Any, column: int, rows: range, choices: Sequence[str]) -> None:
    """Put a drop-down list in the column, which takes any other text too."""
    if not rows:
        return
    book, letter = page.parent, get_column_letter(column)
    if _CHOICES in book.sheetnames and book[_CHOICES] is not page:
        del book[_CHOICES]
    hidden = book.create_sheet(_CHOICES)
    hidden.sheet_state = "hidden"
    for number, choice in enumerate(choices, 1):
        _put(hidden.cell(number, 1), choice)
    rules = page.data_validations
    rules.dataValidation = [r for r in rules.dataValidation if _CHOICES not in (r.formula1 or "")]
    if not any(f"{letter}{rows[0]}" in rule.sqref for rule in rules.dataValidation):
        source = f"'{hidden.title}'!$A$1:$A${len(choices)}"
        span = f"{letter}{rows[0]}:{letter}{rows[-1]}"
        rules.append(DataValidation("list", formula1=source, allow_blank=True, sqref=span))
    for number in rows:
        if (cell := page.cell(number, column)).value is None:
            cell.number_format = "@"  # 007 stays as it is typed
