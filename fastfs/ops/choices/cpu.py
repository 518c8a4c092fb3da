"""Given episodes on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.choices.reference import empty_outputs
from fastfs.ops.native import extension, stored_rows


def forward(
    features: Tensor, support: Tensor, labels: Tensor, query: Tensor, head: str, *settings: float
) -> tuple[Tensor, Tensor]:
    outputs = empty_outputs(features, query)
    given = map(stored_rows, (features, support, labels, query))
    kind = extension.Head.__members__[head]
    extension.choices_forward(*given, kind, *settings, *outputs, torch.get_num_threads())
    return outputs
