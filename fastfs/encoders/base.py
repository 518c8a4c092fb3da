"""The base class of encoders, which says all that the rest of fastfs may ask of one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders.memory import Memory
from fastfs.errors import InputError
from fastfs.fingerprints import Identified

FROM_TRAIN = "give `encoder=` the folder that `fastfs train` makes from them"
WordWeights = list[tuple[str, float]]


class Encoder(Identified, ABC):
    """Turns texts into vectors. A subclass needs `encode`, a `name` and a `fingerprint`."""

    texts_a_call = 1024
    adapts = False  # whether it has `tuned_to`, so that no vector outlives a classifier's fit
    bundled_in: Path | None = None  # the copy in a classifier's folder that it was opened from
    _memory: Memory | None = None

    @abstractmethod
    def encode(self, texts: list[str]) -> Any:
        """The texts' vectors [texts, d], as a tensor or an array."""

    def in_chunks(self, texts: list[str]) -> Iterator[tuple[list[str], Tensor]]:
        """Internal: the texts a part at a time, each part with its checked vectors in float32."""
        for start in range(0, len(texts), self.texts_a_call):
            part = texts[start : start + self.texts_a_call]
            if self._memory:
                yield part, self._memory.recall(self.fingerprint, part, self._checked_vectors)
            else:
                yield part, self._checked_vectors(part)

    def with_memory(self, memory: Memory) -> "Encoder":
        """Internal: this encoder, but `in_chunks` encodes only the texts that `memory` lacks."""
        served = copy.copy(self)
        served._memory = memory
        return served

    def with_long(self, long: str) -> "Encoder":
        """Internal: this encoder, but reading a long text as `long` says, if it has that choice."""
        return self

    def knows_a_piece(self, texts: list[str]) -> list[bool]:
        """Internal: False for a text of unknown pieces alone, whose vector says nothing of it."""
        return [True] * len(texts)

    def word_weights(self, texts: list[str]) -> Sequence[WordWeights | None]:
        """Internal: each token's share of its text's vector, if the encoder can tell."""
        return [None] * len(texts)

    def tuned_to(
        self, texts: list[str], codes: list[int], others: list[str]
    ) -> Sequence[tuple["Encoder", Tensor]]:
        """Internal: encoders that were tuned to these examples, for a classifier to choose from.

        Each comes with its vectors of the `texts`, and then of the `others`. An example's vector
        must owe nothing to its own class in `codes`, or leave-one-out would be too hopeful.
        """
        raise NotImplementedError

    @property
    def untuned(self) -> "Encoder":
        """Internal: the encoder without any update that a classifier has given its weights."""
        return self

    @property
    def inferred_words(self) -> int:
        """Internal: how many missing words it has inferred vectors for."""
        return 0

    def with_inferred_words(self, oov_model: str, texts: list[str], kept: int) -> "Encoder":
        """Internal: an encoder that keeps `kept` inferred words, and infers those of `texts`."""
        raise InputError(f"`oov_model=` is for word vectors: {FROM_TRAIN}")

    def without_words_of(
        self, before: list[str], after: list[str], inherited: int
    ) -> tuple["Encoder", int]:
        """Internal: an encoder without the inferred words that only the texts `before` had.

        It comes with the count of the first `inherited` words that are left.
        """
        return self, inherited

    def without_texts(self) -> "Encoder":
        """Internal: an encoder that gives the same vectors, and holds none of the user's words."""
        return self

    def saved_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Internal: the record and the tensors that a saved classifier keeps of its encoder."""
        return {"kind": "own", **self.identity()}, {}

    def as_options(self) -> dict[str, Any]:
        """Internal: the values of a classifier's `encoder` and like options that open it again."""
        return {"encoder": self}

    def files(self) -> dict[str, Path]:
        """Internal: the files that an export needs a copy of, by their place in that copy."""
        return {}

    def _checked_vectors(self, texts: list[str]) -> Tensor:
        given = self.encode(texts)
        try:
            found = torch.as_tensor(given).detach().float()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the encoder must give a table of numbers: {error}") from error
        if found.dim() != 2 or len(found) != len(texts) or not found.isfinite().all():
            raise InputError("the encoder must give one row of finite numbers for each text")
        return found
