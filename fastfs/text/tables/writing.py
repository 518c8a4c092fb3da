"""The one writer of tables, in the form that a file's suffix names."""

import codecs
import os
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from fastfs.errors import InputError
from fastfs.storage import PathLike, atomic_write, check_folder
from fastfs.text import streams
from fastfs.text.tables.cell_values import as_json, as_text, as_value
from fastfs.text.tables.reading import PARQUET_SUFFIXES, open_binary
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.spreadsheet import delimited_line

_WITH_LISTS = (*streams.JSON_SUFFIXES, *PARQUET_SUFFIXES)


def check_table_path(path: PathLike) -> None:
    """Raise now, before long work, if `write_table` could not write there."""
    if Path(path).suffix.lower() not in (".csv", ".tsv", ".xlsx", *_WITH_LISTS):
        raise InputError(f"{path} must end in .xlsx, .csv, .tsv, .jsonl, .json or .parquet")
    check_folder(Path(path).parent)


def holds_lists(path: PathLike) -> bool:
    """Whether a form has lists, and exact text, which needs no guard against being a formula."""
    return streams.format_suffix(path) in _WITH_LISTS


def write_table(path: PathLike, sheet: Sheet) -> None:
    """Write atomically. A table that stays in its form keeps its layout and its types."""
    check_table_path(path)
    suffix = Path(path).suffix.lower()
    try:
        with atomic_write(path, "wb") as file:
            if suffix == ".xlsx":
                from fastfs.text.tables.workbook_writing import write_workbook  # loads openpyxl

                write_workbook(file, sheet)
            elif suffix in PARQUET_SUFFIXES:
                _write_parquet(file, sheet)
            elif suffix == ".json":
                file.write(b"[\n" + b",\n".join(_json_rows(sheet)) + b"\n]\n")
            elif suffix in streams.JSON_SUFFIXES:
                file.writelines(row + b"\n" for row in _json_rows(sheet))
            else:
                _write_delimited(file, sheet, suffix)
    except UnicodeEncodeError as error:
        sign = error.object[error.start]
        advice = "" if error.encoding.startswith("utf") else f" in {sheet.encoding}; choose .xlsx"
        raise InputError(f"{path} cannot hold the character {sign!a}{advice}") from error


def _write_delimited(file: IO[bytes], sheet: Sheet, suffix: str) -> None:
    separator = "\t" if suffix == ".tsv" else ";" if sheet.layout.separator == ";" else ","
    rows = chain(sheet.layout.title, [sheet.header], sheet.body())
    text = "".join(delimited_line(map(as_text, row), separator) + "\n" for row in rows)
    encoding = codecs.lookup(sheet.encoding if sheet.layout.separator else "utf-8").name
    # Excel takes a file for UTF-8 only by its byte-order mark.
    if encoding == "utf-8" and (_has_mark(sheet) if sheet.layout.separator else not text.isascii()):
        encoding = "utf-8-sig"
    file.write(text.encode(encoding))


def _has_mark(sheet: Sheet) -> bool:
    if sheet.source is None or sheet.source == streams.STDIN or not os.path.isfile(sheet.source):
        return False
    with streams.open_bytes(sheet.source) as stream:
        return stream.read(3) == codecs.BOM_UTF8


def _json_rows(sheet: Sheet) -> Iterator[bytes]:
    """Encode each row that is not empty. One that came from JSON keeps its own keys."""
    names, is_grid = _distinct(sheet.header), sheet.layout.is_grid
    for row, cells in zip(sheet.rows, sheet.body(), strict=True):
        if row.cells:
            found = dict(zip(names, cells, strict=True))
            if not is_grid and (own := [*row.header, *sheet.added]) != names:
                found = {name: found[name] for name in own if name in found}
            yield as_json(found)


def _write_parquet(file: IO[bytes], sheet: Sheet) -> None:
    import pyarrow.parquet

    if sheet.source and streams.format_suffix(sheet.source) in PARQUET_SUFFIXES:
        with open_binary(sheet.source, "Parquet") as stream:
            table = pyarrow.parquet.read_table(stream)
        if not sheet.whole:
            table = table.take([row.number - 1 for row in sheet.rows])
        for name, values in sheet.added.items():
            if name in table.column_names:
                table = table.set_column(table.column_names.index(name), name, _array(values))
            else:
                table = table.append_column(name, _array(values))
    else:
        body = [cells for row, cells in zip(sheet.rows, sheet.body(), strict=True) if row.cells]
        columns = [[cells[place] for cells in body] for place in range(len(sheet.header))]
        table = pyarrow.table([*map(_array, columns)], names=_distinct(sheet.header))
    pyarrow.parquet.write_table(table, file)


def _array(cells: Any) -> Any:
    """Make an Arrow array of the cells' one type, or of text if they mix types."""
    import pyarrow

    values = [as_value(cell) for cell in cells]
    if any(
        isinstance(cell, str) and cell is not value
        for cell, value in zip(cells, values, strict=True)
    ):
        values = [None if value == "" else value for value in values]  # gaps among numbers or dates
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1 or kinds == {int, float}:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError):
            pass
    return pyarrow.array([None if cell is None else as_text(cell) for cell in cells], "string")


def _distinct(header: list[str]) -> list[str]:
    """Make a grid's column names distinct: each repeat gets its column's number."""
    seen, names = Counter[str](), []
    for number, name in enumerate(header, 1):
        names.append(f"{name} ({number})".lstrip() if seen[name] else str(name))
        seen[name] += 1
    return names
