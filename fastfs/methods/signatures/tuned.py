"""The joint signature model, on sentence vectors from an encoder that is meta-trained beside it."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes.batches import Batch
from fastfs.methods.composed import rows_by_class
from fastfs.methods.registry import Parts, register
from fastfs.methods.signatures.joint import SignaturesJoint
from fastfs.methods.tuned import LAM, SCALE, TRAITS, Tuned
from fastfs.nn import RidgeHead

_HASTE = 8  # the other weights have as few steps as the encoder, so they take longer ones
_RECIPE = TRAITS["recipe"] | {
    "learning_rate": _HASTE * TRAITS["recipe"]["learning_rate"],
    "query": 10,
}


class SignaturesTuned(SignaturesJoint):
    """SignaturesJoint, with the vectors of `Tuned` in validation and testing.

    The encoder learns from a ridge head of its own, and the rest learns on the frozen encoder's
    vectors. The tuned ones fit the training classes so well that the words would seem useless.
    """

    sentence_map: Tensor  # [d,d]: onto the directions that the frozen vectors were put in

    def __init__(self, parts: Parts, *, positions: bool = False, **settings: Any) -> None:
        inputs = parts.inputs
        frozen = {"sentences": inputs.sentences, "labels": inputs.documents.labels}
        super().__init__(inputs.corpus, parts.source, positions=positions, **frozen)
        self.tuned = Tuned(parts, **settings)
        self.tuned_head = RidgeHead(lam=LAM, scale=SCALE)  # only trains the encoder
        self.tuned_head.requires_grad_(False)
        self.tuned._pace = 1 / _HASTE
        space = parts.source.summaries["sentence_space"].to(self.table.device)
        self.register_buffer("sentence_map", space[1:], persistent=False)

    def training_loss(self, batch: Batch) -> Tensor:
        """The encoder is dear, so in even episodes it reads only one query of each class."""
        fewer = batch
        if not batch.padded:
            shot = batch.support.shape[1] // batch.classes.shape[1]
            fewer = batch.with_queries(rows_by_class(batch)[:, :, shot])
        return super().training_loss(batch) + self.tuned.training_loss(fewer, self.tuned_head)

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        """Choose the share of the encoder's update, and then the map's strengths."""
        with self.tuned.on_openings():
            self.tuned.tune_on_validation(measure)
            return super().tune_on_validation(measure)

    def _sentence_vectors(self, rows: Tensor) -> Tensor:
        if self.training:
            return super()._sentence_vectors(rows)
        return F.normalize(self.tuned(rows) @ self.sentence_map, dim=2)


@register(
    "signatures-tuned",
    kind="whole",
    takes_positions=True,
    reads=("vectors", "encoder"),
    **TRAITS | {"recipe": _RECIPE},
)
def _build(parts: Parts) -> nn.Module:
    return SignaturesTuned(parts, **parts.options)
