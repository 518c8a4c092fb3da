"""CSV output that a spreadsheet shows as text and never runs."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any

from fastfs.arguments import check_iterable
from fastfs.errors import InputTypeError
from fastfs.storage import PathLike, atomic_write

_SIGN = "[=+@\uff1d\uff0b\uff0d\uff20-]"  # with the full-width forms
_FORMULA = re.compile(rf"[\t\r]|[\s\0]*{_SIGN}")
# A spreadsheet that splits at semicolons or tabs honours quotes in the first column only.
# In later columns, a new cell can start inside the text.
_INNER_FORMULA = {
    separator: re.compile(rf'(?<=[{others}\r\n])(?=[ "]*{_SIGN})')
    for separator, others in {",": ";\t", ";": ",\t", "\t": "\t"}.items()
}
_APOSTROPHE = re.compile(rf"""^'(?=[\t\r]|[\s\0]*{_SIGN})|(?<=[,;\t\r\n])'(?=[ "]*{_SIGN})""")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
# Numbers and amounts as people type them, and the dash that stands for none.
_AMOUNT = re.compile(r"-|[+-]?[$€£]?[.,]?\d[\d.,]*([eE][+-]?\d+)?( ?[%$€£])?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(
    file: IO[str] | PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Write to an open text file, or atomically to a path. None is an empty cell.

    Text that would start a formula gets an apostrophe in front; numbers are left alone.
    """
    check_iterable("header", header)
    check_iterable("rows", rows)
    if isinstance(file, str | os.PathLike):
        with atomic_write(file) as opened:
            write_csv(opened, header, rows)
        return
    if isinstance(file, io.RawIOBase | io.BufferedIOBase) or not hasattr(file, "write"):
        raise InputTypeError(f"file must be a path or be open for text, not {type(file).__name__}")
    for row in chain([header], rows):
        check_iterable("each row", row)
        line = ",".join(_cell(value, column, ",", _NUMBER) for column, value in enumerate(row))
        file.write((line or '""') + "\n")


def delimited_line(row: Iterable[Any], separator: str) -> str:
    """Join a row of a user's table, whose amounts must stay as they were typed."""
    cells = (_cell(value, column, separator, _AMOUNT) for column, value in enumerate(row))
    return separator.join(cells)


def without_apostrophes(text: str) -> str:
    """The text as it was before it was kept from starting a formula."""
    return _APOSTROPHE.sub("", text) if "'" in text else text


def _cell(value: Any, column: int, separator: str, harmless: re.Pattern[str]) -> str:
    text = "" if value is None else str(value)
    if _FORMULA.match(text) and not harmless.fullmatch(text):
        text = "'" + text
    if not _NEEDS_QUOTES.search(text):  # then no new cell can start inside it either
        return text
    if column > 0:
        text = _INNER_FORMULA[separator].sub("'", text)
    return '"' + text.replace('"', '""') + '"'
