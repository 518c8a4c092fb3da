import bz2
import gzip
import io
import lzma
import sys

import pytest

from fastfs.errors import InputError
from fastfs.text import read_lines, streams

PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".XZ": lzma.compress}


def write(tmp_path, data, suffix=""):
    path = tmp_path / f"a.txt{suffix}"
    path.write_bytes(PACKERS[suffix](data))
    return path


@pytest.mark.parametrize("suffix", PACKERS)
def test_lines_lose_their_ends_and_the_byte_order_mark(tmp_path, suffix):
    path = write(tmp_path, "\ufeffé\r\n\nb\u2028c\rd".encode(), suffix)
    assert list(read_lines(path)) == ["é", "", "b\u2028c", "d"]


def test_a_stray_carriage_return_can_stay_in_its_line(tmp_path):
    assert list(read_lines(write(tmp_path, b"a\rb\r\nc"), newline="\n")) == ["a\rb", "c"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_until_named(tmp_path, encoding):
    path = write(tmp_path, "café\n".encode(encoding))
    with pytest.raises(InputError, match=r"a\.txt, line 1: not utf-8 text.*`encoding=`"):
        list(read_lines(path))
    assert list(read_lines(path, encoding=encoding)) == ["café"]


@pytest.mark.parametrize(("data", "cause"), [(b"\xff", "not utf-8"), (b"a\0", "a NUL")])
def test_a_bad_byte_deep_in_a_file_gives_its_line(tmp_path, data, cause):
    with pytest.raises(InputError, match=f"line 9001: {cause}"):
        list(read_lines(write(tmp_path, b"fine\n" * 9000 + data)))


def test_stdin_is_read_and_left_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb\n")))
    assert list(read_lines("-")) == ["a", "b"]
    assert not sys.stdin.closed


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_file_over_the_limit_is_refused_before_its_first_line(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(streams, "MAX_FILE_BYTES", 1000)
    assert len(list(read_lines(write(tmp_path, b"a\n" * 500, suffix)))) == 500
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        next(read_lines(write(tmp_path, b"a\n" * 500 + b"b", suffix)))


def test_stdin_has_the_same_limit(monkeypatch):
    monkeypatch.setattr(streams, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\n" * 6)))
    with pytest.raises(InputError, match="standard input is over the limit"):
        list(read_lines("-"))


def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_CHARS", 10)
    with pytest.raises(InputError, match="line 2: over the limit"):
        list(read_lines(write(tmp_path, b"a" * 10 + b"\r\n" + b"b" * 11)))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".XZ"])
def test_damaged_archives_are_refused(tmp_path, suffix):
    path = write(tmp_path, b"line\n" * 1000, suffix)
    for data in (path.read_bytes()[:-10], b"this is not compressed"):
        path.write_bytes(data)
        with pytest.raises(InputError, match="damaged or cut short"):
            list(read_lines(path))


def test_missing_file_folder_and_unknown_encoding(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        list(read_lines(tmp_path / "gone"))
    with pytest.raises(InputError, match="directory"):
        list(read_lines(tmp_path))
    with pytest.raises(InputError, match="unknown encoding 'utf-9'"):
        list(read_lines(write(tmp_path, b"a"), encoding="utf-9"))


def test_repeated_byte_order_marks_are_dropped(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeff\ufeffa\n\ufeff\ufeffb\n".encode())
    assert list(read_lines(tmp_path / "a.txt")) == ["a", "b"]
