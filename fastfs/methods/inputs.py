"""A data set with all that models read of it. Each part is made on first use, and once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders.cache import sentence_vectors
from fastfs.encoders.contextual import ContextualVectors
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
from fastfs.encoders.stored import map_features
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.storage import PathLike
from fastfs.text import Documents, VectorSource

_MOST_VALUES_WIDENED = 2**26  # the fused kernel reads float32; larger half tables stay mapped


@dataclass(eq=False)
class Inputs:
    documents: Documents
    vectors: VectorSource | ContextualVectors | None = None
    encoder: PathLike | None = None  # a sentence model's name or folder
    features: PathLike | None = None  # a file with a row for each document
    max_tokens: int = 500
    min_count: int = 1
    device: torch.device | str = "cpu"  # where encoders run

    @cached_property
    def corpus(self) -> EmbeddedCorpus:
        limits = {"max_tokens": self.max_tokens, "min_count": self.min_count}
        return EmbeddedCorpus.from_documents(self.documents, self._vectors, **limits)

    @cached_property
    def sentences(self) -> Tensor:
        return sentence_vectors(self._encoder, self.documents.raw)

    @cached_property
    def feature_table(self) -> Tensor:
        table = map_features(self._features)
        if len(table) != len(self.documents):
            raise InputError(
                f"{self.features} has {len(table):,} rows, but {self.documents.name} has "
                f"{len(self.documents):,}; features need a row for each document, in file order"
            )
        half = table.element_size() == 2
        return table.float() if half and table.numel() <= _MOST_VALUES_WIDENED else table

    def identity(self, kinds: tuple[str, ...]) -> dict[str, dict[str, Any] | None]:
        """The name and fingerprint of "vectors", "encoder" and "features", if among `kinds`."""
        found: dict[str, Any] = dict.fromkeys(("vectors", "encoder", "features"))
        if "vectors" in kinds:
            found["vectors"] = _named(self._vectors)
            if oov := getattr(self._vectors, "oov", None):  # HiCE has filled in missing words
                found["vectors"]["oov"] = oov
        if "encoder" in kinds:
            found["encoder"] = _named(self._encoder)
        if "features" in kinds:
            found["features"] = self._features_identity
        return found

    @property
    def _vectors(self) -> VectorSource | ContextualVectors:
        if self.vectors is None:
            raise InputError("this model needs word vectors: give them with --vectors")
        return self.vectors

    @cached_property
    def _encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.encoder or DEFAULT_SENTENCE_MODEL, device=self.device)

    @property
    def _features(self) -> Path:
        if self.features is None:
            raise InputError(
                "this model needs a row of features for each document: give --features"
            )
        return Path(self.features).absolute()

    @cached_property
    def _features_identity(self) -> dict[str, Any]:
        width, path = self.feature_table.shape[1], self._features
        return {"name": str(path), "fingerprint": fingerprint_files([path]), "width": width}


def _named(source: VectorSource | ContextualVectors | SentenceEncoder) -> dict[str, Any]:
    return {"name": source.name, "fingerprint": source.fingerprint}
