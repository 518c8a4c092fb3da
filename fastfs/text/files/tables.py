"""The one reader of tables: any form of data file, as rows of cells under a header."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.files import streams
from fastfs.text.files.columns import Columns, Layout, Row, log
from fastfs.text.files.delimited import read_delimited
from fastfs.text.files.json_rows import read_json_rows
from fastfs.text.files.workbook import read_workbook

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".docx", ".pdf")
_JSON_START = re.compile(r'\{|\[\s*(?:[{["]|$)')


class Table(NamedTuple):
    where: str  # the words before a row's number in a message: "a.csv, line"
    rows: Iterator[Row]  # all under the header, with the empty ones, so that each keeps its place
    layout: Layout = Layout()


def read_table(
    path: PathLike, columns: Columns, encoding: str = "utf-8", *, all_columns: bool = True
) -> Table:
    """Open a file by its suffix. CSV, JSON Lines and plain text are read as the rows are taken.

    Without `all_columns`, a form that stores columns apart reads only those that have a role.
    """
    name, suffix = streams.display_name(path), streams.format_suffix(path)
    if suffix in PARQUET_SUFFIXES:
        return Table(f"{name}, row", _parquet(path, columns, all_columns))
    if suffix in WORKBOOK_SUFFIXES:
        with open_binary(path, "xlsx") as stream:
            streams.check_size(
                name, sum(part.file_size for part in zipfile.ZipFile(stream).filelist)
            )
            return Table(f"{name}, row", *read_workbook(stream, columns, name))
    if suffix in _UNSUPPORTED:
        raise InputError(f"{name}: {suffix} files are not read; save it as CSV or .xlsx")
    is_json = suffix in streams.JSON_SUFFIXES
    lines, where = streams.Lines(path, encoding), f"{name}, line"
    first = "".join(lines.first(1))
    if suffix in (".csv", ".tsv", ".tab"):
        return Table(where, *read_delimited(lines, columns, where))
    if not (is_json or columns.labelled or columns.tabular or columns.text is not None):
        if _JSON_START.match(first) or columns.is_header(re.split(r'[,;\t"]', first)):
            log.warning(
                f"{name} looks like a table, but each line is read as a text; "
                "give `text_column=` to read one column"
            )
        return Table(where, _plain(lines, name))
    if is_json or _JSON_START.match(first):
        json_lines = is_json and suffix != ".json"
        return Table(*read_json_rows(lines, columns, name, json_lines=json_lines))
    return Table(where, *read_delimited(lines, columns, where))


def _plain(lines: streams.Lines, name: str) -> Iterator[Row]:
    texts = last = 0
    for number, line in enumerate(lines, 1):
        if used := bool(line.strip()):
            texts, last = texts + 1, number
        yield Row(number, (line,) if used else (), ("text",), {"text": 0})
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


def _parquet(path: PathLike, columns: Columns, all_columns: bool) -> Iterator[Row]:
    import pyarrow.parquet

    with open_binary(path, "Parquet") as stream:
        table = pyarrow.parquet.ParquetFile(stream)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        streams.check_size(str(path), sum(group.total_byte_size for group in groups))
        streams.check_rows(str(path), table.metadata.num_rows)
        header = table.schema_arrow.names
        places = columns.locate(header, str(path), extras=True)
        if not all_columns:
            header = [header[place] for place in places.values()]
            places = {role: place for place, role in enumerate(places)}
        number = size = 0
        for batch in table.iter_batches(256, columns=list(dict.fromkeys(header))):
            size += batch.nbytes  # repeated values are stored once, so the metadata understates
            streams.check_size(str(path), size)
            for row in batch.to_pylist():
                number += 1
                yield Row(number, [row[name] for name in header], header, places)
