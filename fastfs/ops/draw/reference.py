"""Episode drawing in plain PyTorch, bit for bit as in csrc/draw.h."""

import torch
from torch import Tensor

from fastfs.ops.bits import below, derive


def forward(
    rows: Tensor,
    bounds: Tensor,
    start: Tensor,
    seed: int,
    count: int,
    way: int,
    shot: int,
    query: int,
) -> tuple[Tensor, Tensor, Tensor]:
    indices = start + torch.arange(count, device=rows.device)
    episodes = derive(derive(rows.new_full((), seed), 0), indices)
    keys = derive(episodes[:, None], torch.arange(way + 1, device=rows.device))
    classes = _shuffled_prefix(keys[:, 0], rows.new_full((count,), bounds.shape[0] - 1), way)
    first = bounds[classes]
    picks = first[..., None] + _shuffled_prefix(
        keys[:, 1:], bounds[classes + 1] - first, shot + query
    )
    return classes, rows[picks[..., :shot]].flatten(1), rows[picks[..., shot:]].flatten(1)


def empty_outputs(
    rows: Tensor, count: int, way: int, shot: int, query: int
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        rows.new_empty(count, way),
        rows.new_empty(count, way * shot),
        rows.new_empty(count, way * query),
    )


def _shuffled_prefix(keys: Tensor, sizes: Tensor, take: int) -> Tensor:
    """The first `take` items of a Fisher-Yates shuffle of range(size), for each key."""
    steps = torch.arange(take, device=keys.device)
    targets = steps + below(derive(keys[..., None], steps), sizes[..., None] - steps)
    items = targets.clone()
    for step in reversed(range(take - 1)):  # undo the earlier swaps to see what lay at a target
        later = items[..., step + 1 :]
        later.masked_fill_(later == targets[..., step, None], step)
    return items
