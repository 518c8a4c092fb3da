"""Word vectors with the missing words filled in by HiCE."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from fastfs import storage
from fastfs.errors import InputError
from fastfs.text import Vectors, VectorSource
from fastfs.text.tokenizer import Text


class FilledVectors(VectorSource):
    """`source`, under its own name and fingerprint, with `inferred` for words that it lacks."""

    def __init__(self, source: VectorSource, inferred: Vectors | None = None) -> None:
        self.source = source
        self.inferred = inferred or Vectors([], torch.empty(0, source.dim))
        self.name, self.dim, self.tokenizer = source.name, source.dim, source.tokenizer
        self.fingerprint = source.fingerprint

    def fill(
        self, model: storage.PathLike, texts: Sequence[Text], *, device: torch.device | str = "cpu"
    ) -> "FilledVectors":
        """With the words of `texts` that still have no vector, inferred from their uses there."""
        from fastfs.oov import Embedder, embedder

        config, _ = storage.load_folder(model, kind=embedder.KIND, version=embedder.VERSION)
        if config["vectors"]["fingerprint"] != self.fingerprint:
            raise InputError(
                f"{model} infers words for other vectors than {self.name}; "
                "train it on these with `fastfs oov train --vectors`"
            )
        hice = Embedder.load(model, vectors=self.name, device=device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no known word stands near")  # usual in short texts
            found = hice.embed(self.tokenizer.split(texts))
        new = [row for word, row in found.index.items() if word not in self.inferred.index]
        more = Vectors([found.words[row] for row in new], found.table[new])
        return FilledVectors(self.source, _joined(self.inferred, more))

    def load(self) -> Vectors:
        return _joined(self.source.load(), self.inferred)

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        table, known = self.source.lookup(words)
        index = self.inferred.index
        places = [place for place, word in enumerate(words) if word in index]
        table[places] = self.inferred.table[[index[words[place]] for place in places]]
        known[places] = True
        return known.tolist(), table[known]


def _joined(first: Vectors, second: Vectors) -> Vectors:
    return Vectors(first.words + second.words, torch.cat([first.table, second.table]))
