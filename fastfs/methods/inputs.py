"""A data set with all that models read of it. Each part is made on first use, and once."""

import logging
import os
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.encoders.base import Encoder
from fastfs.encoders.cache import sentence_vectors
from fastfs.encoders.contextual import ContextualVectors
from fastfs.encoders.opening import open_encoder
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
from fastfs.encoders.stored import StoredFeatures
from fastfs.episodes.features import as_tensor
from fastfs.errors import InputError
from fastfs.fingerprints import Identified
from fastfs.methods.checksums import checksum, tensor_checksum
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.storage import PathLike
from fastfs.text import Documents, VectorSource
from fastfs.text.labels import readable_name

if TYPE_CHECKING:
    from fastfs.encoders.trainable import TrainableEncoder

INPUTS = ("vectors", "encoder", "features")  # what a method can read
NAMES = "names"  # of the classes: the last part of a method's name, and one of its `reads`
_NAME_SENTENCE = "This is about {}."  # on validation classes, this did better than the bare name
_LONG_TOKENS, _LONG_MEDIANS = 2000, 20  # a document over both slows training noticeably


class _ArrayFeatures(StoredFeatures):
    """Features that are in memory already."""

    def __init__(self, given: Any) -> None:
        table = as_tensor(given if isinstance(given, Tensor) else np.asarray(given)).detach().cpu()
        if table.dim() != 2 or not table.numel() or not table.is_floating_point():
            raise InputError(
                "`features=` must be a floating-point table [rows, d], "
                f"not {table.dtype} {list(table.shape)}"
            )
        self.name, self._table = "the array of features", table
        self.identity_details = {"width": table.shape[1]}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return tensor_checksum(self._table)


