"""Batches of episodes. The kinds share methods, so a caller need not ask which it has."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PADDING, UNSEEN = -1, -2


class EpisodeBatch(NamedTuple):
    """The rows of `count` episodes, as int64 tensors.

    - `classes` [count, way] index the sampler's `classes`.
    - `support` [count, way * shot] and `query` [count, way * query] are row numbers, class by
      class.
    """

    classes: Tensor
    support: Tensor
    query: Tensor

    @property
    def padded(self) -> bool:
        """Internal: whether rows and classes may be padding."""
        return False

    def shared_labels(self) -> Tensor:
        """Internal: the support's labels [n], which are the same in every episode."""
        way, supports = self.classes.shape[1], self.support.shape[1]
        return torch.arange(supports, device=self.support.device) // (supports // way)

    def labelled(self) -> "VariableBatch":
        """Internal: the same episodes, with a label for every row."""
        count, way = self.classes.shape
        slots = torch.arange(way, device=self.classes.device)
        support, query = (
            slots.repeat_interleave(rows.shape[1] // way).repeat(count, 1) for rows in self[1:]
        )
        return VariableBatch(self.classes, self.support, support, self.query, query)

    def with_queries(self, query: Tensor, labels: Tensor | None = None) -> "Batch":
        """Internal: the same support with other queries, whose `labels` are secret unless given."""
        if labels is None:
            return self._replace(query=query)
        batch = PlainBatch.of(self.classes, self.support, self.shared_labels(), query)
        batch.query_labels = labels
        return batch

    def with_more_support(self, rows: Tensor) -> "Batch":
        """Internal: the same even episodes, with `rows` [count,way] after each class's support."""
        by_class = self.support.unflatten(1, (self.classes.shape[1], -1))
        support = torch.cat([by_class, rows[..., None]], 2).flatten(1)
        return EpisodeBatch(self.classes, support, self.query)

    def without_padded_queries(self) -> Iterator["Batch"]:
        """Internal: its runs of episodes with equally many queries, in order."""
        yield self

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """Internal: the mean loss of `logits` [count,q,way], with equal weight for each episode."""
        return F.cross_entropy(logits.flatten(0, 1), self.labelled().query_labels.flatten())


class PlainBatch(EpisodeBatch):
    """Episodes with no padding, whose classes may differ in their numbers of rows."""

    support_labels: Tensor  # [count,n]: each row's slot in `classes`, the same in every episode
    query_labels: Tensor  # [count,q], only for a `training_loss`

    @classmethod
    def of(cls, classes: Tensor, support: Tensor, labels: Tensor, query: Tensor) -> "PlainBatch":
        """Make a batch in which every episode's support has the `labels` [n]."""
        batch = cls(classes, support, query)
        batch.support_labels = labels.repeat(len(classes), 1)
        return batch

    def shared_labels(self) -> Tensor:
        return self.support_labels[0]

    def with_more_support(self, rows: Tensor) -> "Batch":
        return super().with_more_support(rows).with_queries(self.query, self.query_labels)

    def labelled(self) -> "VariableBatch":
        support, query = self.support_labels, self.query_labels
        return VariableBatch(self.classes, self.support, support, self.query, query)


class VariableBatch(NamedTuple):
    """The rows of `count` uneven episodes, as int64 tensors. Rows come class by class.

    - `classes` [count, way] index the sampler's `classes`.
    - `support` [count, way * shot] and `query` [count, queries] are row numbers.
    - `support_labels` and `query_labels` have those two shapes, and index the episode's `classes`.
      A query of an unseen class has the label -2.

    Here `way` and `shot` are the highest that can be drawn. A smaller episode is padded with -1, at
    the end.
    """

    classes: Tensor
    support: Tensor
    support_labels: Tensor
    query: Tensor
    query_labels: Tensor

    @property
    def padded(self) -> bool:
        """Internal: whether rows and classes may be padding."""
        return True

    def labelled(self) -> "VariableBatch":
        """Internal: the batch itself, which has a label for every row."""
        return self

    def with_queries(self, query: Tensor, labels: Tensor | None = None) -> "Batch":
        """Internal: the same support with other queries, whose labels are 0 unless given."""
        labels = (query == PADDING) * PADDING if labels is None else labels
        return self._replace(query=query, query_labels=labels)

    def with_more_support(self, rows: Tensor) -> "Batch":
        """Internal: the same episodes, with `rows` [count,way] after each class's support."""
        way = rows.shape[1]
        slots = torch.where(rows == PADDING, PADDING, torch.arange(way, device=rows.device))
        labels = torch.cat([self.support_labels, slots], 1)
        order = (labels % (way + 1)).argsort(dim=1, stable=True)  # padding comes last
        support = torch.cat([self.support, rows], 1).gather(1, order)
        return self._replace(support=support, support_labels=labels.gather(1, order))

    def without_padded_queries(self) -> Iterator["Batch"]:
        """Internal: its runs of episodes with equally many queries, in order."""
        widths, counts = (self.query != PADDING).sum(1).unique_consecutive(return_counts=True)
        runs = zip(*(each.split(counts.tolist()) for each in self), strict=True)
        for width, run in zip(widths.tolist(), runs, strict=True):
            yield VariableBatch(*[*run[:3], *(each[:, :width].contiguous() for each in run[3:])])

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """Internal: the mean loss over each episode's seen queries, and then over episodes."""
        seen = self.query_labels >= 0
        chances = logits.masked_fill(self.classes[:, None] < 0, -math.inf).log_softmax(2)
        right = chances.gather(2, self.query_labels.clamp(min=0)[..., None])[..., 0]
        return -(torch.where(seen, right, 0.0).sum(1) / seen.sum(1)).mean()


Batch = EpisodeBatch | VariableBatch
