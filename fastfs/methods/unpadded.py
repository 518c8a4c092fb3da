"""Uneven episodes for code that knows nothing of padding, which takes one layout at a time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.episodes.batches import Batch, PlainBatch, VariableBatch


def layouts(labels: Tensor) -> list[tuple[Tensor, Tensor, int]]:
    """For each distinct row of the padded `labels` [count,n]: its episodes, labels and way."""
    if (labels == labels[0]).all():
        distinct, places = labels[:1], labels.new_zeros(len(labels))
    else:
        distinct, places = labels.unique(dim=0, return_inverse=True)
    return [
        ((places == place).nonzero()[:, 0], layout[layout >= 0], int(layout.max()) + 1)
        for place, layout in enumerate(distinct)
    ]


def by_layout(
    labels: Tensor, way: int, logits_of: Callable[[Tensor, Tensor, int], Tensor]
) -> Tensor:
    """Logits [count,q,way] from a call for each of the `layouts`. An absent class gets -inf."""
    found = layouts(labels)
    parts = [F.pad(logits_of(*each), (0, way - each[2]), value=-torch.inf) for each in found]
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts)[torch.cat([each[0] for each in found]).argsort()]


def part_of(batch: VariableBatch, episodes: Tensor, labels: Tensor, way: int) -> PlainBatch:
    """The episodes of one of its `layouts`."""
    classes, support = batch.classes[episodes, :way], batch.support[episodes, : len(labels)]
    return PlainBatch.of(classes, support, labels, batch.query[episodes])


def without_padding(forward: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    """Lets a model's `forward` take a VariableBatch. It gets labels from `shared_labels`."""

    @functools.wraps(forward)
    def call(model: Any, batch: Batch) -> Tensor:
        if not batch.padded:
            return forward(model, batch)
        batch = batch.labelled()
        labels, way = batch.support_labels, batch.classes.shape[1]
        return by_layout(labels, way, lambda *layout: forward(model, part_of(batch, *layout)))

    return call
