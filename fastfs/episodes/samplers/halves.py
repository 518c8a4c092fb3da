"""A sampler's rows, parted at random into two pools that share none."""

import copy

import torch
import torch.nn.functional as F

from fastfs.episodes.samplers.contents import Sampler
from fastfs.episodes.samplers.fixed import EpisodeSampler, signed_seed
from fastfs.episodes.samplers.listed import ListSampler
from fastfs.errors import InputError
from fastfs.ops.bits import derive

_STREAM = 1  # of the seed; episodes come from stream 0


def halves(sampler: Sampler, number: int) -> list[Sampler]:
    """Two samplers like `sampler`, each with its own half of every class's rows.

    A class's halves depend only on its rows, the seed and `number`. No row is copied, as one
    would be by a bootstrap, whose copies could then be each other's support and query.
    """
    if isinstance(sampler, ListSampler):
        raise InputError(
            "a list of episodes has fixed rows, so `resamples=` cannot be used with it"
        )
    even = sampler if isinstance(sampler, EpisodeSampler) else sampler._whole
    rows, sizes, need = sampler._rows.cpu(), sampler._bounds.diff().cpu(), even.shot + even.query
    if sizes.min() < 2 * need:
        raise InputError(
            f"`resamples=` halves each class, so a class needs twice the {need} rows that an "
            f"episode takes from it, but one has {int(sizes.min())}; use fewer queries"
        )
    key = derive(derive(rows.new_full((), signed_seed(sampler.seed)), _STREAM), number)
    owners = torch.repeat_interleave(sizes)
    order = derive(key, rows).argsort()
    order = order[owners[order].argsort(stable=True)]  # class by class, shuffled within each
    ranks = torch.arange(len(rows)) - (sizes.cumsum(0) - sizes)[owners]
    found = []
    for side in (0, 1):  # an odd row is in neither
        half = copy.copy(sampler)
        half._rows = rows[order[ranks // (sizes // 2)[owners] == side]].to(sampler._rows.device)
        half._bounds = F.pad((sizes // 2).cumsum(0), (1, 0)).to(sampler._rows.device)
        found.append(half)
    return list(found)
