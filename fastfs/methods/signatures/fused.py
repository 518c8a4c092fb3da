"""The signature model's forward pass in one call of the C++ extension, for evaluation.

The module's `forward` runs the same kernels one after another, and gives the same logits.
"""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.stock import is_hooked, is_stock
from fastfs.nn import BiLSTMScorer, RidgeHead
from fastfs.ops import backends
from fastfs.ops.signatures.function import signature_scores

if TYPE_CHECKING:
    from fastfs.methods.signatures.model import Signatures


class FusedSignatures(EpisodeModel):
    """Maps an EpisodeBatch to logits as `model` does. `table` is its table, which may be half."""

    def __init__(self, model: "Signatures", table: Tensor) -> None:
        super().__init__()
        self._model, self._table = model, table
        rows = model.corpus.word_of_row
        self._general = model.general if rows is None else model.general[rows]

    @property
    def documents_per_batch(self) -> int:
        return 4 * self._model.documents_per_batch  # no tensor has a row for each token

    @staticmethod
    def covers(model: "Signatures") -> bool:
        if type(model.scorer) is not BiLSTMScorer or type(model.head) is not RidgeHead:
            return False
        if is_hooked(model) or not all(is_stock(m) and not m.training for m in model.modules()):
            return False
        tensors = (model.corpus.table, model.general, *model.parameters())
        if not all(each.is_cpu and each.dtype == torch.float32 for each in tensors):
            return False
        if torch.is_autocast_enabled("cpu"):
            return False
        return backends.describe("signatures", model.general.device, torch.float32) != "reference"

    def forward(self, batch: EpisodeBatch) -> Tensor:
        model = self._model
        corpus, scorer, head = model.corpus, model.scorer, model.head
        assert isinstance(scorer, BiLSTMScorer) and isinstance(head, RidgeHead)
        way, labels = batch.classes.shape[1], batch.shared_labels()
        probes = model.probes(F.embedding(batch.support, model.means), labels, way)
        weights = (each.detach() for each in (scorer.w_ih, scorer.w_hh, scorer.bias, scorer.v))
        scores = signature_scores(
            *(self._table, corpus.ids, corpus.offsets, self._general),
            *(torch.cat([batch.support, batch.query], 1), probes, model.variant == "paper"),
            *(*weights, F.one_hot(labels, way).float(), head.lam.detach()[None]),
        )
        return scores.mul_(head.scale)
