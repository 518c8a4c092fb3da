"""Picking documents in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.ragged import locate


def forward(ids: Tensor, offsets: Tensor, documents: Tensor, ends: Tensor, room: int) -> Tensor:
    if ids.shape[0] == 0:
        return ids.new_zeros(room)
    slot, _ = locate(ends, room)
    used = slot < documents.shape[0]
    shift = F.pad(offsets[documents] - ends[:-1], (0, 1))
    return ids[(torch.arange(room, device=ids.device) + shift[slot]) * used] * used
