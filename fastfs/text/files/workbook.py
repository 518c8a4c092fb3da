"""An xlsx workbook's cells, as text."""

import datetime
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from fastfs.text.files.columns import Row, filled
from fastfs.text.files.streams import check_rows


class Unusable(str):
    """Why a spreadsheet cell has no value; an error only if its column is needed."""


def read_sheets(stream: IO[bytes], name: str) -> Iterator[tuple[str, list[Row]]]:
    """Each visible sheet's rows with content, all as wide as the widest."""
    from openpyxl import load_workbook

    with (
        closing(load_workbook(stream, read_only=True)) as typed,
        closing(load_workbook(stream, read_only=True, data_only=True)) as computed,
    ):
        for sheet in typed.worksheets:
            if sheet.sheet_state != "visible":
                continue
            rows = dict(_cells(sheet, name))
            if any(cell.data_type == "f" for cells in rows.values() for cell in cells):
                for i, results in _cells(computed[sheet.title], name):
                    rows[i] = list(map(_stored_result, rows[i], results))
            width = max(map(len, rows.values()), default=0)
            shown = [(i, [*map(_text, row), *[""] * (width - len(row))]) for i, row in rows.items()]
            yield sheet.title, [row for row in shown if filled(row[1])]


def _cells(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers record a wrong size, which would hide rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        check_rows(name, number)
        if cells:
            yield number, cells


def _stored_result(cell: Any, result: Any) -> Any:
    return result if result.value is not None or result.data_type == "str" else cell


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "f":
        return Unusable("is a formula with no stored result; open and save it in a spreadsheet")
    if cell.data_type == "e":
        return Unusable(f"is the spreadsheet error {value}")
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
