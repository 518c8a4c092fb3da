"""Episode drawing on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.draw.reference import empty_outputs
from fastfs.ops.native import extension


def forward(
    rows: Tensor, bounds: Tensor, start: Tensor, seed: int, count: int, *sizes: int
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = empty_outputs(rows, count, *sizes)
    draw = extension.Draw(int(start), seed, *sizes)
    extension.draw_forward(rows, bounds, draw, *outputs, torch.get_num_threads())
    return outputs
