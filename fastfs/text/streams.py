"""Bytes and lines from plain or compressed files, within limits on their size."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import IO, Any

from fastfs.arguments import checks_types
from fastfs.errors import InputError
from fastfs.storage import PathLike

STDIN = "-"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_LINE_CHARS = 2**24  # but json.dump writes a whole file as one line
MAX_FILE_BYTES = 2**31  # after decompression
MAX_ROWS = 10_000_000  # of a data file

_BLOCK = 2**16
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_UNDECODED = re.compile("[\udc80-\udcff]")  # surrogateescape maps undecodable bytes to this range


def display_name(path: PathLike) -> str:
    return "standard input" if path == STDIN else os.fspath(path)


def format_suffix(path: PathLike) -> str:
    """The lower-case suffix under any compression: ".csv" for "a.CSV.gz"."""
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in _DECOMPRESSORS else name.suffix


@contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a file, decompressing by suffix. Faults met while reading become InputError."""
    try:
        if path == STDIN:
            yield sys.stdin.buffer
        else:
            opener = _DECOMPRESSORS.get(Path(path).suffix.lower(), partial(open, buffering=2**17))
            with opener(path, "rb") as stream:
                yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = (
            isinstance(error, OSError) and error.strerror
        ) or f"it is damaged or cut short ({error})"
        raise InputError(f"cannot read {display_name(path)}: {cause}") from error


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes, uncompressed; "
            "split it or use a sample"
        )


def check_rows(name: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"{name} is over the limit of {MAX_ROWS:,} lines or rows; split it or use a sample"
        )


@checks_types
def read_lines(
    path: PathLike, *, encoding: str = "utf-8", newline: str | None = None, joined: bool = True
) -> Iterator[str]:
    """Yield the lines of a plain, .gz, .bz2 or .xz file, or of stdin ("-"), without their ends.

    LF, CRLF and CR all end a line, unless `newline` names one. A byte-order mark is dropped: from
    the start of any line if the file may have been `joined` with cat, or else only of the file.
    """
    if newline not in (None, "", "\n", "\r", "\r\n"):
        raise InputError(f"newline must be None or a line end, not {newline!r}")
    yield from _lines(path, encoding, newline, joined)


def _lines(
    path: PathLike, encoding: str, newline: str | None, joined: bool, *, is_table: bool = False
) -> Iterator[str]:
    name = display_name(path)
    longest = MAX_FILE_BYTES if format_suffix(path) in JSON_SUFFIXES else MAX_LINE_CHARS
    with _open_text(path, encoding, newline, is_table) as text:
        for number, line in enumerate(iter(partial(text.readline, longest + 2), ""), 1):
            line = line.rstrip("\r\n")
            if len(line) > longest:
                raise InputError(
                    f"{name}, line {number}: over the limit of {longest:,} characters; "
                    "break the line or, if it is JSON, name the file *.json"
                )
            if not line.isascii() and _UNDECODED.search(line):
                raise _not_text(f"{name}, line {number}", encoding)
            if "\0" in line:
                raise InputError(
                    f"{name}, line {number}: a NUL character. Remove it, or give "
                    '`encoding="utf-16-le"` if the file is UTF-16'
                )
            if joined:
                line = line.lstrip("\ufeff")
            elif number == 1:
                line = line.removeprefix("\ufeff")
            yield line


@contextmanager
def _open_text(
    path: PathLike, encoding: str, newline: str | None, is_table: bool
) -> Iterator[IO[str]]:
    """Open a file after one quick pass, which checks the limits on bytes and on a table's lines.

    A pipe can be read only once, so it is first copied.
    """
    name = display_name(path)
    with open_bytes(path) as stream, ExitStack() as copies:
        if path != STDIN and os.path.isfile(path):
            check_size(name, os.path.getsize(path))
        else:
            pipe, stream = stream, copies.enter_context(tempfile.TemporaryFile())
            while data := pipe.read(_BLOCK):
                stream.write(data)
                check_size(name, stream.tell())
            stream.seek(0)
        try:
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
        except LookupError as error:
            raise InputError(f"unknown encoding {encoding!r}") from error
        try:
            ends = 0
            while block := text.read(_BLOCK):
                check_size(name, stream.tell())
                if is_table:
                    ends += block.count("\n")
                    check_rows(name, ends + (not block.endswith("\n")))
        except UnicodeError as error:
            raise _not_text(name, encoding) from error
        text.seek(0)
        yield text


class Lines:
    """A file's lines, to be taken once. Only those that were looked at ahead are held in memory."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        self._lines = _lines(path, encoding, None, True, is_table=True)

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def ahead(self) -> Iterator[str]:
        self._lines, copy = tee(self._lines)
        return copy

    def first(self, count: int) -> list[str]:
        """The first lines that are not blank, without the space around them."""
        return list(islice(filter(None, map(str.strip, self.ahead())), count))


def read_json(path: PathLike) -> Any:
    return parse_json("\n".join(read_lines(path)), display_name(path))


def parse_json(text: str, name: str, *, line: int = 1, decode: Callable = json.loads) -> Any:
    """Parse JSON that starts at `line` of the file `name`."""
    try:
        return decode(text)
    except json.JSONDecodeError as error:
        where = f"{name}, line {line + error.lineno - 1}"
        raise InputError(f"{where}: not JSON ({error.msg}, column {error.colno})") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, line {line}: cannot read this JSON ({error})") from error


def _not_text(where: str, encoding: str) -> InputError:
    return InputError(
        f"{where}: not {encoding} text. Save the file as UTF-8, or name its encoding with "
        "`encoding=` (Windows programs often write cp1252 or utf-16)"
    )
