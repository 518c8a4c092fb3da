"""A vector source that wraps another, and adds words to it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastfs.text.vectors.sources import VectorSource
from fastfs.text.vectors.table import Vectors


class FilledVectors(VectorSource):
    """`source`, under its own name and fingerprint, with `inferred` for words that it lacks.

    `origin` says, for a result's record, where those came from.
    """

    def __init__(
        self, source: VectorSource, inferred: Vectors | None = None, **origin: Any
    ) -> None:
        self.source, self.identity_details = source, {**source.identity_details, **origin}
        self.inferred = inferred or Vectors([], torch.empty(0, source.dim))
        self.name, self.dim, self.tokenizer = source.name, source.dim, source.tokenizer
        self.fingerprint = source.fingerprint

    def load(self) -> Vectors:
        own, more = self.source.load(), self.inferred
        return Vectors(own.words + more.words, torch.cat([own.table, more.table]))

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        table, known = self.source.lookup(words)
        index = self.inferred.index
        places = [place for place, word in enumerate(words) if word in index]
        table[places] = self.inferred.table[[index[words[place]] for place in places]]
        known[places] = True
        return known.tolist(), table[known]
