"""A cell that was read from one form of file, as another form can hold it."""

import datetime
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from fastfs.text.tables import workbook
from fastfs.text.tables.columns import Typed
from fastfs.text.tables.json_rows import Digits

_PADDED = re.compile("00+")  # the number format that shows 7 as 007


def as_text(cell: Any) -> str:
    if type(cell) is str:
        return cell
    if isinstance(cell, Typed):
        if isinstance(cell.value, int) and _PADDED.fullmatch(cell.number_format):
            return f"{cell.value:0{len(cell.number_format) + (cell.value < 0)}d}"
        return as_text(cell.value)
    if isinstance(cell, Digits):
        return cell.typed
    if isinstance(cell, list | dict | bytes):
        return as_json(cell).decode()
    if cell is None or cell != cell:  # NaN is a data frame's empty cell
        return ""
    return str(cell) if isinstance(cell, str | float) else workbook.as_text(cell)


def as_value(cell: Any) -> Any:
    """Give a cell's plain value. A number that would lose digits or leading zeros stays text."""
    if isinstance(cell, Typed):
        return as_text(cell) if _PADDED.fullmatch(cell.number_format) else cell.value
    if isinstance(cell, Digits):
        with suppress(ArithmeticError):  # an exponent beyond any number's
            if Decimal(repr(float(cell))) == Decimal(cell):
                return float(cell)
        return cell.typed
    if isinstance(cell, list):
        return [as_value(each) for each in cell]
    if isinstance(cell, dict):
        return {key: as_value(each) for key, each in cell.items()}
    return cell


def as_json(value: Any) -> bytes:
    return _ENCODER.encode(value)


def _for_json(cell: Any) -> Any:
    if isinstance(cell, Digits):
        return msgspec.Raw(cell.typed)
    is_plain = isinstance(cell, Typed) and not isinstance(cell.value, datetime.date)
    return as_value(cell) if is_plain else str(cell)


_ENCODER = msgspec.json.Encoder(enc_hook=_for_json, decimal_format="number")
