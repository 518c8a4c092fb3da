"""The processes of a torch.distributed job, and what they tell each other."""

import datetime
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

# A rank that dies closes its connections, which fails the others at once. The limit is for one
# that falls silent, and is long because a rank may wait for another to train a whole model.
_PATIENCE = datetime.timedelta(hours=6)
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share some work. Alone, nothing is exchanged."""

    rank: int = 0
    count: int = 1

    @classmethod
    def of(cls, sharded: bool) -> "Ranks":
        """Every rank of the default process group if `sharded`; else this process alone."""
        if sharded and dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, items: int, unit: int = 1) -> range:
        """This rank's run of `range(items)`, in whole `unit`s. The first rank's is never empty."""
        size = -(-items // (unit * self.count)) * unit
        return range(min(self.rank * size, items), min((self.rank + 1) * size, items))

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks."""
        return self._exchange(tensor, dist.all_reduce) if self.count > 1 else tensor

    def copy_from(self, rank: int, tensors: Iterable[Tensor]) -> None:
        """Replace each of `tensors` by that of `rank`."""
        for tensor in tensors if self.count > 1 else ():
            self._exchange(tensor, lambda each: dist.broadcast(each, rank))

    def agree(self, value: _Value) -> _Value:
        """Give every rank the first rank's `value`."""
        shared = [value]
        if self.count > 1:
            dist.broadcast_object_list(shared, 0)
        return shared[0]

    @staticmethod
    def _exchange(tensor: Tensor, collective: Callable[[Tensor], object]) -> Tensor:
        sent = tensor.cuda() if dist.get_backend() == "nccl" and tensor.is_cpu else tensor
        sent = sent.contiguous()
        collective(sent)
        return tensor if sent is tensor else tensor.copy_(sent)


def launched() -> bool:
    """Whether this process is one of several, and has been told where they meet."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and {"RANK", "MASTER_ADDR"} <= os.environ.keys()


def spare() -> bool:
    """Whether torchrun itself started this process, and not as the first. Other schedulers set
    RANK for jobs that have nothing to do with each other."""
    return dist.is_available() and dist.is_torchelastic_launched() and os.getenv("RANK", "0") != "0"


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join torchrun's job, if there is one. NCCL carries GPU tensors, and gloo the rest."""
    if not launched():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=_PATIENCE)
    yield
    dist.destroy_process_group()  # not after an error, when it could wait for a dead rank
