"""Attention pooling on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows, stored_rows
from fastfs.ops.pool.reference import empty_outputs
from fastfs.ops.tensors import cast


def forward(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    outputs = empty_outputs(values, scores, offsets)
    inputs = (stored_rows(values), rows(scores), rows(offsets), rows(ids))
    extension.pool_forward(*inputs, *outputs, torch.get_num_threads())
    return outputs


def backward(
    grad: Tensor,
    values: Tensor,
    weights: Tensor,
    offsets: Tensor,
    ids: Tensor | None,
    need_values: bool,
    need_scores: bool,
) -> tuple[Tensor, Tensor]:
    grad_values = weights.new_empty(values.shape if need_values else (0, 0))  # summed unrounded
    grad_scores = weights.new_empty(weights.shape if need_scores else (0,))
    extension.pool_backward(
        *(rows(grad), stored_rows(values), rows(weights), rows(offsets), rows(ids)),
        *(grad_values if need_values else None, grad_scores if need_scores else None),
        torch.get_num_threads(),
    )
    return cast(grad_values, values.dtype), grad_scores
