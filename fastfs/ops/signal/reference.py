"""The token signal in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.ragged import locate, look_up

# A word that settles the class has no entropy; its signal stops at 1 / this.
LEAST_ENTROPY = 1e-2


def forward(table: Tensor, ids: Tensor, offsets: Tensor, probes: Tensor, entropy: bool) -> Tensor:
    episode, bad = locate(offsets, ids.shape[0])
    used = episode < probes.shape[0]
    rows = look_up(table, ids, used).to(probes.dtype)
    by_class = F.pad(probes, (0, 0, 0, 0, 0, 1)).unbind(1)
    scores = torch.stack([(rows * probe[episode]).sum(1) for probe in by_class], 1)
    if entropy:
        signal = 1 / torch.special.entr(scores.softmax(1)).sum(1).clamp(min=LEAST_ENTROPY)
    else:
        signal = scores.abs().amax(1)
    return torch.where(bad.any(), torch.nan, torch.where(used, signal, 0.0))
