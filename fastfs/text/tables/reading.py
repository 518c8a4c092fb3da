"""The one reader of tables: any form of data file, as rows of cells under a header."""

import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import streams
from fastfs.text.tables.columns import USUAL, Columns, Layout, Row, log
from fastfs.text.tables.delimited import read_delimited
from fastfs.text.tables.json_rows import read_json_rows
from fastfs.text.tables.workbook import read_workbook

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".docx", ".pdf")
_JSON_START = re.compile(r'\{|\[\s*(?:[{["]|$)')
_SURELY_JSON = re.compile(r'\{\s*(?:"|$)|\[\s*(?:[{[]|"[^"]*"\s*[],]|$)')
_CELL_END = re.compile(r'"?(?:[,;](?! )|\t)"?|^"|"$')  # prose has a space after a comma
_SAMPLE_ROWS = 20
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_AMOUNT = re.compile(r"\W*\d[\d\W]*")


def read_table(
    path: PathLike, columns: Columns, encoding: str = "utf-8", *, all_columns: bool = True
) -> tuple[Iterator[Row], Layout]:
    """Open a file by its suffix. CSV, JSON Lines and plain text are read as the rows are taken.

    The empty rows under the header are given too, so that each row keeps its place. Without
    `all_columns`, a form that stores columns apart reads only those that have a role.
    """
    name, suffix = streams.display_name(path), streams.format_suffix(path)
    if suffix in PARQUET_SUFFIXES:
        return _parquet(path, columns, all_columns), Layout()
    if suffix in _UNSUPPORTED:
        raise InputError(f"{name}: {suffix} files are not read; save it as CSV or .xlsx")
    if suffix in WORKBOOK_SUFFIXES:
        with open_workbook(path) as stream:
            rows, layout = read_workbook(stream, columns, name)
    else:
        rows, layout = _read_text(streams.Lines(path, encoding), columns, name, suffix)
    return _without_units_or_totals(rows) if layout.is_grid else rows, layout


def _without_units_or_totals(rows: Iterator[Row]) -> Iterator[Row]:
    top = list(islice(rows, _SAMPLE_ROWS))
    used, last = [row for row in top if row.cells], None
    if len(used) > 1 and _is_units(*used[:2]):
        raise InputError(f"{used[0].where} has no text, and looks like units; remove it")
    for row in chain(top, rows):
        last = row if row.cells else last
        yield row
    if last and _is_totals(last):
        raise InputError(
            f"{last.where} looks like a row of totals; remove it or, if it is data, move it "
            "further up"
        )


def _is_units(row: Row, below: Row) -> bool:
    """Whether the row has no text, and has only words or signs that stand above numbers."""
    pairs = (pair for pair in zip(row.cells, below.cells, strict=False) if pair[0].strip())
    return not row.get("text") and all(
        _AMOUNT.fullmatch(b) and not _AMOUNT.fullmatch(a) for a, b in pairs
    )


def _is_totals(row: Row) -> bool:
    name, *sums = filter(str.strip, row.cells)
    return bool(_TOTAL.fullmatch(name.strip()) and sums and all(map(_AMOUNT.fullmatch, sums)))


def _read_text(
    lines: streams.Lines, columns: Columns, name: str, suffix: str
) -> tuple[Iterator[Row], Layout]:
    """Read CSV, JSON or a text a line. Where the suffix does not say which, the first line does."""
    if suffix in streams.JSON_SUFFIXES:
        return read_json_rows(lines, columns, name, json_lines=suffix != ".json"), Layout()
    if suffix in (".csv", ".tsv", ".tab"):
        return read_delimited(lines, columns, f"{name}, line")
    first = "".join(lines.first(1))
    names = _CELL_END.split(first)
    has_header = len(names) > 1 and columns.is_header(names) and USUAL.names_text_exactly(names)
    if has_header or columns.labelled or columns.tabular or columns.text is not None:
        return _read_text(lines, columns, name, ".json" if _JSON_START.match(first) else ".csv")
    if _SURELY_JSON.match(first) or columns.is_header(names) or USUAL.is_header(first.split(",")):
        raise InputError(
            f"{name} starts like a table, with {first[:40]!r}; give `text_column=` to read one "
            "column or, if each line is a text, move that line further down"
        )
    return _plain(lines, name), Layout()


def _plain(lines: streams.Lines, name: str) -> Iterator[Row]:
    texts = last = 0
    for number, line in enumerate(lines, 1):
        if used := bool(line.strip()):
            texts, last = texts + 1, number
        yield Row(f"{name}, line", number, (line,) if used else (), ("text",), {"text": 0})
    if last > texts:
        log.warning(f"{name}: skipped the blank lines before and among the texts ({last - texts})")


@contextmanager
def open_binary(path: PathLike, form: str) -> Iterator[IO[bytes]]:
    """Open a file for a library that reports damage with errors of many types."""
    with streams.open_bytes(path) as stream:
        streams.check_size(str(path), os.path.getsize(path))
        data = stream.read(streams.MAX_FILE_BYTES + 1)
        streams.check_size(str(path), len(data))
    try:
        yield io.BytesIO(data)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {form} file: {error}") from error


@contextmanager
def open_workbook(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a workbook for openpyxl. Its limits are checked before any XML is parsed."""
    with open_binary(path, "xlsx") as stream, zipfile.ZipFile(stream) as book:
        streams.check_size(str(path), sum(part.file_size for part in book.filelist))
        escaped = False
        for data in map(book.read, book.filelist):
            streams.check_rows(str(path), data.count(b"</row>"))
            escaped |= b"_x005F_" in data
        if escaped:  # openpyxl drops this escape of "_", and so makes "_x0041_" an "A"
            with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
                for part in book.namelist():
                    copy.writestr(part, book.read(part).replace(b"_x005F_", b"_x005f_"))
        yield stream


def _parquet(path: PathLike, columns: Columns, all_columns: bool) -> Iterator[Row]:
    import pyarrow.parquet

    with open_binary(path, "Parquet") as stream:
        table = pyarrow.parquet.ParquetFile(stream)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        streams.check_size(str(path), sum(group.total_byte_size for group in groups))
        streams.check_rows(str(path), table.metadata.num_rows)
        header, where = table.schema_arrow.names, f"{path}, row"
        places = columns.locate(header, str(path), extras=True)
        needs_all = all_columns or columns.guessed_text(header, places)
        wanted = header if needs_all else [header[place] for place in places.values()]
        number, size, coded = 0, 0, _class_label_columns(table.schema_arrow) & {*wanted}
        for batch in table.iter_batches(256, columns=list(dict.fromkeys(wanted))):
            size += batch.nbytes  # repeated values are stored once, so the metadata understates
            streams.check_size(str(path), size)
            found = batch.to_pydict()
            for name in coded:
                found[name] = [None if cell == -1 else cell for cell in found[name]]
            absent = [None] * len(batch)
            for cells in zip(*(found.get(name, absent) for name in header), strict=True):
                number += 1
                yield Row(where, number, cells, header, places)


def _class_label_columns(schema: Any) -> set[str]:
    """The columns that Hugging Face's datasets saved as a ClassLabel, in which -1 is no label."""
    saved = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = saved.get("info", {}).get("features") or {}
    return {
        n
        for n, kind in features.items()
        if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
    }
