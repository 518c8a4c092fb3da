"""A representation and a learner as one model."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes import EpisodeBatch, Sampler
from fastfs.episodes.batches import Batch
from fastfs.episodes.features import FixedFeatures
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.stock import DOCUMENTS_A_BATCH
from fastfs.methods.unpadded import without_padding
from fastfs.nn.learners import MAML, AfterRidge, FineTuner, ProtoNet

_MOST_ROWS_EMBEDDED = 2**19  # a larger data set is embedded episode by episode


class Embedder(nn.Module):
    """A built representation, which maps rows [...] to [..., width] whatever their episode."""

    width: int

    @property
    def documents_per_batch(self) -> int:
        return DOCUMENTS_A_BATCH

    def in_order(self, rows: Tensor) -> Tensor:
        """`rows` [m], in the order in which to cut them into calls."""
        return rows

    def logits(self, batch: Batch, head: nn.Module) -> Tensor:
        """What `head` makes of the episodes' vectors: [count, queries, way]."""
        return logits_of((self, head), batch)

    def training_loss(self, batch: Batch, head: nn.Module) -> Tensor:
        """The loss [] that training lowers."""
        return batch.cross_entropy(self.logits(batch, head))

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        """Choose any settings by the accuracy that `measure` gives, and give theirs."""
        return measure()


@without_padding
def logits_of(parts: tuple[Callable[[Tensor], Tensor], nn.Module], batch: EpisodeBatch) -> Tensor:
    """The logits [count, queries, way] from a representation and a head."""
    representation, head = parts
    documents = representation(torch.cat([batch.support, batch.query], 1))
    support, query = documents.split([batch.support.shape[1], batch.query.shape[1]], 1)
    return head(support, batch.shared_labels(), query, way=batch.classes.shape[1])


class Fixed(Embedder):
    """Rows of a table [docs, d] that nothing trains."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.width = table.shape[1]
        self.register_buffer("table", table, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return F.embedding(rows, self.table).float()


class Composed(EpisodeModel):
    """Maps an EpisodeBatch or a VariableBatch to query logits [count, queries, way]."""

    def __init__(self, representation: Embedder, head: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.representation, self.head = representation, head(representation.width)

    @property
    def documents_per_batch(self) -> int:
        return self.representation.documents_per_batch

    def forward(self, batch: Batch) -> Tensor:
        return self.representation.logits(batch, self.head)

    def training_loss(self, batch: Batch) -> Tensor:
        if not isinstance(self.head, FineTuner):
            return self.representation.training_loss(batch, self.head)
        rows = rows_by_class(batch)
        classes = batch.classes[..., None].expand_as(rows)
        documents = self.representation(rows.flatten(1)).flatten(0, 1)
        return self.head.pretraining_loss(documents, classes.flatten())

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        return self.representation.tune_on_validation(measure)

    def for_evaluation(self, sampler: Sampler) -> EpisodeModel:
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
            rows = self.representation.in_order(sampler.used_rows().to(sampler.device))
            found = torch.cat([embed(each) for each in rows.split(self.documents_per_batch)])
            features = found.new_zeros(sampler.row_count, found.shape[1])
            features[rows] = found
        if isinstance(head, MAML | FineTuner):  # a NaN from their descent is an unsolved episode
            return Composed(Fixed(features), lambda _: head)
        return FixedFeatures(features, sampler, head)


def rows_by_class(batch: Batch) -> Tensor:
    """[count, way, shot + query]: each class's rows in even episodes, its support first."""
    query = batch.query.gather(1, batch.labelled().query_labels.argsort(dim=1, stable=True))
    way = batch.classes.shape[1]
    return torch.cat([rows.unflatten(1, (way, -1)) for rows in (batch.support, query)], 2)