@dataclass(eq=False)
class Inputs:
    """Documents, with the word vectors, sentence encoder and features that were given."""

    documents: Documents
    vectors: VectorSource | ContextualVectors | None = None
    encoder: Any = None  # a sentence model's name or folder, or an object with encode(texts)
    features: Any = None  # a file, an array or a tensor, with a row for each document
    max_tokens: int | None = None
    min_count: int = 1
    device: torch.device | str = "cpu"  # where encoders run
    encoder_settings: dict[str, Any] = field(default_factory=dict)  # for a name or folder
    _summed: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False)
    _warned: bool = field(default=False, init=False, repr=False)

    @cached_property
    def corpus(self) -> EmbeddedCorpus:
        limits: dict[str, Any] = {"max_tokens": self.max_tokens, "min_count": self.min_count}
        return EmbeddedCorpus.from_documents(self.documents, self._vectors, **limits)

    @cached_property
    def sentences(self) -> Tensor:
        return sentence_vectors(self._encoder, self.documents.raw)

    @cached_property
    def feature_table(self) -> Tensor:
        return self._features.encode(self.documents.raw)

    @cached_property
    def class_names(self) -> list[str]:
        """The classes' names as plain words, in the order that a batch's `classes` index."""
        documents = self.documents
        labels = [documents.class_names[label] for label in documents.labels.unique().tolist()]
        names = [*map(readable_name, labels)]
        if "" in names:
            raise InputError(
                f"the method reads class names, but the label {labels[names.index('')]!r} of "
                f"{documents.name} has no letters; label the rows with words, or list the names "
                "in a labels.json beside the file"
            )
        return names

    @cached_property
    def named(self) -> "Inputs":
        """These inputs with a further document for each class, which is a sentence of its name.

        Those have a label of their own, so they are never among a class's rows.
        """
        whole, names = self.documents, [_NAME_SENTENCE.format(each) for each in self.class_names]
        documents = replace(
            whole,
            texts=[*whole.texts, *names],
            raw=[*whole.raw, *names],
            labels=F.pad(whole.labels, (0, len(names)), value=len(whole.classes)),
            spans=None if whole.spans is None else F.pad(whole.spans, (0, 0, 0, len(names))),
        )
        given = {each.name: vars(self)[each.name] for each in fields(Inputs) if each.init}
        return _NamedInputs(self, **given | {"documents": documents})

    @property
    def long(self) -> str:
        """How the encoder reads a text that is over its limit."""
        return self._tunable.long

    def trainable_encoder(self, rank: int = 8) -> "TrainableEncoder":
        """The encoder as a new module, which learns an update of this rank."""
        from fastfs.encoders.tuned import trainable

        return trainable(self._tunable, rank)

    def warn_of_long_documents(self) -> None:
        """Warn, once, if some documents of the corpus are far longer than the rest."""
        lengths = self.corpus.offsets.diff()
        usual = int(lengths.median())
        count = int((lengths > max(_LONG_TOKENS, _LONG_MEDIANS * usual)).sum())
        if count and not self._warned:
            self._warned, row = True, self.documents.rows[int(lengths.argmax())]
            logging.getLogger("fastfs").warning(
                f"{self.documents.name}: {count:,} of its texts are far longer than the median of "
                f"{usual:,} tokens, which slows training; row {row} has {self.corpus.longest:,}. "
                "`max_tokens=` cuts them"
            )

    def identity(self, kinds: tuple[str, ...]) -> dict[str, dict[str, Any] | None]:
        """The name and fingerprint of "vectors", "encoder" and "features", if among `kinds`."""
        return {kind: self.source(kind).identity() if kind in kinds else None for kind in INPUTS}

    def contents(self, kinds: tuple[str, ...]) -> list[Any]:
        """What stored work must match of those inputs: a hash of every byte, and their settings.

        A fingerprint will not do, since that of a large file is taken from a sample of it.
        """
        found: list[Any] = []
        for kind, known in self.identity(kinds).items():
            if known is not None:
                found += [known["fingerprint"], known.get("oov", {}).get("fingerprint")]
                found += [known.get("precision"), known.get("long")]
                found += self._checksums(kind)
        return found + (self.documents.class_names if NAMES in kinds else [])

    def _checksums(self, kind: str) -> list[str]:
        """Hash the files behind word vectors or features. An encoder's fingerprint reads all."""
        if kind not in self._summed:
            files: list[PathLike] = []
            if kind == "features" and isinstance(self.features, str | os.PathLike):
                files = [self.features]
            elif kind == "vectors" and isinstance(self.vectors, VectorSource):
                files = getattr(getattr(self.vectors, "source", self.vectors), "_files", [])
            self._summed[kind] = [checksum([file]) for file in files]
        return self._summed[kind]

    def source(self, kind: str) -> Identified:
        """Open the "vectors", the "encoder" or the "features"."""
        if kind == "vectors":
            return self._vectors
        return self._encoder if kind == "encoder" else self._features

    @property
    def _vectors(self) -> VectorSource | ContextualVectors:
        if self.vectors is None:
            raise InputError("this model needs word vectors: give them with `vectors=`")
        return self.vectors

    @cached_property
    def _encoder(self) -> Encoder:
        settings = {"long": "mean"} | self.encoder_settings
        return open_encoder(self.encoder or DEFAULT_SENTENCE_MODEL, self.device, **settings)

    @property
    def _tunable(self) -> SentenceEncoder:
        from fastfs.encoders.tuned import tunable

        if (found := tunable(self._encoder)) is None:
            raise InputError(
                f"{self._encoder.name or 'this encoder'} cannot be tuned; give `encoder=` the name "
                "or folder of a model that fastfs runs natively"
            )
        return found

    @cached_property
    def _features(self) -> StoredFeatures:
        if self.features is None:
            raise InputError("this model needs a row of features per document: give `features=`")
        kind = StoredFeatures if isinstance(self.features, str | os.PathLike) else _ArrayFeatures
        features = kind(self.features)
        features.encode(self.documents.raw)  # a wrong count of rows is refused before any work
        return features


class _NamedInputs(Inputs):
    """`Inputs.named`, which shares the encoder and the documents' vectors of the `plain` inputs."""

    def __init__(self, plain: Inputs, **given: Any) -> None:
        super().__init__(**given)
        self._plain = plain

    @cached_property
    def class_names(self) -> list[str]:
        return self._plain.class_names

    @cached_property
    def sentences(self) -> Tensor:
        names = self.documents.raw[len(self._plain.documents) :]
        return torch.cat([self._plain.sentences, sentence_vectors(self._encoder, names)])

    @cached_property
    def _encoder(self) -> Encoder:
        return self._plain._encoder
