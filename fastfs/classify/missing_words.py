"""Word vectors with the missing words filled in by HiCE."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.methods.trained import TrainedModel
from fastfs.text import Documents, Vectors, VectorSource
from fastfs.text.tokenizer import Text


class FilledVectors(VectorSource):
    """`source`, under its own name and fingerprint, with `inferred` for words that it lacks."""

    def __init__(self, source: VectorSource, inferred: Vectors | None = None) -> None:
        self.source = source
        self.inferred = inferred or Vectors([], torch.empty(0, source.dim))
        self.name, self.dim, self.tokenizer = source.name, source.dim, source.tokenizer
        self.fingerprint = source.fingerprint
        self.oov: dict[str, Any] | None = None  # for a result's record: the model, and its words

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
        filled, folder = FilledVectors(self.source, _joined(self.inferred, more)), Path(model)
        filled.oov = {
            "name": str(folder.absolute()),
            "fingerprint": fingerprint_files([folder / "config.json"]),  # it holds the checksum
            "words": len(filled.inferred),
        }
        return filled

    def load(self) -> Vectors:
        return _joined(self.source.load(), self.inferred)

    def _find(self, words: Sequence[str]) -> tuple[list[bool], Tensor]:
        table, known = self.source.lookup(words)
        index = self.inferred.index
        places = [place for place, word in enumerate(words) if word in index]
        table[places] = self.inferred.table[[index[words[place]] for place in places]]
        known[places] = True
        return known.tolist(), table[known]


def fill_from(
    documents: Documents, vectors: object, model: storage.PathLike, device: torch.device
) -> FilledVectors:
    """`vectors` with the missing words of `documents`, whose labels are not read."""
    if not isinstance(vectors, VectorSource):
        raise InputError("--oov-model fills in static word vectors: give them with --vectors")
    return FilledVectors(vectors).fill(model, documents.texts, device=device)


def fill_as_trained(
    trained: TrainedModel,
    documents: Documents,
    moved: storage.PathLike | None,
    model: storage.PathLike | None,
    device: torch.device,
) -> FilledVectors | None:
    """`trained`'s vectors, filled by `model` or else as in training. `trained` records which."""
    used = trained.vectors or {}
    if not (model := model or used.get("oov", {}).get("name")):
        return None
    filled = fill_from(documents, trained.open_vectors(moved), model, device)
    trained.vectors = {**used, "oov": filled.oov}
    return filled


def _joined(first: Vectors, second: Vectors) -> Vectors:
    return Vectors(first.words + second.words, torch.cat([first.table, second.table]))
