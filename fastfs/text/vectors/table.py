"""A table of word vectors in memory, and its writers."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.storage import PathLike, atomic_write

TABLE_FILE = "vectors.npy"
VOCABULARY_FILE = "vocab.txt"


class Vectors:
    """`table[i]` is the float32 vector of `words[i]`."""

    def __init__(self, words: Sequence[str], table: Tensor | np.ndarray) -> None:
        self.words = list(words)
        self.table = torch.as_tensor(table, dtype=torch.float32)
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

    def save(self, folder: PathLike) -> None:
        """Write vectors.npy and vocab.txt, which `open_vectors(folder)` reads."""
        self._refuse_words(r"[\n\r\0]", VOCABULARY_FILE)
        with (
            atomic_write(Path(folder) / VOCABULARY_FILE) as vocabulary,
            atomic_write(Path(folder) / TABLE_FILE, "wb") as table,
        ):
            if self.words and self.words[0].startswith("\ufeff"):
                vocabulary.write("\ufeff")  # the reader drops one
            vocabulary.writelines(word + "\n" for word in self.words)
            vocabulary.flush()  # a full disk must fail before either file is replaced
            np.save(table, self.table.detach().cpu().numpy())

    def save_word2vec(self, path: PathLike) -> None:
        """Write word2vec text, with enough digits to restore each float32 exactly."""
        if Path(path).suffix.lower() in (".bin", ".gz", ".bz2", ".xz"):
            raise InputError(f"{path} would hold plain text; name it *.vec or *.txt")
        self._refuse_words(r"(?a)\s|^$", "word2vec text")
        table = self.table.detach().cpu().numpy()
        numbers = " %.9g" * table.shape[1] + "\n"
        with atomic_write(path) as file:
            file.write(f"{table.shape[0]} {table.shape[1]}\n")
            for word, row in zip(self.words, table, strict=True):
                file.write(word + numbers % tuple(row.tolist()))

    def _refuse_words(self, pattern: str, form: str) -> None:
        for word in filter(re.compile(pattern).search, self.words):
            raise InputError(f"{form} cannot hold the word {word!r}")
