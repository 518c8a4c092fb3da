"""Copying the tokens of chosen documents."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable


@compilable(dynamic=True)
def _layout(offsets: Tensor, documents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    starts = offsets.index_select(0, documents)
    lengths = offsets.index_select(0, documents + 1) - starts
    ends = F.pad(lengths.cumsum(0), (1, 0))
    return starts - ends[:-1], lengths, ends


@compilable(dynamic=True)
def _read(ids: Tensor, shifts: Tensor, document: Tensor) -> Tensor:
    places = shifts.index_select(0, document) + torch.arange(len(document), device=ids.device)
    return ids.index_select(0, places)


def shifted(ids: Tensor, offsets: Tensor, documents: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    shifts, lengths, ends = _layout(offsets, documents)
    return _read(ids, shifts, torch.repeat_interleave(lengths)), ends


def summed(ids: Tensor, offsets: Tensor, documents: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """A token's place is one past the last one's, but for a jump where a document begins."""
    shifts, _, ends = _layout(offsets, documents)
    jumps = shifts.diff(prepend=shifts.new_ones(1))
    steps = ids.new_ones(int(ends[-1])).scatter_add_(0, ends[:-1], jumps)
    return ids.index_select(0, steps.cumsum_(0)), ends


def forms(shape: Shape) -> list[Form]:
    return [summed, shifted]
