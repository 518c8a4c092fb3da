"""The token signal on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows, stored_rows
from fastfs.ops.signal.reference import LEAST_ENTROPY


def forward(table: Tensor, ids: Tensor, offsets: Tensor, probes: Tensor, entropy: bool) -> Tensor:
    out = probes.new_empty(ids.shape)
    inputs = (stored_rows(table), rows(ids), rows(offsets), rows(probes))
    extension.signal_forward(*inputs, entropy, LEAST_ENTROPY, out, torch.get_num_threads())
    return out
