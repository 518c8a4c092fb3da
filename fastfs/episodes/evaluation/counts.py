"""Which classes were taken for which, counted over any number of episodes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastfs.episodes.batches import VariableBatch

_PAIRS_A_MERGE = 2**18


class ClassCounts:
    """For each two classes that met in an episode: how many of the first one's queries were given
    the second, and how many it had there. Memory follows the classes, and not the episodes.

    Queries of unseen classes and episodes that could not be solved are left out.
    """

    def __init__(self, classes: int) -> None:
        self.classes, self.episodes = classes, 0
        self._parts = [torch.zeros(0, 3, dtype=torch.int64)]  # the first is merged already
        self._waiting = 0

    def add(self, batch: VariableBatch, chosen: Tensor) -> None:
        """Count episodes whose queries were given the slots `chosen` [count,q], or -1 for none."""
        classes, truth, chosen = batch.classes.cpu(), batch.query_labels.cpu(), chosen.cpu()
        count, way = classes.shape
        counted = (truth >= 0) & (chosen >= 0)
        given = classes.new_zeros(count, way * way)
        given.scatter_add_(1, (truth * way + chosen) * counted, counted.long())
        given = given.view(count, way, way)
        queries = given.sum(2, keepdim=True) * (classes >= 0)[:, None]
        pairs = classes[:, :, None] * self.classes + classes[:, None]
        # Padding counts nothing, so any pair may stand for it.
        self.include(torch.stack([pairs.clamp(min=0), given, queries], 3).view(-1, 3), count)

    def include(self, table: Tensor, episodes: int) -> None:
        """Add the `table()` of other episodes."""
        self._parts.append(table)
        self.episodes += episodes
        self._waiting += len(table)
        if self._waiting > max(_PAIRS_A_MERGE, len(self._parts[0])):
            self.table()

    def table(self) -> Tensor:
        """The counts [pairs,3]: true * classes + predicted, in order; queries so taken; all."""
        if len(self._parts) > 1:
            keys, *columns = torch.cat(self._parts).unbind(1)
            if self.classes**2 <= _PAIRS_A_MERGE:  # a place for every pair saves a sort
                pairs, places = torch.arange(self.classes**2), keys
            else:
                pairs, places = keys.unique(return_inverse=True)
            sums = (torch.zeros_like(pairs).scatter_add_(0, places, each) for each in columns)
            merged = torch.stack([pairs, *sums], 1)
            self._parts, self._waiting = [merged[merged[:, 2] > 0]], 0
        return self._parts[0]

    def accuracies(self, names: Sequence[Any]) -> list[dict[str, Any]]:
        """The "class", "accuracy" and number of "queries" of each class that had any."""
        table = self.table()
        return [
            {"class": names[pair // self.classes], "accuracy": right / queries, "queries": queries}
            for pair, right, queries in table[table[:, 0] % (self.classes + 1) == 0].tolist()
        ]

    def confusions(self, names: Sequence[Any], count: int) -> list[dict[str, Any]]:
        """The commonest mistakes. "queries" counts those of the "true" class in episodes that
        also had the "predicted" class."""
        table = self.table()
        table = table[(table[:, 0] % (self.classes + 1) != 0) & (table[:, 1] > 0)]
        top = table[table[:, 1].argsort(descending=True, stable=True)[:count]]
        return [
            {
                "true": names[pair // self.classes],
                "predicted": names[pair % self.classes],
                "mistakes": mistakes,
                "queries": queries,
            }
            for pair, mistakes, queries in top.tolist()
        ]
