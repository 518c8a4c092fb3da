"""Fused evaluation on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops import native
from fastfs.ops.native import extension


def supports(dtype: torch.dtype, way: int, shot: int, width: int) -> bool:
    """Half features are widened episode by episode, by the reference, not all at once."""
    return dtype in (torch.float32, torch.float64)


def forward(
    features: Tensor,
    rows: Tensor,
    bounds: Tensor,
    start: Tensor,
    seed: int,
    count: int,
    way: int,
    shot: int,
    query: int,
    head: str,
    lam: float,
) -> Tensor:
    out = rows.new_empty(count, dtype=torch.float32)
    draw = extension.Draw(int(start), seed, way, shot, query)
    inputs = (native.rows(features), rows, bounds, draw, getattr(extension.Head, head), lam)
    extension.episodes_forward(*inputs, out, torch.get_num_threads())
    return out
