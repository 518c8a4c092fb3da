"""Streaming readers of word2vec, GloVe and fastText text, and of word2vec binary.

Each yields a word with its undecoded numbers, so that unwanted rows are never parsed.
"""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fastfs.errors import InputError
from fastfs.text.files.streams import MAX_LINE_CHARS, format_suffix, open_bytes

Row = tuple[int, str, bytes]  # place in the file, word, numbers

_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_PLAIN_START = re.compile(rb"(\S*) -?\d[\d.eE+-]* ")
_MAX_WORD_BYTES = 2**16
_MAX_DIM = 2**16


class VectorFile:
    """A file's rows. Names that end in .bin, under any compression, are binary."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.binary = format_suffix(path) == ".bin"
        self.count: int | None = None  # from the header, which GloVe lacks
        _, first = next(self._lines(), (0, b""))
        if first.startswith(_FASTTEXT_MAGIC):
            raise InputError(f"{path} is a fastText model; give the .vec file that comes with it")
        if first.startswith(b"PK\3\4"):
            raise InputError(f"{path} is a zip archive; unpack it and give the vector file")
        if b"\r" in first.strip() and not self.binary:
            raise InputError(f"{path}: lines must end in LF or CRLF, and be UTF-8 text")
        fields = first.split()
        if len(fields) == 2 and all(field.isdigit() and len(field) < 19 for field in fields):
            self.count, self.dim = map(int, fields)
        elif self.binary:
            raise InputError(f"{path} is not word2vec binary: it must start with 'COUNT DIM'")
        else:
            self.dim = len(fields) - 1
        if not 0 < self.dim <= _MAX_DIM or (self.count is None and not _is_number(fields[-1])):
            raise InputError(
                f"{path} does not hold word vectors: it must be UTF-8 text that starts with "
                "'COUNT DIM', or with a word and its numbers"
            )

    def rows(self) -> Iterator[Row]:
        found = 0
        for row in self._binary_rows() if self.binary else self._text_rows():
            found += 1
            yield row
        if self.count is not None and found != self.count:
            raise InputError(
                f"{self.path}: the header promises {self.count:,} vectors, but there are {found:,}"
            )

    def parse(self, row: Row) -> np.ndarray:
        place, word, numbers = row
        where = f"{self.path}, {'vector' if self.binary else 'line'} {place}"
        try:
            with np.errstate(over="ignore"):
                if self.binary:
                    vector = np.frombuffer(numbers, "<f4")
                else:
                    vector = np.array(list(map(float, numbers.split())), np.float32)
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error
        if len(vector) != self.dim or not np.isfinite(vector).all():
            raise InputError(f"{where}: {word!r} does not have {self.dim} finite numbers")
        return vector

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, with their numbers."""
        with open_bytes(self.path) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARS), b""), 1):
                if len(line) == MAX_LINE_CHARS:
                    raise InputError(f"{self.path}, line {number}: over {MAX_LINE_CHARS:,} bytes")
                if line := (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).rstrip():
                    yield number, line

    def _text_rows(self) -> Iterator[Row]:
        last = None
        for number, line in islice(self._lines(), self.count is not None, None):
            last = number, line
            if start := _PLAIN_START.match(line):
                word, numbers = start[1], line[start.end(1) :]
            else:
                word, numbers = self._split_checked(number, line)
            # The original word2vec tool cuts long words in the middle of a character.
            yield number, word.decode("utf-8", "replace"), numbers
        if last:
            self._split_checked(*last)  # a download that was cut short ends in part of a line

    def _split_checked(self, number: int, line: bytes) -> tuple[bytes, bytes]:
        """Also splits at tabs, and allows a word with spaces, as GloVe 840B's ". . ."."""
        fields = line.split()
        extra = len(fields) - 1 - self.dim
        if extra < 0 or (extra > 0 and _is_number(fields[extra])):
            hint = "; a word2vec binary file must be named *.bin" if b"\0" in line else ""
            raise InputError(
                f"{self.path}, line {number}: expected a word and {self.dim} numbers, "
                f"found {len(fields) - 1} after the word{hint}"
            )
        return b" ".join(fields[: extra + 1]), b" ".join(fields[extra + 1 :])

    def _binary_rows(self) -> Iterator[Row]:
        size = 4 * self.dim
        number, buffer, start = 0, b"", 0
        with open_bytes(self.path) as stream:
            stream.readline(MAX_LINE_CHARS)
            while block := stream.read(2**20):
                buffer, start = buffer[start:] + block, 0
                while 0 <= (space := buffer.find(b" ", start)) < len(buffer) - size:
                    number += 1
                    word = buffer[start:space].lstrip(b"\n").decode("utf-8", "replace")
                    start = space + 1 + size
                    yield number, word, buffer[space + 1 : start]
                if len(buffer) - start > size + _MAX_WORD_BYTES:
                    break
        if buffer[start:].strip():
            raise InputError(f"{self.path}, vector {number + 1}: the file is damaged or cut short")


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
