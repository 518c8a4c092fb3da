"""An xlsx workbook's cells, as the text that a spreadsheet shows."""

import datetime
import re
from collections.abc import Iterable, Iterator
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
            rows = _cells(sheet, name)
            if any(cell.data_type == "f" for _, cells in rows for cell in cells):
                results = dict(_cells(computed[sheet.title], name))
                rows = [(i, _with_results(cells, results.get(i, ()))) for i, cells in rows]
            width = max((len(cells) for _, cells in rows), default=0)
            shown = [(i, [*map(_shown, cells), *[""] * (width - len(cells))]) for i, cells in rows]
            yield sheet.title, [row for row in shown if filled(row[1])]


def _cells(sheet: Any, name: str) -> list[Row]:
    sheet.reset_dimensions()  # some writers record a wrong size, which would hide rows
    rows: list[Row] = []
    for number, cells in enumerate(sheet.iter_rows(), 1):
        check_rows(name, number)
        if cells:
            rows.append((number, cells))
    return rows


def _with_results(cells: Iterable[Any], results: Iterable[Any]) -> list[Any]:
    """Formulas replaced by their stored results, where the file has them."""
    return [
        result if result.value is not None or result.data_type == "str" else cell
        for cell, result in zip(cells, results, strict=True)
    ]


def _shown(cell: Any) -> str:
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
    digits = re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or "")
    if isinstance(value, int | float) and value == int(value) and not (digits and digits[2]):
        return str(int(value)).zfill(len(digits[1]) if digits else 0)  # 7 shown as 007
    if isinstance(value, int | float) and digits and digits[2]:
        fixed = f"{value:.{len(digits[2])}f}"  # 1.1 shown as 1.10
        return fixed if float(fixed) == value else str(value)
    return str(value)
