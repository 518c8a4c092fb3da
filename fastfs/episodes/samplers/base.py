"""The base class of every sampler."""

import copy
import hashlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.batches import UNSEEN, Batch, VariableBatch
from fastfs.errors import InputError
from fastfs.ops.bits import derive
from fastfs.ops.tensors import as_int64

Labels = Tensor | np.ndarray | Sequence[Any]
_Self = TypeVar("_Self", bound="Sampler")

_ROWS_A_DRAW = 2**17


class Sampler(ABC):
    """The base class of the samplers, each of which gives numbered episodes of a data set's rows.

    - `classes` holds the data's sorted distinct labels, and `row_count` its number of rows.
    - `rows` and `pool` are tensors of the rows, and of the places in `classes`, that its episodes
      can have.
    - `supports` and `queries` are an episode's numbers of rows, with any padding.
    - `unseen` is true if some queries are of classes that have no support.
    - `device` is where its batches are.
    """

    classes: list[Any]
    row_count: int
    rows: Tensor
    pool: Tensor
    supports: int
    queries: int
    seed: int
    unseen: int = 0
    device: torch.device
    _episodes_used: int | None = None

    @checks_types
    def to(self: _Self, device: torch.device | str) -> _Self:
        """A sampler of the same episodes on another device."""
        moved = copy.copy(self)
        moved.device = torch.device(device)
        return moved

    @abstractmethod
    def sample(self, start: int, count: int) -> Batch:
        """The batch of episodes `start` to `start + count - 1`."""

    @property
    def fusable(self) -> bool:
        """Internal: whether a kernel may draw its episodes, from `draw_arguments`."""
        return False

    def draw_arguments(self, start: int, count: int) -> tuple[Any, ...]:
        """Internal: the arguments of the op `draw` for these episodes, if it is `fusable`."""
        raise NotImplementedError

    def episode_count(self, start: int, wanted: int | None) -> int:
        """Internal: how many episodes to take from `start`. That is `wanted`, or a default."""
        return 1000 if wanted is None else at_least("episodes", wanted, 1)

    def for_first(self: _Self, episodes: int) -> _Self:
        """Internal: the same sampler, for a caller that takes no episodes but the first ones."""
        marked = copy.copy(self)
        marked._episodes_used = episodes
        return marked

    def used_rows(self) -> Tensor:
        """Internal: its `rows`, less any that the episodes of `for_first` do not have."""
        if self._episodes_used is None:
            return self.rows
        used = torch.zeros(self.row_count + 1, dtype=torch.bool, device="cpu")
        for batch in self.batches(0, self._episodes_used):
            used[batch.support] = used[batch.query] = True  # padding marks the last
        return self.rows[used.to(self.rows.device)[self.rows]]

    def with_name_rows(self: _Self) -> _Self:
        """Internal: a copy that counts a further row for each class, for a model to prepare."""
        wider, rows = copy.copy(self), self.used_rows()
        wider.rows = torch.cat([rows, self.pool.unique().to(rows.device) + self.row_count])
        wider.row_count, wider._episodes_used = self.row_count + len(self.classes), None
        return wider

    def halves(self, number: int) -> list["Sampler"]:
        """Internal: two samplers like it, each with its own half of every class's rows."""
        raise InputError(
            "a list of episodes has fixed rows, so `resamples=` cannot be used with it"
        )

    def strata(self, start: int, count: int) -> tuple[Tensor, Tensor]:
        """Internal: each row's stratum [row_count], and each stratum's shot, on the CPU.

        The rows of a stratum could stand in for one another in these episodes. Stratum 0 has the
        rows that they never take.
        """
        strata = torch.zeros(self.row_count, dtype=torch.int64, device="cpu")
        supports, episodes = strata.new_zeros(2, len(self.classes) + 1)
        for batch in self.batches(start, count):
            for rows, slots in (batch[3:], batch[1:3]):
                found = 1 + batch.classes.gather(1, slots.clamp(min=0))[slots >= 0]
                strata[rows[slots >= 0]] = found
            supports += found.bincount(minlength=len(supports))
            episodes += (1 + batch.classes).flatten().bincount(minlength=len(episodes))
        return strata, supports / episodes.clamp(min=1)

    def described(self, start: int, count: int) -> Iterator[dict[str, Any]]:
        """Internal: each episode as a ListSampler takes it. It has its "episode" number, the labels
        of its "classes", each class's "support" and "query" rows, and any "unseen" queries."""
        return describe(self.batches(start, count), self.classes, start)

    def fingerprint(self, start: int, count: int) -> str:
        """Internal: a hash of which rows each episode has, in which role, and which share a class.

        The order within an episode and the kind of sampler do not count. Stored results hold this
        hash, so it can never change.
        """
        digest = hashlib.sha256(self.row_count.to_bytes(8, "little"))
        rows = torch.arange(self.row_count + 1)  # padding reads the last
        tables = [derive(rows, role).masked_fill(rows == rows[-1], 0) for role in (0, 1)]
        for batch in self.batches(start, count):
            sums = rows.new_zeros(len(batch.classes), batch.classes.shape[1] - UNSEEN)
            sums.scatter_add_(1, batch.support_labels - UNSEEN, tables[0][batch.support])
            sums.scatter_add_(1, batch.query_labels - UNSEEN, tables[1][batch.query])
            # Counter -1 scrambles a sum and leaves zero as it is, so absent classes add nothing.
            digest.update(derive(sums, -1).sum(1).numpy().astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def batches(self, start: int, count: int) -> Iterator[VariableBatch]:
        """Internal: these episodes on the CPU, in batches of a moderate size."""
        sampler, size = self.to("cpu"), max(1, _ROWS_A_DRAW // (self.supports + self.queries))
        for first in range(start, start + count, size):
            yield sampler.sample(first, min(size, start + count - first)).labelled()


def describe(
    batches: Iterable[VariableBatch], labels: Sequence[Any], start: int
) -> Iterator[dict[str, Any]]:
    """`Sampler.described` for batches whose `classes` index `labels`, from episode `start`."""
    number = start
    for batch in batches:
        way = batch.classes.shape[1]
        parts = (_by_class(*pair, way) for pair in (batch[1:3], batch[3:]))
        for classes, support, query in zip(batch.classes.tolist(), *parts, strict=True):
            names = [labels[code] for code in classes if code >= 0]
            episode: dict[str, Any] = {"episode": number, "classes": names}
            episode |= {"support": support[: len(names)], "query": query[: len(names)]}
            yield episode | ({"unseen": query[way]} if query[way] else {})
            number += 1


def _by_class(rows: Tensor, labels: Tensor, way: int) -> Iterator[list[list[int]]]:
    """For each episode, a list of rows for each of `way` classes, and then one of the unseen."""
    slots, order = (labels % (way - UNSEEN)).sort(stable=True)  # negative labels come last
    starts = torch.searchsorted(slots, torch.arange(way - UNSEEN).repeat(len(slots), 1))
    for listed, bounds in zip(rows.gather(1, order).tolist(), starts.tolist(), strict=True):
        yield [listed[first:end] for first, end in pairwise(bounds)]


def signed_seed(seed: int) -> int:
    try:
        return as_int64("seed", operator.index(seed))
    except ValueError as error:
        raise InputError(str(error)) from None


def encode_labels(labels: Labels) -> tuple[list[Any], Tensor]:
    """Give the sorted distinct labels, and each row's place among them."""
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
