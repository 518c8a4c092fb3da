"""Drawing episodes with torch's generator, from classes of one size."""

import torch
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable


@compilable()
def _skip_taken(ranks: Tensor) -> Tensor:
    """From each pick's rank [take,count] among the items still free, to the item."""
    take = len(ranks)
    if torch.compiler.is_compiling():  # one fused pass; updates in place would be a pass each
        items, place = ranks, torch.arange(take, device=ranks.device)[:, None]
        for i in reversed(range(take - 1)):
            items = items + ((items >= ranks[i]) & (place > i))
        return items
    for i in reversed(range(take - 1)):
        later = ranks[i + 1 :]
        later += later >= ranks[i]
    return ranks


def _distinct(count: int, take: int, size: int, device: torch.device) -> Tensor:
    """[count,take] of range(size), in random order: by ranks, or by the largest random keys."""
    nanoseconds_by_ranks = take * (8000 + count * take / 8)
    if 8 * count * size < nanoseconds_by_ranks:
        return torch.rand(count, size, device=device).topk(take)[1]
    free = torch.arange(size, size - take, -1, device=device)[:, None]
    ranks = torch.rand(take, count, device=device).mul_(free)
    return _skip_taken(ranks.to(torch.int16 if size < 2**15 else torch.int32)).T


def vectorised(
    rows: Tensor, bounds: Tensor, start: int, seed: int, count: int, way: int, shot: int, query: int
) -> tuple[Tensor, ...]:
    classes, size = len(bounds) - 1, len(rows) // (len(bounds) - 1)
    chosen = _distinct(count, way, classes, rows.device).long()
    picks = _distinct(count * way, shot + query, size, rows.device).unflatten(0, (count, way))
    first = chosen[..., None] * size
    return chosen, *(rows.take(first + part).flatten(1) for part in picks.split([shot, query], 2))


def forms(shape: Shape) -> list[Form]:
    return [vectorised]
