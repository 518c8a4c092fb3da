"""Tagged sentences from CoNLL and CoNLL-U files, and a folder's three parts."""

import re
from pathlib import Path

from fastfs.errors import InputError
from fastfs.oov.files import matching, only_one, read_composed
from fastfs.storage import PathLike

Sentence = list[tuple[str, str]]  # (token, tag)
_BREAKS = ("###MEDLINE", "-DOCSTART-")
# What a word of a file's name starts with. CoNLL-2003 develops on "testa" and tests on "testb".
_PARTS = {"training": "train", "development": "dev|val|testa", "test": "test(?!a)"}


def read_tagged(path: PathLike, encoding: str) -> list[Sentence]:
    """A file's sentences, from its first and last columns, or from CoNLL-U's FORM and UPOS."""
    lines = [
        "" if line.startswith(_BREAKS) else line.rstrip() for line in read_composed(path, encoding)
    ]
    first = next((line for line in lines if line and not line.startswith("# ")), "")
    width = len(_columns(first))
    universal = width == 10 and re.match(r"(1|1-\d+|0\.1)\t", first)
    sentences: list[Sentence] = [[]]
    for number, line in enumerate(lines, 1):
        place, columns = f"{path}, line {number}", _columns(line)
        like_first = len(columns) == width and ("\t" in line) == ("\t" in first)
        if not line:
            sentences.append([])
        elif line.startswith("# ") and (" = " in line or not like_first):
            continue  # a comment, and not the token "#"
        elif len(columns) == 1:
            raise InputError(f"{place}: expected a token and a tag, not {line!r}")
        elif len(columns) != width:
            raise InputError(
                f"{place}: {len(columns)} columns, but the first token has {width}. Give every "
                "line the same columns, with tabs between them if a token holds a space"
            )
        elif not universal:
            sentences[-1].append((columns[0].lower(), columns[-1]))
        elif columns[0].isdecimal():  # 1-2 spans two words, and 1.1 is not in the text
            if columns[3] == "_":
                raise InputError(f"{place}: {columns[1]!r} has no tag in CoNLL-U's UPOS column")
            sentences[-1].append((columns[1].lower(), columns[3]))
    sentences = [sentence for sentence in sentences if sentence]
    pairs = [pair for sentence in sentences for pair in sentence]
    numbered = width > 2 and all(token.isdecimal() for token, _ in pairs)
    if pairs and (numbered or not any(re.search(r"[^\W_]", tag) for _, tag in pairs)):
        cause = "the first column numbers the tokens" if numbered else "the last column has no tags"
        raise InputError(f"{path}: {cause}; put the token first and the tag last")
    return sentences


def _columns(line: str) -> list[str]:
    """Split a line at tabs, or at spaces if it has no tab. White space can be a token."""
    return [each.strip() or each for each in line.split("\t" if "\t" in line else " ") if each]


def read_splits(path: PathLike, encoding: str) -> list[list[Sentence]]:
    """Train, development and test sentences. Missing parts are dealt out by sentence number."""
    files = matching(path, "*") if Path(path).is_dir() else []
    found = {
        part: [file for file in files if re.search(f"(?<![a-z])({start})", file.name.lower())]
        for part, start in _PARTS.items()
    }
    if found["training"]:
        if not found["test"]:
            raise InputError(f"{path} has a training file, but none with 'test' in its name")
        train, dev, test = (read_tagged(only_one(f), encoding) if f else [] for f in found.values())
        if not found["development"]:
            train, dev = [s for i, s in enumerate(train) if i % 10], train[::10]
        parts = [train, dev, test]
    else:
        whole = read_tagged(only_one(matching(path, "*.txt*")) if files else path, encoding)
        deal = (range(6), [6], range(7, 10))
        parts = [[s for i, s in enumerate(whole) if i % 10 in part] for part in deal]
    if not all(parts):
        raise InputError(f"{path} has too few sentences for training, development and test parts")
    return parts
