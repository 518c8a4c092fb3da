"""Word vectors together with what a corpus adds to them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs import ops
from fastfs.arguments import at_least
from fastfs.oov.contexts import TextIndex
from fastfs.text import Vectors


class WordIndex(Mapping[str, int]):
    """Each word's row. A word that is missing as spelled takes the first that differs by case."""

    def __init__(self, vectors: Vectors) -> None:
        self._rows = dict(vectors.index)
        for row, word in enumerate(vectors.words):
            self._rows.setdefault(word.lower(), row)

    def __getitem__(self, word: str) -> int:
        return self._rows[word if word in self._rows else word.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def fit_linear_map(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Least squares, with just enough ridge to be solvable when there are few rows."""
    inputs = inputs.double()
    lam = 1e-8 * float(inputs.square().sum()) + 1e-30
    return ops.ridge_solve(inputs, outputs.double(), lam).float()


@dataclass
class Space:
    """Word vectors, with their `counts` [words] in the corpus and the baselines' tables, `extras`.

    For vectors that fastfs trained, `extras["seen"]` has the hashes of the passages that they saw.
    """

    vectors: Vectors
    counts: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def counted(cls, vectors: Vectors, text: TextIndex, **extras: Tensor) -> "Space":
        rows = torch.from_numpy(text.rows(WordIndex(vectors)))
        known, seen = rows >= 0, torch.from_numpy(text.counts)
        counts = torch.zeros(len(vectors), dtype=torch.long).index_add_(0, rows[known], seen[known])
        return cls(vectors, counts, extras)

    @property
    def table(self) -> Tensor:
        return self.vectors.table

    @cached_property
    def index(self) -> WordIndex:
        return WordIndex(self.vectors)

    @cached_property
    def unit(self) -> Tensor:
        return F.normalize(self.table, dim=1)

    @cached_property
    def length(self) -> float:
        """The median length of the vectors that the corpus uses."""
        return float(self.table.norm(dim=1)[self.counts > 0].median())

    def unseen(self, text: TextIndex) -> TextIndex:
        """The text without the passages that the vectors are known to have been trained on."""
        if "seen" not in self.extras:
            return text
        passages = text.passages()
        return passages.only(~np.isin(passages.line_hashes(), self.extras["seen"].numpy()))

    def new_words(self, text: TextIndex, min_count: int, numbers: bool) -> dict[str, int]:
        """The words of `text` that have no vector, as first seen, with their counts.

        A word holds a letter or, with `numbers`, a digit. Other tokens are signs.
        """
        least = at_least("min_count", min_count, 1)
        telling = str.isalnum if numbers else str.isalpha
        return {
            word: count
            for word, count in zip(text.types, text.counts.tolist(), strict=True)
            if count >= least and word not in self.index and any(map(telling, word))
        }

    def rows(self, words: Iterable[str]) -> list[int]:
        return [self.index[word] for word in words]

    def digest(self) -> str:
        return hashlib.sha256(self.table.contiguous().numpy().data).hexdigest()[:16]

    def rescale(self, directions: Tensor) -> Tensor:
        """The same directions at the length of a real vector; zeros stay zeros."""
        return F.normalize(directions.float().cpu(), dim=1) * self.length

    def ranks(self, vectors: Tensor, rows: Tensor) -> Tensor:
        """The place of each true row among all words by cosine, from 1. Ties count against it."""
        size = max(1, (1 << 24) // len(self.unit))
        ranks = []
        for part, truth in zip(vectors.split(size), rows.split(size), strict=True):
            scores = part @ self.unit.T
            ranks.append(
                len(self.unit) - scores.lt_(scores.gather(1, truth[:, None])).sum(1).long()
            )
        return torch.cat(ranks)

    def neighbours(self, vector: Tensor, count: int) -> list[tuple[str, float]]:
        top = (self.unit @ F.normalize(vector, dim=0)).topk(min(count, len(self.unit)))
        words = map(self.vectors.words.__getitem__, top.indices.tolist())
        return list(zip(words, top.values.tolist(), strict=True))
