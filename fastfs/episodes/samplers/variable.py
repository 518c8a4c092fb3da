"""Episodes of uneven ways, shots and queries, as a pure function of (seed, index)."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.samplers.fixed import EpisodeSampler, Labels, _encode
from fastfs.errors import InputError
from fastfs.ops.bits import below, derive, shift_right
from fastfs.ops.draw.function import draw
from fastfs.ops.draw.reference import _shuffled_prefix
from fastfs.ops.tensors import as_int64

PADDING, UNSEEN = -1, -2
# Counters of an episode's key. Its rows take those from 1 up.
_CLASSES, _GROUP, _WAY, _SHOTS, _GAMMAS, _POWERS, _ROUNDING = 0, -2, -3, -4, -5, -6, -7


class VariableBatch(NamedTuple):
    """The rows of `count` uneven episodes, as int64 tensors. Rows come class by class.

    - `classes` [count, way] index the sampler's `classes`.
    - `support` [count, way * shot] and `query` [count, queries] are row numbers.
    - `support_labels` and `query_labels` have those two shapes, and index the episode's `classes`.
      A query of an unseen class has the label -2.

    Here `way` and `shot` are the highest that can be drawn. A smaller episode is padded with -1, at
    the end.
    """

    classes: Tensor  # [count, most ways]
    support: Tensor  # [count, most ways * most shots]
    support_labels: Tensor
    query: Tensor  # [count, queries]
    query_labels: Tensor  # -2 for a query of an unseen class


class VariableSampler:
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

    stream_version = EpisodeSampler.stream_version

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
        self.way, self.shot = _range("way", way), _range("shot", shot)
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
        self._whole = whole
        self.classes, self.row_count, self.seed = whole.classes, whole.row_count, whole.seed
        parts = [(whole._rows, whole._bounds.diff(), whole._pool)]
        parts = parts if groups is None else _by_group(whole, groups, sizes, names)
        # A cell is one class's rows within one group.
        self._rows, cell_sizes, self._pool = map(torch.cat, zip(*parts, strict=True))
        self._bounds = F.pad(cell_sizes.cumsum(0), (1, 0))
        self._cells = F.pad(torch.tensor([len(part[2]) for part in parts]).cumsum(0), (1, 0))

    def to(self, device: torch.device | str) -> "VariableSampler":
        """A sampler of the same episodes on another device. They are still drawn on the CPU."""
        moved = copy.copy(self)
        moved.device = torch.device(device)
        return moved

    def sample(self, start: int, count: int) -> VariableBatch:
        """The `VariableBatch` of episodes `start` to `start + count - 1`."""
        keys = self._whole._keys(at_least("start", start, 0), at_least("count", count, 0))[:, None]
        slots = torch.arange(self._slots)
        group = _between(derive(keys, _GROUP), (0, len(self._cells) - 2))
        first, end = self._cells[group], self._cells[group + 1]
        cells = first + _shuffled_prefix(derive(keys, _CLASSES), end - first, self._slots)[:, 0]
        way = _between(derive(keys, _WAY), self.way)
        seen, used = slots < way, slots < way + self.unseen
        shots = _between(derive(derive(keys, _SHOTS), slots), self.shot) * seen
        sizes = self._bounds[cells + 1] - self._bounds[cells]
        queries = _within(self._shares(keys, used), (sizes - shots) * used)
        most = int((shots + queries).max()) if count else 1
        if len(self._cells) == 2 and count and most <= sizes.min():
            picks = self._picks_of_the_kernel(start, count, most)
        else:
            picks = _shuffled_prefix(derive(keys, slots + 1), sizes, most)
            picks = self._rows[(self._bounds[cells, None] + picks).clamp(0, len(self._rows) - 1)]
        support = self._packed(picks, 0 * shots, shots, self.way[1] * self.shot[1])
        query, labels = self._packed(picks, shots, queries, self.queries)
        classes = self._pool[cells].masked_fill(~seen, PADDING)[:, : self.way[1]]
        found = (classes, *support, query, labels.masked_fill(labels >= way, UNSEEN))
        return VariableBatch(*(each.to(self.device) for each in found))

    def _picks_of_the_kernel(self, start: int, count: int, most: int) -> Tensor:
        """Each slot's first rows [count,slots,most], if there is one group and they all exist."""
        first, seed = torch.tensor(as_int64("start", start)), self._whole._signed_seed
        rows = draw(self._rows, self._bounds, first, seed, count, self._slots, most, 0)[1]
        return rows.view(count, self._slots, most)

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


def _by_group(
    whole: EpisodeSampler, groups: Labels, sizes: dict[str, Any], names: Sequence[Any] | None
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The rows, their cells' sizes and those cells' classes, of each group with rows to draw."""
    try:
        distinct, codes = _encode(groups)
    except InputError as error:
        raise InputError(f"`groups=` are read as labels are: {error}") from None
    if len(codes) != whole.row_count:
        raise InputError(f"there are {whole.row_count} labels, but `groups=` has {len(codes)}")
    codes, order = codes[whole._rows].sort(stable=True)
    classes = whole._pool.repeat_interleave(whole._bounds.diff())
    used, counts = (each.tolist() for each in codes.unique_consecutive(return_counts=True))
    parts, names = [], whole.classes if names is None else names
    for code, members in zip(used, order.split(counts), strict=True):
        rows, labels = whole._rows[members], classes[members]
        present = labels.unique()
        try:
            part = EpisodeSampler(labels, names=[names[i] for i in present], **sizes)
        except InputError as error:
            raise InputError(f"in group {distinct[code]!r}, {error}") from None
        parts.append((rows[part._rows], part._bounds.diff(), present[part._pool]))
    return parts


def _within(wanted: Tensor, room: Tensor) -> Tensor:
    """What a class has no rows for goes to the first classes that have some to spare."""
    excess, spare = (wanted - room).clamp(min=0), (room - wanted).clamp(min=0)
    left = excess.sum(1, keepdim=True) - (spare.cumsum(1) - spare)
    return wanted - excess + left.clamp(min=0).minimum(spare)


def _range(name: str, given: Any) -> tuple[int, int]:
    ends = given if isinstance(given, tuple | list) else (given, given)
    if len(ends) != 2:
        raise InputError(f"`{name}=` must be a number or (low, high); got {given!r}")
    low = at_least(name, ends[0], 1)
    return low, at_least(f"the high end of {name}", ends[1], low)


def _between(bits: Tensor, ends: tuple[int, int]) -> Tensor:
    return ends[0] + below(bits, bits.new_full((), ends[1] - ends[0] + 1))


def _uniform(bits: Tensor) -> Tensor:
    """Float64, strictly between 0 and 1."""
    return (shift_right(bits, 12).double() + 0.5) / 2**52
