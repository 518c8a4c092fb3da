"""These draw from torch's or numpy's generator, and need classes of one size."""

import numpy as np
import torch

from bench.plain.compiling import compilable


@compilable()
def _skip_taken(ranks):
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


def _distinct(count, take, size, device):
    """[count,take] of range(size), in random order: by ranks, or by the largest random keys."""
    nanoseconds_by_ranks = take * (8000 + count * take / 8)
    if 8 * count * size < nanoseconds_by_ranks:
        return torch.rand(count, size, device=device).topk(take)[1]
    free = torch.arange(size, size - take, -1, device=device)[:, None]
    ranks = torch.rand(take, count, device=device).mul_(free)
    return _skip_taken(ranks.to(torch.int16 if size < 2**15 else torch.int32)).T


def vectorised(rows, bounds, start, seed, count, way, shot, query):
    classes, size = len(bounds) - 1, len(rows) // (len(bounds) - 1)
    chosen = _distinct(count, way, classes, rows.device).long()
    picks = _distinct(count * way, shot + query, size, rows.device).unflatten(0, (count, way))
    first = chosen[..., None] * size
    return chosen, *(rows.take(first + part).flatten(1) for part in picks.split([shot, query], 2))


def forms(shape):
    return [vectorised]


compiled = vectorised


def loop(shape, rows, bounds, start, seed, count, way, shot, query):
    random, by_class = np.random.default_rng(seed), rows.cpu().numpy().reshape(len(bounds) - 1, -1)
    episodes = []
    for _ in range(count):
        chosen = random.permutation(len(by_class))[:way]
        picks = np.stack([random.permutation(by_class[k])[: shot + query] for k in chosen])
        parts = (chosen, picks[:, :shot].flatten(), picks[:, shot:].flatten())
        episodes.append([torch.from_numpy(part).to(rows.device) for part in parts])
    return tuple(map(torch.stack, zip(*episodes, strict=True)))
