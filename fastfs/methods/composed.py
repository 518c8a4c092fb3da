"""A representation and a learner as one model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes import EpisodeBatch, EpisodeSampler
from fastfs.episodes.evaluation import Model
from fastfs.episodes.heads import FixedFeatures
from fastfs.episodes.training import query_loss
from fastfs.episodes.variable import VariableBatch
from fastfs.errors import InputError
from fastfs.nn.learners import MAML, AfterRidge, FineTuner, ProtoNet

_MOST_ROWS_EMBEDDED = 2**19  # a larger data set is embedded episode by episode


class Fixed(nn.Module):
    """Rows of a table [docs, d] that nothing trains."""

    table: Tensor
    documents_per_batch = 4800

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.width = table.shape[1]
        self.register_buffer("table", table, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return F.embedding(rows, self.table).float()


class Composed(nn.Module):
    """Maps an EpisodeBatch to query logits [count, way * query, way].

    `representation` maps rows [...] to [..., its `width`], whatever their episode.
    """

    def __init__(self, representation: Any, head: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.representation, self.head = representation, head(representation.width)

    @property
    def documents_per_batch(self) -> int:
        return self.representation.documents_per_batch

    def forward(self, batch: EpisodeBatch) -> Tensor:
        return _logits(self.representation, self.head, batch)

    def training_loss(self, batch: EpisodeBatch) -> Tensor:
        if not isinstance(self.head, FineTuner):
            return query_loss(self(batch))
        parts = [rows.unflatten(1, (batch.classes.shape[1], -1)) for rows in batch[1:]]
        rows = torch.cat(parts, 2)  # [count,way,shot+query]
        classes = batch.classes[..., None].expand_as(rows)
        documents = self.representation(rows.flatten(1)).flatten(0, 1)
        return self.head.pretraining_loss(documents, classes.flatten())

    def for_evaluation(self, sampler: EpisodeSampler) -> FixedFeatures | Model:
        """The same model in eval mode, with each of the sampler's documents embedded once."""
        embed: nn.Module = self.representation
        head = self.head
        if isinstance(head, ProtoNet):
            embed, head = nn.Sequential(embed, head.mlp), head.head
        elif isinstance(head, AfterRidge):
            head = head.head
        if isinstance(embed, Fixed):
            features = embed.table
        elif sampler.row_count > _MOST_ROWS_EMBEDDED:
            return self
        else:
            found = torch.cat(
                [embed(rows) for rows in sampler._rows.split(self.documents_per_batch)]
            )
            features = found.new_zeros(sampler.row_count, found.shape[1])
            features[sampler._rows] = found
        if isinstance(head, MAML | FineTuner):  # a NaN from their descent is an unsolved episode
            return partial(_logits, Fixed(features), head)
        return FixedFeatures(features, head).checked(sampler)


def support_labels(batch: EpisodeBatch) -> Tensor:
    """Each support row's slot: [way * shot]."""
    if isinstance(batch, VariableBatch):
        raise InputError("this model needs even episodes, from an EpisodeSampler")
    way, supports = batch.classes.shape[1], batch.support.shape[1]
    return torch.arange(supports, device=batch.support.device) // (supports // way)


def _logits(embed: Callable[[Tensor], Tensor], head: nn.Module, batch: EpisodeBatch) -> Tensor:
    documents = embed(torch.cat([batch.support, batch.query], 1))
    support, query = documents.split([batch.support.shape[1], batch.query.shape[1]], 1)
    return head(support, support_labels(batch), query, way=batch.classes.shape[1])
