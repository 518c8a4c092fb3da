"""A data set as a user's method sees it: without labels, and with its documents renumbered.

Files are often sorted by class, so a row's number in the file would give its class away.
"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.inputs import NAMES, Inputs
from fastfs.ops.bits import derive
from fastfs.text import Corpus, Documents

_SEED = 0x0A11CE


class AnonymousInputs:
    """The Inputs of a user's method. Each part is copied on first use, if the method `reads` it."""

    def __init__(self, inputs: Inputs, reads: tuple[str, ...]) -> None:
        self._inputs, self._reads, self.device = inputs, reads, inputs.device
        numbers = torch.arange(len(inputs.documents), device="cpu")
        self._order = derive(numbers.new_tensor(_SEED), numbers).argsort()
        self._places = self._order.argsort()  # the new number of each of the file's rows

    @cached_property
    def documents(self) -> Documents:
        """The documents, with empty `labels`. Their `classes` could be names, so are numbered."""
        whole, order = self._inputs.documents, self._order.tolist()
        return replace(
            whole,
            texts=[whole.texts[row] for row in order],
            raw=[whole.raw[row] for row in order],
            classes=[*map(str, range(len(whole.classes)))],
            labels=whole.labels.new_empty(0),
            spans=None if whole.spans is None else whole.spans[self._order],
            rows=(),
        )

    @cached_property
    def corpus(self) -> EmbeddedCorpus:
        """The documents' tokens, with their word vectors."""
        whole = self._reading("vectors").corpus
        order = self._order.to(whole.ids.device)
        ids, offsets = whole.gather(order)
        ids = ids[: len(whole.ids)]  # a GPU pads them
        contextual = whole.word_of_row is not None
        return EmbeddedCorpus(
            Corpus(whole.words, whole.word_ids(ids), offsets),
            whole.table[ids] if contextual else whole.table.clone(),
            spans=None if whole.spans is None else whole.spans[order],
            contextual=contextual,
        )

    @cached_property
    def sentences(self) -> Tensor:
        """The sentence encoder's vectors, as float32 [docs, d]."""
        return self._reading("encoder").sentences[self._order].float()

    @cached_property
    def feature_table(self) -> Tensor:
        """The user's features, as float32 [docs, d]."""
        return self._reading("features").feature_table[self._order].float()

    @property
    def class_names(self) -> list[str]:
        """The classes' names as plain words, in the order that a batch's `classes` index."""
        if NAMES not in self._reads:
            raise InputError("it reads `class_names`, so it must have `reads_names = True`")
        return [*self._inputs.class_names]

    def trainable_encoder(self, rank: int = 8) -> nn.Module:
        """The sentence encoder as a new module, which learns an update of this rank."""
        return self._reading("encoder").trainable_encoder(rank)

    def _reading(self, kind: str) -> Inputs:
        """Refuse an input that the method did not declare: results are reused by those it did."""
        if kind not in self._reads:
            raise InputError(f'it needs `{kind}=`, and "{kind}" among its `reads` if it has those')
        return self._inputs
