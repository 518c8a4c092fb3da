"""A representation and a learner as one model."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.evaluation.heads import FixedFeatures
from fastfs.episodes.evaluation.running import Model
from fastfs.episodes.samplers.contents import PlainBatch, labelled
from fastfs.episodes.samplers.variable import VariableBatch
from fastfs.episodes.training.step import batch_loss
from fastfs.errors import InputError
from fastfs.methods.unpadded import without_padding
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
    """Maps an EpisodeBatch or a VariableBatch to query logits [count, queries, way].

    `representation` maps rows [...] to [..., its `width`], whatever their episode.
    """

    def __init__(self, representation: Any, head: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.representation, self.head = representation, head(representation.width)

    @property
    def documents_per_batch(self) -> int:
        return self.representation.documents_per_batch

    @without_padding
    def forward(self, batch: EpisodeBatch) -> Tensor:
        documents = self.representation(torch.cat([batch.support, batch.query], 1))
        support, query = documents.split([batch.support.shape[1], batch.query.shape[1]], 1)
        return self.head(support, support_labels(batch), query, way=batch.classes.shape[1])

    def training_loss(self, batch: EpisodeBatch) -> Tensor:
        if not isinstance(self.head, FineTuner):
            return batch_loss(self(batch), batch)
        by_class = batch.query.gather(1, labelled(batch).query_labels.argsort(dim=1, stable=True))
        way = batch.classes.shape[1]
        parts = [rows.unflatten(1, (way, -1)) for rows in (batch.support, by_class)]
        rows = torch.cat(parts, 2)  # [count,way,shot+query]
        classes = batch.classes[..., None].expand_as(rows)
        documents = self.representation(rows.flatten(1)).flatten(0, 1)
        return self.head.pretraining_loss(documents, classes.flatten())

    def for_evaluation(self, sampler: Any) -> FixedFeatures | Model:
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
            rows = sampler._rows.to(sampler.device)
            rows = getattr(self.representation, "in_order", torch.clone)(rows)
            found = torch.cat([embed(each) for each in rows.split(self.documents_per_batch)])
            features = found.new_zeros(sampler.row_count, found.shape[1])
            features[rows] = found
        if isinstance(head, MAML | FineTuner):  # a NaN from their descent is an unsolved episode
            return Composed(Fixed(features), lambda _: head).forward
        return FixedFeatures(features, head).checked(sampler)


def support_labels(batch: EpisodeBatch) -> Tensor:
    """Each support row's slot [n], which is the same in all of the batch's episodes."""
    if isinstance(batch, PlainBatch):
        return batch.support_labels[0]
    if isinstance(batch, VariableBatch):
        raise InputError(
            "this model needs even episodes, from an EpisodeSampler, as its forward is not "
            "decorated with fastfs.methods.unpadded.without_padding"
        )
    way, supports = batch.classes.shape[1], batch.support.shape[1]
    return torch.arange(supports, device=batch.support.device) // (supports // way)
