"""Fused evaluation on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops import native
from fastfs.ops.native import extension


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
    inputs = (native.stored_rows(features), rows, bounds, draw, getattr(extension.Head, head), lam)
    extension.episodes_forward(*inputs, out, torch.get_num_threads())
    return out
