"""Streaming readers of word2vec, GloVe and fastText text, and of word2vec binary.

A row is a word and then `dim` numbers, so the word may hold spaces. The numbers are yielded
undecoded, and unwanted rows are never parsed.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from fastfs.errors import InputError
from fastfs.text.streams import MAX_LINE_CHARS, format_suffix, open_bytes

VectorRow = tuple[int, str, bytes]  # place in the file, word, numbers

_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_FIRST_FIELD: Any = re.compile(rb"\S*")  # always matches
_MORE_WORDS = re.compile(rb"[^\0-\x20]{0,255} ")
_MAX_WORD_BYTES = 2**16
_SAMPLE_ROWS = 100  # on which a header's dim is checked
_MAX_DIM = 2**16


class VectorFile:
    """A file's rows. One whose name ends in .bin, under any compression, may be binary."""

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
        else:
            self.dim = _last_numbers(first)
        if not 0 < self.dim <= _MAX_DIM:
            raise InputError(
                f"{path} does not hold word vectors: it must be UTF-8 text that starts with "
                "'COUNT DIM', or with a word and its numbers"
            )
        self.binary = self.binary and self.count is not None and not self._starts_as_text()
        if self.count and not self.binary:
            sample = [line for _, line in islice(self._data_lines(), _SAMPLE_ROWS)]
            if sample and all(_last_numbers(line) > self.dim for line in sample):
                raise InputError(
                    f"{path}, line 1: the header promises {self.dim} numbers per word, "
                    f"but the rows have {_last_numbers(sample[0])}; correct the header"
                )

    def rows(self, words: Sequence[str] | None = None) -> Iterator[VectorRow]:
        """Every row or, given `words`, at least those that could match one in any letter case."""
        return self._binary_rows(words) if self.binary else self._text_rows(words)

    def parse(self, row: VectorRow) -> np.ndarray:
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

    def _data_lines(self) -> Iterator[tuple[int, bytes]]:
        return islice(self._lines(), self.count is not None, None)

    def _starts_as_text(self) -> bool:
        with suppress(InputError):  # a binary file may have no line end at all
            return all(_last_numbers(line) >= self.dim for _, line in islice(self._data_lines(), 3))
        return False

    def _text_rows(self, words: Sequence[str] | None) -> Iterator[VectorRow]:
        # The empty start stands for indented rows, whose first field does not show their word.
        starts = {"", *(_start(word.encode(errors="replace")) for word in words or ())}
        found, last = 0, None
        for last in self._data_lines():
            found += 1
            if words is None or _start(last[1]) in starts:
                yield self._split(*last)
        if last:
            self._split(*last)  # a download that was cut short ends in part of a line
        self._check_count(found)

    def _split(self, number: int, line: bytes) -> VectorRow:
        word, _, numbers = line.partition(b" ")
        if not word or numbers.count(b" ") != self.dim - 1 or b"\t" in line:
            fields, found = line.split(), _last_numbers(line)
            # Without a header, "a 1 2 3" is more likely a row too long than the word "a 1".
            if found < self.dim or (found > self.dim and self.count is None):
                hint = "; a word2vec binary file must be named *.bin" if b"\0" in line else ""
                raise InputError(
                    f"{self.path}, line {number}: expected a word and {self.dim} numbers, "
                    f"found {found} after the word{hint}"
                )
            head = line.rsplit(None, self.dim)[0] if len(fields) > self.dim else b""
            numbers = line[len(head) :].lstrip()
            word = line[: -len(numbers) - 1]
        # The original word2vec tool cuts long words in the middle of a character.
        return number, word.decode("utf-8", "replace"), numbers

    def _binary_rows(self, words: Sequence[str] | None) -> Iterator[VectorRow]:
        size, wanted = 4 * self.dim, {word.strip().lower() for word in words or ()}
        ahead = size + _MAX_WORD_BYTES
        number, buffer, start = 0, b"", 0
        with open_bytes(self.path) as stream:
            stream.readline(MAX_LINE_CHARS)
            while True:
                if len(buffer) - start < ahead:
                    buffer, start = buffer[start:] + stream.read(ahead + 2**20), 0
                end = buffer.find(b" ", start, start + _MAX_WORD_BYTES) + 1
                if not 0 < end <= len(buffer) - size:
                    break
                number += 1
                if _MORE_WORDS.match(buffer, end):
                    end = _phrase_end(buffer, end, size)
                word, start = buffer[start : end - 1].decode("utf-8", "replace"), end + size
                if words is None or word.strip().lower() in wanted:
                    yield number, word.lstrip("\n"), buffer[end:start]
        if buffer[start:].strip():
            raise InputError(f"{self.path}, vector {number + 1}: the file is damaged or cut short")
        self._check_count(number)

    def _check_count(self, found: int) -> None:
        if self.count is not None and found != self.count:
            raise InputError(
                f"{self.path}: the header promises {self.count:,} vectors, but there are {found:,}"
            )


def _phrase_end(buffer: bytes, first: int, size: int) -> int:
    """Where a binary row's numbers start, given where they would if its word had no spaces.

    The form marks nothing, but text that is read as floats gives absurd sizes: one that ends in a
    space is near 1e-19, and those that are out of step have any exponent.
    """
    start = first
    while more := _MORE_WORDS.match(buffer, start):
        if more.end() + size > len(buffer) or _is_vector(buffer[start : start + size]):
            break
        start = more.end()
    return start if start > first and _is_vector(buffer[start : start + size]) else first


def _is_vector(data: bytes) -> bool:
    sizes = np.abs(np.frombuffer(data, "<f4"))
    return bool(((sizes == 0) | ((sizes > 1e-15) & (sizes < 1e6))).all())


def _start(line: bytes) -> str:
    """What a word shares with its row: all before the first space, in lower case."""
    return _FIRST_FIELD.match(line)[0].decode("utf-8", "replace").lower()


def _last_numbers(line: bytes) -> int:
    """How many of the fields after the first are numbers, counted from the end."""
    fields = line.split()[not line[:1].isspace() :]
    return len([*takewhile(_is_number, reversed(fields))])


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
