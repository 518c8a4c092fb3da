"""A table of word vectors in memory, and its writers."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import as_list, checks_types
from fastfs.errors import InputError
from fastfs.storage import PathLike, atomic_write

TABLE_FILE = "vectors.npy"
VOCABULARY_FILE = "vocab.txt"


class Vectors:
    """Word vectors in memory: row `i` of the float32 `table` [words, dim] belongs to `words[i]`."""

    def __init__(self, words: Sequence[str], table: Tensor | np.ndarray) -> None:
        self.words: list[str] = as_list("words", words, str, "a string")
        try:
            self.table = torch.as_tensor(table, dtype=torch.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"table must be a tensor or an array of numbers: {error}") from error
        if self.table.ndim != 2 or len(self.table) != len(self.words):
            raise InputError(
                f"{len(self.words)} words need a table of shape [{len(self.words)}, dim], "
                f"not {list(self.table.shape)}"
            )

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each word's row; the first, for a word that is listed twice."""
        index: dict[str, int] = {}
        for row, word in enumerate(self.words):
            index.setdefault(word, row)
        return index

    @checks_types
    def save(self, folder: PathLike) -> None:
        """Write vectors.npy and vocab.txt, which `open_vectors(folder)` reads."""
        _refuse_words(self.words, r"[\n\r\0\ud800-\udfff]", VOCABULARY_FILE)
        with (
            atomic_write(Path(folder) / VOCABULARY_FILE) as vocabulary,
            atomic_write(Path(folder) / TABLE_FILE, "wb") as table,
        ):
            if self.words and self.words[0].startswith("\ufeff"):
                vocabulary.write("\ufeff")  # the reader drops one
            end = " \n" if all_end_in_space(self.words) else "\n"
            vocabulary.writelines(word + end for word in self.words)
            vocabulary.flush()  # a full disk must fail before either file is replaced
            np.save(table, self.table.detach().cpu().numpy())

    @checks_types
    def save_word2vec(self, path: PathLike) -> None:
        """Write word2vec text, with enough digits to restore each float32 exactly.

        A phrase's spaces become underscores, since other programs end a word at its first space.
        """
        if Path(path).suffix.lower() in (".bin", ".gz", ".bz2", ".xz"):
            raise InputError(f"{path} would hold plain text; name it *.vec or *.txt")
        with atomic_write(path) as file:
            file.writelines(self.word2vec_lines())

    def word2vec_lines(self) -> Iterator[str]:
        """Internal: the lines that `save_word2vec` writes."""
        _refuse_words(self.words, r"(?a)\A\s*\Z|[\ud800-\udfff]", "word2vec text")
        keys = ["_".join(re.findall(r"(?a)\S+", word)) for word in self.words]
        owners: dict[str, str] = {}
        for word, key in zip(self.words, keys, strict=True):
            if owners.setdefault(key, word) != word:
                raise InputError(f"word2vec text cannot tell {word!r} from {owners[key]!r}")
        table = self.table.detach().cpu().numpy()
        numbers = " %.9g" * table.shape[1] + "\n"
        yield f"{table.shape[0]} {table.shape[1]}\n"
        for key, row in zip(keys, table, strict=True):
            yield key + numbers % tuple(row.tolist())


def all_end_in_space(words: list[str]) -> bool:
    """A space at the end of every line of vocab.txt is part of no word."""
    return all(word.endswith(" ") for word in words)


def _refuse_words(words: list[str], pattern: str, form: str) -> None:
    for word in filter(re.compile(pattern).search, words):
        raise InputError(f"{form} cannot hold the word {word!r}")
