"""Records from each form of data file."""

import csv
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, Any

from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.files import streams
from fastfs.text.files.columns import (
    HEADER_ROWS,
    Columns,
    Record,
    Row,
    filled,
    header_score,
    log,
    table_records,
)
from fastfs.text.files.workbook import read_sheets

_SEPARATORS = (",", ";", "\t")
_NO_SEPARATOR = "\x1f"
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".docx", ".pdf")
# Numbers stay as typed, so that the label 1.10 is not 1.1; but 12.0 is 12, as in Parquet and xlsx.
_decode_json = json.JSONDecoder(parse_float=lambda digits: digits.removesuffix(".0")).decode


def read_records(path: PathLike, columns: Columns, encoding: str) -> tuple[str, Iterator[Record]]:
    """A file's records, and the words before a record's number in a message: "a.csv, line"."""
    name, suffix = streams.display_name(path), streams.format_suffix(path)
    if suffix in (".parquet", ".pq"):
        return f"{name}, row", _parquet(path, columns)
    if suffix in (".xlsx", ".xlsm"):
        return f"{name}, row", _workbook(path, columns)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{name}: {suffix} files are not read; save it as CSV or .xlsx")
    lines = list(islice(streams.read_lines(path, encoding=encoding), streams.MAX_ROWS + 1))
    streams.check_rows(name, len(lines))
    first = next(filter(None, map(str.strip, lines)), "")
    where = f"{name}, line"
    if suffix in (".csv", ".tsv", ".tab"):
        return where, _delimited(lines, columns, where)
    is_json = suffix in (".jsonl", ".ndjson", ".json")
    if not is_json and not columns.labelled and columns.text is None:
        if first.startswith('{"') or columns.is_header(re.split(r'[,;\t"]', first)):
            log.warning(
                "%s looks like a table, but each line is read as a text; "
                "give `text_column=` to read one column",
                name,
            )
        used = [i for i, line in enumerate(lines) if line.strip()]
        if used and (gaps := used[-1] + 1 - len(used)):
            log.warning("%s: skipped the blank lines before and among the texts (%d)", name, gaps)
        return where, ((i + 1, {"text": lines[i]}) for i in used)
    if is_json and first.startswith("["):
        items = streams.parse_json("\n".join(lines), name, decode=_decode_json)
        return f"{name}, item", _objects(enumerate(items, 1), columns, f"{name}, item")
    if is_json or first.startswith("{"):
        objects = (
            (i, streams.parse_json(line, name, line=i, decode=_decode_json))
            for i, line in enumerate(lines, 1)
            if line and not line.isspace()
        )
        return where, _objects(objects, columns, where)
    return where, _delimited(lines, columns, where)


def _objects(objects: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[Record]:
    roles: dict[tuple[str, ...], dict[str, str]] = {}  # by an object's keys, which rarely change
    for number, item in objects:
        if isinstance(item, str) and not columns.labelled:
            yield number, {"text": item}
            continue
        if not isinstance(item, dict):
            raise InputError(f'{where} {number}: expected an object, {{"text": ..., "label": ...}}')
        keys = tuple(item)
        if keys not in roles:
            places = columns.locate(keys, f"{where} {number}", extras=True)
            roles[keys] = {role: keys[place] for role, place in places.items()}
        yield number, {role: item[key] for role, key in roles[keys].items()}


def _delimited(lines: list[str], columns: Columns, where: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), streams.MAX_LINE_CHARS))
    scores = {each: header_score(_top_rows(lines, each), columns) for each in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if scores[separator] == (1, 1):
        separator = _NO_SEPARATOR  # in a lone column, commas and semicolons are text
    try:
        rows = list(_csv_rows(lines, separator, where))
    except InputError:
        # Many programs write tabs with no quoting at all; then every line has the same tabs.
        if separator != "\t" or len({line.count("\t") for line in lines if line.strip()}) > 1:
            raise
        rows = [(i, line.split("\t")) for i, line in enumerate(lines, 1)]
    if separator == "\t":
        swallowed = (i for i, cells in rows for cell in cells if "\t" in cell and "\n" in cell)
        if number := next(swallowed, 0):
            log.warning(
                f"{where} {number}: a quoted cell holds tabs and line breaks; if its quote is a "
                "stray one, it has swallowed the rows below"
            )
    return table_records(rows, columns, where)


def _top_rows(lines: list[str], separator: str) -> list[Row]:
    top: list[Row] = []
    with suppress(InputError):
        rows = _csv_rows(lines, separator, "", strict=False)
        top += islice((row for row in rows if filled(row[1])), HEADER_ROWS)
    return top


def _csv_rows(lines: list[str], separator: str, where: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{where} {number}: a quoted cell is not closed where it should be ({error}); "
            'inside quotes, write a quote as ""'
        ) from error


@contextmanager
def _binary(path: PathLike, form: str) -> Iterator[IO[bytes]]:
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


def _parquet(path: PathLike, columns: Columns) -> Iterator[Record]:
    import pyarrow.parquet

    with _binary(path, "Parquet") as stream:
        table = pyarrow.parquet.ParquetFile(stream)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        streams.check_size(str(path), sum(group.total_byte_size for group in groups))
        streams.check_rows(str(path), table.metadata.num_rows)
        names = table.schema_arrow.names
        roles = {r: names[i] for r, i in columns.locate(names, str(path), extras=True).items()}
        number = size = 0
        for batch in table.iter_batches(256, columns=list(set(roles.values()))):
            size += batch.nbytes  # repeated values are stored once, so the metadata understates
            streams.check_size(str(path), size)
            for row in batch.to_pylist():
                number += 1
                yield number, {role: row[name] for role, name in roles.items()}


def _workbook(path: PathLike, columns: Columns) -> Iterator[Record]:
    with _binary(path, "xlsx") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
        streams.check_size(str(path), unpacked)
        sheets = {title: rows for title, rows in read_sheets(stream, str(path)) if rows}
    if not sheets:
        return iter(())
    title = max(sheets, key=lambda each: header_score(sheets[each][:HEADER_ROWS], columns)[0])
    if others := [other for other in sheets if other != title]:
        log.warning("%s: read the sheet %r, and not %s", path, title, ", ".join(map(repr, others)))
    return table_records(sheets[title], columns, f"{path}, row")
