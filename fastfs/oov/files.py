"""Reading corpora and the benchmarks' files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from math import isfinite
from pathlib import Path

from fastfs.arguments import check_iterable
from fastfs.errors import InputError
from fastfs.oov.contexts import TextIndex
from fastfs.storage import PathLike
from fastfs.text import Tokenizer, read_lines
from fastfs.text.tables.delimited import unquote

Texts = Iterable[str] | Iterable[list[str]]


def matching(folder: PathLike, pattern: str) -> list[Path]:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder; this needs one that holds {pattern}")
    found = sorted(
        path for path in Path(folder).glob(pattern) if path.is_file() and path.name[0] != "."
    )
    if not found:
        raise InputError(f"{folder} holds no file named {pattern}")
    return found


def only_one(files: list[Path]) -> Path:
    """The file for some purpose. A compressed copy may lie beside it."""
    names = {re.sub(r"\.(gz|bz2|xz)$", "", file.name) for file in files}
    if len(names) > 1:
        raise InputError(
            f"{files[0].parent}: cannot tell which of {', '.join(sorted(names))} to read; "
            "keep only one of them there"
        )
    return files[0]


def read_texts(
    paths: Iterable[PathLike], *, encoding: str = "utf-8", pretokenized: bool = False
) -> Texts:
    """The lines of files, or of a folder's *.txt files; split at white space if `pretokenized`."""
    files = [f for p in paths for f in (matching(p, "*.txt*") if Path(p).is_dir() else [p])]
    lines = (line for file in files for line in read_lines(file, encoding=encoding))
    return (line.split() for line in lines) if pretokenized else lines


def read_composed(path: PathLike, encoding: str) -> Iterator[str]:
    """Lines whose accents are composed, as the tokenizer's are."""
    return (unicodedata.normalize("NFC", line) for line in read_lines(path, encoding=encoding))


def read_first_words(paths: Iterable[PathLike], encoding: str) -> list[str]:
    lines = (line for path in paths for line in read_composed(path, encoding))
    return [line.split()[0] for line in lines if line.strip()]


def read_word_list(path: PathLike, encoding: str) -> list[str]:
    """A word or phrase a line, maybe quoted. Anything after a tab, such as a count, is dropped."""
    lines = (line.strip() for line in read_lines(path, encoding=encoding))
    return [unquote(line.partition("\t")[0].strip()) for line in lines if line]


def index_texts(
    texts: Texts | TextIndex, tokenizer: Tokenizer, *, compounds: bool = False
) -> TextIndex:
    """Strings are tokenised; token lists are taken as they are."""
    if isinstance(texts, str | Path):
        raise InputError("expected a list of texts or an open file, not one string or a path")
    if not isinstance(texts, TextIndex):
        check_iterable("texts", texts)
        stream = iter(texts)
        blocks = iter(lambda: list(islice(stream, 1024)), [])
        split = (tokenizer.split(block, compounds=compounds) for block in blocks)
        texts = TextIndex(chain.from_iterable(split))
    if not texts.counts.any():
        raise InputError("the text is empty: it has no words")
    return texts


def read_fields(path: PathLike, count: int, encoding: str) -> Iterator[tuple[str, list[str]]]:
    """Each line's place, for messages, and its `count` tab-separated fields, maybe quoted."""
    for number, line in enumerate(read_composed(path, encoding), 1):
        if line.strip():
            place, fields = f"{path}, line {number}", line.split("\t")
            if len(fields) < count or "".join(fields[count:]).strip():
                raise InputError(
                    f"{place}: expected {count} fields between tabs, not {len(fields)}"
                )
            fields = [unquote(field.strip()).strip() for field in fields[:count]]
            if not all(fields[:-1]):
                raise InputError(f"{place}: field {fields.index('') + 1} is empty; fill it in")
            yield place, fields


def parse_number(text: str, place: str) -> float:
    try:
        if isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"{place}: {text!r} is not a number")
