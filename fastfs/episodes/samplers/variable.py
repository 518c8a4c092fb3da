"""Episodes of uneven ways, shots and queries, as a pure function of (seed, index)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.batches import PADDING, UNSEEN, VariableBatch
from fastfs.episodes.samplers.base import Labels, encode_labels, signed_seed
from fastfs.episodes.samplers.fixed import EpisodeSampler, RandomSampler
from fastfs.errors import InputError
from fastfs.ops.bits import below, derive, shift_right
from fastfs.ops.draw.function import draw
from fastfs.ops.draw.reference import _shuffled_prefix
from fastfs.ops.tensors import as_int64

_ROWS_AHEAD = 2**16  # a draw costs more than a few episodes do, so a small one is made larger
# Counters of an episode's key. Its rows take those from 1 up.
_CLASSES, _GROUP, _WAY, _SHOTS, _GAMMAS, _POWERS, _ROUNDING = 0, -2, -3, -4, -5, -6, -7


class VariableSampler(RandomSampler):
    """Draws episodes whose sizes vary. Episode `i` depends only on the arguments and `i`.

    With fixed sizes and even queries, that is episode `i` of an `EpisodeSampler`.

    - `way` and `shot` are each a number, or an inclusive `(low, high)` to draw from evenly. `shot`
      is drawn for each class.
    - `queries` is an episode's total, which its classes share evenly.
    - `dirichlet` shares them by proportions from a Dirichlet distribution of this concentration
      instead. What a class has too few rows for goes to the others.
    - `unseen` is a number of further classes that give queries and no support. Every class then has
      at least one query.
    - `groups` [rows] has a number or a string for each row, such as its language. An episode keeps
      to one group, and all groups are equally likely.

    `labels` [rows] and the other arguments are those of `EpisodeSampler`. In each group that it is
    in, a class needs rows for the highest `shot`, plus an even share of the queries at the lowest
    `way`.

    `evaluate` gives a head the highest `way`, and support that is padded with zero rows of label
    -1. Its accuracy is over the queries of seen classes.
    """

    @checks_types
    def __init__(
        self,
        labels: Labels,
        *,
        way: int | Sequence[int] = 5,
        shot: int | Sequence[int] = 5,
        queries: int = 75,
        dirichlet: float | None = None,
        unseen: int = 0,
        groups: Labels | None = None,
        seed: int = 0,
        classes: Iterable[Any] | None = None,
        skip_small: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        self.way, self.shot = as_range("way", way), as_range("shot", shot)
        self.unseen = at_least("unseen", unseen, 0)
        self._slots = self.way[1] + self.unseen
        self.queries = at_least("queries", queries, self._slots if self.unseen else 1)
        if dirichlet is not None and not 0 < dirichlet < math.inf:
            raise InputError(f"`dirichlet=` must be a positive number; got {dirichlet}")
        self.dirichlet = dirichlet
        self.device = labels.device if isinstance(labels, Tensor) else torch.device("cpu")
        # An even sampler of the largest episodes checks the classes and lays out their rows.
        sizes: dict[str, Any] = {"way": self._slots, "shot": self.shot[1], "skip_small": skip_small}
        sizes["query"] = -(-self.queries // (self.way[0] + self.unseen))
        whole = EpisodeSampler(labels, seed=seed, classes=classes, names=names, **sizes).to("cpu")
        self.supports, self._need = self.way[1] * self.shot[1], whole.shot + whole.query
        self._mean_shot = sum(self.shot) / 2
        self.classes, self.row_count, self.seed = whole.classes, whole.row_count, whole.seed
        parts = [(whole.rows, whole.bounds.diff(), whole.pool)]
        parts = parts if groups is None else _by_group(whole, groups, sizes, names)
        # A cell is one class's rows within one group.
        self.rows, cell_sizes, self.pool = map(torch.cat, zip(*parts, strict=True))
        self.bounds = F.pad(cell_sizes.cumsum(0), (1, 0))
        self._cells = F.pad(torch.tensor([len(part[2]) for part in parts]).cumsum(0), (1, 0))
        self._ahead: tuple[Tensor, range, Any] = (self.rows, range(0), None)  # the last draw

    def sample(self, start: int, count: int) -> VariableBatch:
        """The `VariableBatch` of episodes `start` to `start + count - 1`."""
        start, count = at_least("start", start, 0), at_least("count", count, 0)
        rows, held, batch = self._ahead
        if rows is not self.rows or start not in held or start + count > held.stop:
            fitting = _ROWS_AHEAD // (max(count, 1) * (self.supports + self.queries))
            size = count * max(fitting, 1) if held else count  # a first call may be the only one
            held, batch = range(start, start + size), self._draw(start, size)
            if fitting > 1:
                self._ahead = self.rows, held, batch
        wanted = (each[start - held.start :][:count] for each in batch)
        return VariableBatch(*(each.to(self.device, copy=True) for each in wanted))

    def _draw(self, start: int, count: int) -> VariableBatch:
        """Draw episodes on the CPU, with the keys that csrc/draw.h gives them."""
        seed, start = signed_seed(self.seed), as_int64("start", start)
        keys = derive(derive(self.rows.new_full((), seed), 0), torch.arange(count) + start)[:, None]
        slots = torch.arange(self._slots)
        group = _between(derive(keys, _GROUP), (0, len(self._cells) - 2))
        first, end = self._cells[group], self._cells[group + 1]
        cells = first + _shuffled_prefix(derive(keys, _CLASSES), end - first, self._slots)[:, 0]
        way = _between(derive(keys, _WAY), self.way)
        seen, used = slots < way, slots < way + self.unseen
        shots = _between(derive(derive(keys, _SHOTS), slots), self.shot) * seen
        sizes = self.bounds[cells + 1] - self.bounds[cells]
        queries = _within(self._shares(keys, used), (sizes - shots) * used)
        most = int((shots + queries).max()) if count else 1
        # Each slot's first rows [count,slots,most]. The kernel needs one group, and all to exist.
        if len(self._cells) == 2 and count and most <= sizes.min():
            episodes = torch.tensor(start), seed, count, self._slots, most, 0
            picks = draw(self.rows, self.bounds, *episodes)[1].view(count, self._slots, most)
        else:
            picks = _shuffled_prefix(derive(keys, slots + 1), sizes, most)
            picks = self.rows[(self.bounds[cells, None] + picks).clamp(0, len(self.rows) - 1)]
        support = self._packed(picks, 0 * shots, shots, self.supports)
        query, labels = self._packed(picks, shots, queries, self.queries)
        classes = self.pool[cells].masked_fill(~seen, PADDING)[:, : self.way[1]]
        return VariableBatch(classes, *support, query, labels.masked_fill(labels >= way, UNSEEN))

    def _shares(self, keys: Tensor, used: Tensor) -> Tensor:
        """Each slot's number of queries [count,slots], from keys [count,1]."""
        slots, classes = torch.arange(self._slots), used.sum(1, keepdim=True)
        if self.dirichlet is None:
            return (self.queries // classes + (slots < self.queries % classes)) * used
        from scipy.special import gammaincinv

        # Gamma(a) is Gamma(a + 1) times U^(1/a), whose logarithm a small `a` cannot underflow.
        gammas, powers = (_uniform(derive(derive(keys, of), slots)) for of in (_GAMMAS, _POWERS))
        logs = powers.log() / self.dirichlet
        logs[used] += torch.from_numpy(
            np.log(gammaincinv(self.dirichlet + 1, gammas[used].numpy()))
        )
        ends = logs.masked_fill(~used, -math.inf).softmax(1).cumsum(1)
        given = used * min(self.unseen, 1)  # so that accuracy and AUROC both have queries
        rest = self.queries - given.sum(1, keepdim=True)
        # One random offset for all the ends keeps the total, and each share's mean.
        ends = (ends / ends[:, -1:] * rest + _uniform(derive(keys, _ROUNDING))).long().minimum(rest)
        return given + F.pad(ends, (1, 0)).diff()

    def _packed(
        self, picks: Tensor, skipped: Tensor, sizes: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        """Rows and slots [count,width]: of each slot's picks, `sizes` after the `skipped`."""
        ends, places = sizes.cumsum(1), torch.arange(width).repeat(len(sizes), 1)
        padding = places >= ends[:, -1:]
        slots = torch.searchsorted(ends, places, right=True).masked_fill(padding, 0)
        within = (places + (skipped + sizes - ends).gather(1, slots)).masked_fill(padding, 0)
        rows = picks.flatten(1).gather(1, slots * picks.shape[2] + within)
        return rows.masked_fill(padding, PADDING), slots.masked_fill(padding, PADDING)


def encode_groups(groups: Labels) -> tuple[list[Any], Tensor]:
    try:
        return encode_labels(groups)
    except InputError as error:
        raise InputError(f"`groups=` are read as labels are: {error}") from None


def _by_group(
    whole: EpisodeSampler, groups: Labels, sizes: dict[str, Any], names: Sequence[Any] | None
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The rows, their cells' sizes and those cells' classes, of each group with rows to draw."""
    distinct, codes = encode_groups(groups)
    if len(codes) != whole.row_count:
        raise InputError(f"there are {whole.row_count} labels, but `groups=` has {len(codes)}")
    codes, order = codes[whole.rows].sort(stable=True)
    classes = whole.pool.repeat_interleave(whole.bounds.diff())
    used, counts = (each.tolist() for each in codes.unique_consecutive(return_counts=True))
    parts, names = [], whole.classes if names is None else names
    for code, members in zip(used, order.split(counts), strict=True):
        rows, labels = whole.rows[members], classes[members]
        present = labels.unique()
        try:
            part = EpisodeSampler(labels, names=[names[i] for i in present], **sizes)
        except InputError as error:
            raise InputError(f"in group {distinct[code]!r}, {error}") from None
        parts.append((rows[part.rows], part.bounds.diff(), present[part.pool]))
    return parts


def _within(wanted: Tensor, room: Tensor) -> Tensor:
    """Cap each class's queries at its `room`, and give the rest to the first that have some."""
    excess, spare = (wanted - room).clamp(min=0), (room - wanted).clamp(min=0)
    left = excess.sum(1, keepdim=True) - (spare.cumsum(1) - spare)
    return wanted - excess + left.clamp(min=0).minimum(spare)


def as_range(name: str, given: Any) -> tuple[int, int]:
    ends = given if isinstance(given, tuple | list) else (given, given)
    if len(ends) != 2:
        raise InputError(f"`{name}=` must be a number or (low, high); got {given!r}")
    low = at_least(name, ends[0], 1)
    return low, at_least(f"the high end of {name}", ends[1], low)


def _between(bits: Tensor, ends: tuple[int, int]) -> Tensor:
    return ends[0] + below(bits, bits.new_full((), ends[1] - ends[0] + 1))


def _uniform(bits: Tensor) -> Tensor:
    """Uniform float64 numbers, strictly between 0 and 1."""
    return (shift_right(bits, 12).double() + 0.5) / 2**52
