"""Picking documents on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows


def forward(ids: Tensor, offsets: Tensor, documents: Tensor, ends: Tensor, room: int) -> Tensor:
    out = ids.new_empty(room)
    inputs = (rows(ids), rows(offsets), rows(documents), rows(ends))
    extension.gather_forward(*inputs, out, torch.get_num_threads())
    return out
