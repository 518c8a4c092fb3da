"""HiCE's losses, and the batch that they are taken on."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.errors import InputError
from fastfs.oov.contexts import ABSENT, Contexts
from fastfs.ops.tensors import upload

SCALE = 25.0  # of the cosines in the contrastive softmax


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The weights of the two losses that train HiCE.

    `cosine` multiplies one minus the cosine with the true vector. `contrastive` multiplies a
    softmax loss that sets the true vector against other words'.
    """

    cosine: float = 1.0
    contrastive: float = 1.0

    def __post_init__(self) -> None:
        for name, weight in vars(self).items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise InputError(f"`{name}=` must be a number, and not negative; got {weight!r}")
        if not self.cosine + self.contrastive:
            raise InputError("the weights of the losses must not both be zero")

    def __call__(self, vectors: Tensor, batch: "Batch", table: Tensor) -> Tensor:
        rows, negatives, ids, owners = upload(
            table.device, batch.rows, batch.negatives, batch.contexts.ids, batch.contexts.owners
        )
        vectors = F.normalize(vectors.to(table.dtype), dim=1)
        true = (vectors * F.normalize(table[rows], dim=1)).sum(1)
        loss = self.cosine * (1 - true.mean())
        if not self.contrastive:
            return loss
        # The rivals: a uniform sample that stands for the whole table, and the word's own context
        # words, which sit close to any prediction and are too few to be met by sampling.
        # Their scores are divided by their lengths, which is cheaper than dividing their rows.
        rivals = table.index_select(0, negatives)
        sampled = (vectors @ rivals.T * _scale_of(rivals)).exp()  # at most exp(SCALE) each
        sampled = torch.where(negatives == rows[:, None], 0, sampled).sum(1)
        rivals = F.embedding(ids.clamp_min(0), table)
        near = (vectors.index_select(0, owners)[:, None] @ rivals.mT)[:, 0] * _scale_of(rivals)
        own = (ids == ABSENT) | (ids == rows[owners, None])
        near = torch.where(own, 0, near.exp()).sum(1)
        total = sampled * (len(table) / len(negatives)) + (SCALE * true).exp()
        total = total.index_add(0, owners, near)
        return loss + self.contrastive * (total.log() - SCALE * true).mean()


def _scale_of(rivals: Tensor) -> Tensor:
    return SCALE / rivals.norm(dim=-1).clamp_min(1e-12)


@dataclass(frozen=True)
class Batch:
    """Words with their contexts, the table `rows` of their true vectors, and sampled rivals."""

    contexts: Contexts
    rows: Tensor
    negatives: Tensor
