"""Episodes as a DataLoader's batches."""

import zlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.utils.data import Sampler

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.samplers.fixed import EpisodeSampler
from fastfs.errors import InputError

_STATE_VERSION = 1


class EpisodeBatchSampler(Sampler[list[int]]):
    """A DataLoader's `batch_sampler`: the row numbers of `batch_size` episodes at a time.

    A batch lists the support rows and then the query rows of each of its episodes, and `split`
    takes it apart again. The last batch may have fewer episodes.

    An epoch is `episodes` episodes of `sampler` over all ranks, so it must be a multiple of their
    number. `rank` and `world_size` default to those of `torch.distributed`. Each epoch has new
    episodes unless `repeat` is set, as for validation. The object can be pickled.
    """

    _upcoming: int

    @checks_types
    def __init__(
        self,
        sampler: EpisodeSampler,
        episodes: int,
        *,
        batch_size: int = 1,
        repeat: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InputError("give both rank and world_size, or neither")
        self._shard = None
        if rank is not None and world_size is not None:
            rank = at_least("rank", rank, 0)
            self._shard = Ranks(rank, at_least("world_size", world_size, rank + 1))
        source = self._source = sampler.to("cpu")
        self._episodes = at_least("episodes", episodes, 1)
        self._batch_size = at_least("batch_size", batch_size, 1)
        self._repeat = repeat
        self._identity = {
            "format_version": _STATE_VERSION,
            "stream_version": source.stream_version,
            "labels_checksum": zlib.crc32(torch.cat([source.bounds, source.rows]).numpy().data),
            "episodes": self._episodes,
            "seed": source.seed,
            "way": source.way,
            "shot": source.shot,
            "query": source.query,
        }
        self._seek(0)

    def __len__(self) -> int:
        """Batches in a whole epoch, on each rank."""
        return -(-self._episodes // (self._batch_size * self._ranks().count))

    def __iter__(self) -> Iterator[list[int]]:
        rank, ranks = self._ranks().rank, self._ranks().count
        position = self._began = self._upcoming
        end = self._epoch_end()
        if (end - position) % ranks:
            raise InputError(
                f"{end - position} episodes cannot be shared equally among {ranks} ranks, and "
                "DDP hangs on unequal shares"
            )
        self._upcoming = 0 if self._repeat else end
        while position < end:
            count = min(self._batch_size, (end - position) // ranks)
            batch = self._source.sample(position + rank * count, count)
            self._position = position = position + count * ranks
            yield torch.cat([batch.support, batch.query], 1).flatten().tolist()

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Splits a batch's `rows` [B * way * (shot + query), ...], loaded or encoded, by episode.

        It gives the support [B, way * shot, ...], its labels [B, way * shot], the queries
        [B, way * query, ...] and their labels [B, way * query]. Labels are int64, from 0 to
        `way - 1`.
        """
        way, shot, query = self._source.way, self._source.shot, self._source.query
        size = way * (shot + query)
        if not isinstance(rows, Tensor):
            raise TypeError(f"split takes one tensor of the batch, not a {type(rows).__name__}")
        if rows.dim() < 1 or rows.shape[0] % size:
            raise InputError(f"an episode has {size} rows, but the batch is {list(rows.shape)}")
        count = rows.shape[0] // size
        episodes = rows.unflatten(0, (count, size))
        slots = torch.arange(way, device=rows.device).expand(count, way)
        return (
            episodes[:, : way * shot],
            slots.repeat_interleave(shot, 1),
            episodes[:, way * shot :],
            slots.repeat_interleave(query, 1),
        )

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A place within that epoch that was just loaded is kept.

        Otherwise each loop takes the next epoch or, with `repeat`, the first.
        """
        if not self._repeat and self._upcoming // self._episodes != at_least("epoch", epoch, 0):
            self._seek(int(epoch) * self._episodes)

    @property
    def sampler(self) -> "EpisodeBatchSampler":
        """Itself: Lightning looks for `set_epoch` on a batch sampler's `sampler`."""
        return self

    def state_dict(self, *, consumed: int | None = None) -> dict[str, int]:
        """The place after the last batch handed out, as a dict of integers that all ranks agree on.

        A DataLoader with workers asks for batches ahead of time. With one, pass how many batches
        the running `for` loop has `consumed`.
        """
        position = self._position
        if consumed is not None:
            done = at_least("consumed", consumed, 0) * self._batch_size * self._ranks().count
            position = min(self._began + done, self._epoch_end())
        return {**self._identity, "position": position}

    @checks_types
    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next loop finish the saved epoch, on any ranks that can share the rest of it.

        The state of a sampler with other labels, sizes or seed is refused.
        """
        for name, value in self._identity.items():
            if state.get(name) != value:
                raise InputError(
                    f"the state is of other episodes: its {name} is {state.get(name)}, not {value}"
                )
        position = at_least("position", state["position"], 0)
        self._seek(position % self._episodes if self._repeat else position)

    def _seek(self, position: int) -> None:
        # Episode numbers: where the next loop begins, where the last began, and where that is.
        self._upcoming = self._began = self._position = position

    def _epoch_end(self) -> int:
        return (self._began // self._episodes + 1) * self._episodes

    def _ranks(self) -> Ranks:
        """The rank and world size, read late: a trainer may start its group after the loader."""
        return self._shard or Ranks.of(True)
