"""Episodes as a pure function of (seed, index)."""

import copy
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.batches import EpisodeBatch
from fastfs.episodes.samplers.base import Labels, Sampler, encode_labels, signed_seed
from fastfs.episodes.stock import is_stock
from fastfs.errors import InputError
from fastfs.ops.bits import derive
from fastfs.ops.draw.function import STREAM_VERSION, draw
from fastfs.ops.tensors import as_indices, as_int64

_HALVING_STREAM = 1  # of the seed; episodes come from stream 0


class RandomSampler(Sampler):
    """A sampler that draws from each class's rows at random.

    Class `pool[i]` has the rows `rows[bounds[i]:bounds[i + 1]]`, and they are at least `_need`.
    """

    stream_version = STREAM_VERSION
    bounds: Tensor
    _need: int
    _mean_shot: float

    def strata(self, start: int, count: int) -> tuple[Tensor, Tensor]:
        """Internal: the rows that it draws one class from are a stratum."""
        sizes = self.bounds.diff().cpu()
        strata = sizes.new_zeros(self.row_count)
        strata[self.rows.cpu()] = 1 + torch.repeat_interleave(sizes)
        return strata, torch.full((len(sizes) + 1,), self._mean_shot, device="cpu")

    def halves(self, number: int) -> list[Sampler]:
        """Internal: halve each class, in a way that only its rows, the seed and `number` set.

        No row is copied, as one would be by a bootstrap, whose copies could then be each other's
        support and query.
        """
        rows, sizes = self.rows.cpu(), self.bounds.diff().cpu()
        if sizes.min() < 2 * self._need:
            raise InputError(
                f"`resamples=` halves each class, so a class needs twice the {self._need} rows "
                f"that an episode takes from it, but one has {int(sizes.min())}; use fewer queries"
            )
        key = derive(derive(rows.new_full((), signed_seed(self.seed)), _HALVING_STREAM), number)
        owners = torch.repeat_interleave(sizes)
        order = derive(key, rows).argsort()
        order = order[owners[order].argsort(stable=True)]  # class by class, shuffled within each
        ranks = torch.arange(len(rows)) - (sizes.cumsum(0) - sizes)[owners]
        halves = [copy.copy(self), copy.copy(self)]
        for side, half in enumerate(halves):  # an odd row is in neither
            half.rows = rows[order[ranks // (sizes // 2)[owners] == side]].to(self.rows.device)
            half.bounds = F.pad((sizes // 2).cumsum(0), (1, 0)).to(self.rows.device)
        return [*halves]


class EpisodeSampler(RandomSampler):
    """Draws `way` classes, then `shot` support and `query` query rows of each, none twice.

    Episode `i` depends only on the labels, the sizes, `seed` and `i`.

    - `labels` [rows] is a tensor, an array or a list, with a number or a string for each row.
      Episodes are on its device.
    - `query` may be 0. Changing it leaves an episode's classes and support as they were.
    - `seed` is any 64-bit integer.
    - `classes` lists the labels to draw from, which are by default all of them.
    - `skip_small` leaves out classes with under `shot + query` rows, which are otherwise refused.
    - `names`, one for each distinct label, are what an error calls the classes.

    The sampler's attribute `classes` holds the sorted distinct labels, and `device` is where it
    draws.
    """

    @checks_types
    def __init__(
        self,
        labels: Labels,
        *,
        way: int = 5,
        shot: int = 5,
        query: int = 25,
        seed: int = 0,
        classes: Iterable[Any] | None = None,
        skip_small: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        self.way = at_least("way", way, 1)
        self.shot = self._mean_shot = at_least("shot", shot, 1)
        self.query = at_least("query", query, 0)
        self.supports, self.queries = self.way * self.shot, self.way * self.query
        self.seed, self._need = operator.index(seed), self.shot + self.query
        self._signed_seed = signed_seed(self.seed)
        self.classes, codes = encode_labels(labels)
        self.row_count = len(codes)
        sizes = torch.bincount(codes)
        usable = self._usable(sizes, classes, skip_small, self.classes if names is None else names)
        rows = codes.argsort(stable=True)
        device = labels.device if isinstance(labels, Tensor) else None
        self.rows = rows[usable.repeat_interleave(sizes)].to(device)
        self.bounds = F.pad(sizes[usable].cumsum(0), (1, 0)).to(device)
        self.pool = usable.nonzero().flatten().to(device)
        self.device = self.rows.device

    @checks_types
    def to(self, device: torch.device | str) -> "EpisodeSampler":
        """A sampler of the same episodes on another device."""
        moved = copy.copy(self)
        moved.rows, moved.bounds = self.rows.to(device), self.bounds.to(device)
        moved.pool, moved.device = self.pool.to(device), moved.rows.device
        return moved

    def sample(self, start: int | Tensor, count: int) -> EpisodeBatch:
        """The `EpisodeBatch` of episodes `start` to `start + count - 1`.

        `start` may be a tensor [], which the host does not read, so a GPU need not wait.
        """
        slots, support, query = draw(*self.draw_arguments(start, count))
        return EpisodeBatch(self.pool[slots], support, query)

    @property
    def fusable(self) -> bool:
        """Internal: a kernel may draw its episodes, unless a user has changed its methods."""
        return is_stock(self)

    def draw_arguments(self, start: int | Tensor, count: int) -> tuple[Any, ...]:
        """Internal: the arguments of the op `draw` for these episodes."""
        if isinstance(start, Tensor):
            if start.numel() != 1:
                raise InputError(f"start must be one number; got shape {list(start.shape)}")
            first = as_indices("start", start).reshape(()).to(self.device)
        else:
            first = self.rows.new_full((), as_int64("start", at_least("start", start, 0)))
        sizes = (at_least("count", count, 0), self.way, self.shot, self.query)
        return self.rows, self.bounds, first, self._signed_seed, *sizes

    def _usable(
        self, sizes: Tensor, wanted: Iterable[Any] | None, skip_small: bool, names: Sequence[Any]
    ) -> Tensor:
        """Which classes episodes draw from."""
        usable = torch.full_like(sizes, wanted is None, dtype=torch.bool)
        if wanted is not None:
            index = {label: i for i, label in enumerate(self.classes)}
            listed = wanted.tolist() if isinstance(wanted, Tensor | np.ndarray) else list(wanted)
            if missing := [label for label in listed if label not in index]:
                raise InputError(f"no row has the label {missing[0]!r}, which `classes` lists")
            usable[[index[label] for label in listed]] = True
        need = self._need
        small = (usable & (sizes < need)).nonzero().flatten().tolist()
        if small and not skip_small:
            others = f" ({len(small) - 1} more classes are too small)" if small[1:] else ""
            raise InputError(
                f"class {names[small[0]]!r} has {int(sizes[small[0]])} rows, but shot "
                f"{self.shot} and query {self.query} need {need}{others}; lower them, or skip "
                "small classes with `skip_small=True`"
            )
        usable[small] = False
        if (found := int(usable.sum())) < self.way:
            large = f" with {need} rows or more" if small else ""
            raise InputError(
                f"way {self.way} needs {self.way} classes, but there are {found}{large}"
            )
        return usable
