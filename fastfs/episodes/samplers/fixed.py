"""Episodes as a pure function of (seed, index)."""

import copy
import operator
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.errors import InputError
from fastfs.ops.bits import derive
from fastfs.ops.draw.function import STREAM_VERSION, draw
from fastfs.ops.tensors import as_indices, as_int64

Labels = Tensor | np.ndarray | Sequence[Any]


class EpisodeBatch(NamedTuple):
    """The rows of `count` episodes, as int64 tensors.

    - `classes` [count, way] index the sampler's `classes`.
    - `support` [count, way * shot] and `query` [count, way * query] are row numbers, class by
      class.
    """

    classes: Tensor  # [count,way]
    support: Tensor  # [count,way*shot]
    query: Tensor  # [count,way*query]


class EpisodeSampler:
    """Draws `way` classes, then `shot` support and `query` query rows of each, none twice.

    Episode `i` depends only on the labels, the sizes, `seed` and `i`.

    - `labels` [rows] is a tensor, an array or a list, with a number or a string for each row.
      Episodes are on its device.
    - `query` may be 0. Changing it leaves an episode's classes and support as they were.
    - `seed` is any 64-bit integer.
    - `classes` lists the labels to draw from, which are by default all of them.
    - `skip_small` leaves out classes with under `shot + query` rows, which are otherwise refused.
    - `names`, one for each distinct label, are what an error calls the classes.

    The sampler's attribute `classes` holds the sorted distinct labels.
    """

    stream_version = STREAM_VERSION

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
        self.shot = at_least("shot", shot, 1)
        self.query = at_least("query", query, 0)
        self.seed = operator.index(seed)
        self._signed_seed = signed_seed(self.seed)
        self.classes, codes = _encode(labels)  # the sorted distinct labels, and each row's index
        self.row_count = len(codes)
        sizes = torch.bincount(codes)
        usable = self._usable(sizes, classes, skip_small, self.classes if names is None else names)
        rows = codes.argsort(stable=True)
        device = labels.device if isinstance(labels, Tensor) else None
        self._rows = rows[usable.repeat_interleave(sizes)].to(device)
        self._bounds = F.pad(sizes[usable].cumsum(0), (1, 0)).to(device)
        self._pool = usable.nonzero().flatten().to(device)

    @property
    def device(self) -> torch.device:
        """Where the episodes are drawn."""
        return self._rows.device

    @checks_types
    def to(self, device: torch.device | str) -> "EpisodeSampler":
        """A sampler of the same episodes on another device."""
        moved = copy.copy(self)
        moved._rows, moved._bounds = self._rows.to(device), self._bounds.to(device)
        moved._pool = self._pool.to(device)
        return moved

    def sample(self, start: int | Tensor, count: int) -> EpisodeBatch:
        """The `EpisodeBatch` of episodes `start` to `start + count - 1`.

        `start` may be a tensor [], which the host does not read, so a GPU need not wait.
        """
        slots, support, query = draw(*self._draw_arguments(start, count))
        return EpisodeBatch(self._pool[slots], support, query)

    @cached_property
    def _checksum(self) -> int:
        """Of which rows each class has."""
        return zlib.crc32(torch.cat([self._bounds, self._rows]).numpy(force=True).tobytes())

    def _keys(self, start: int, count: int) -> Tensor:
        """Each episode's key in csrc/draw.h: [count]."""
        stream = derive(self._rows.new_full((), self._signed_seed), 0)
        return derive(stream, torch.arange(count, device=self.device) + as_int64("start", start))

    def _draw_arguments(self, start: int | Tensor, count: int) -> tuple[Any, ...]:
        if isinstance(start, Tensor):
            if start.numel() != 1:
                raise InputError(f"start must be one number; got shape {list(start.shape)}")
            first = as_indices("start", start).reshape(()).to(self.device)
        else:
            first = self._rows.new_full((), as_int64("start", at_least("start", start, 0)))
        sizes = (at_least("count", count, 0), self.way, self.shot, self.query)
        return self._rows, self._bounds, first, self._signed_seed, *sizes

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
        need = self.shot + self.query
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


def signed_seed(seed: int) -> int:
    try:
        return as_int64("seed", operator.index(seed))
    except ValueError as error:
        raise InputError(str(error)) from None


def _encode(labels: Labels) -> tuple[list[Any], Tensor]:
    values = labels.numpy(force=True) if isinstance(labels, Tensor) else np.asarray(labels)
    if values.dtype.kind in "USf" and not isinstance(labels, Tensor | np.ndarray):
        values = np.asarray(labels, dtype=object)  # numpy would turn NaN into "nan", and 1 into "1"
    if values.ndim != 1:
        raise InputError(f"labels must hold one label per row; got shape {list(values.shape)}")
    if len(values) == 0:
        raise InputError("labels is empty: there are no rows to draw from")
    try:
        if (missing := values != values).any():
            raise InputError(f"row {missing.argmax()} has no label: it is NaN")
        distinct, codes = np.unique(values, return_inverse=True)
    except TypeError:
        raise InputError("labels must be all numbers or all strings, with none missing") from None
    return distinct.tolist(), torch.from_numpy(codes).long()
