"""Attention pooling on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows, table_rows
from fastfs.ops.pool.reference import empty_gradients, empty_outputs
from fastfs.ops.tensors import cast


def forward(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    outputs = empty_outputs(values, scores, offsets)
    values, ids = table_rows(values, ids)
    inputs = (values, rows(scores), rows(offsets), ids)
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
    wide, ids = (rows(values), rows(ids)) if need_values else table_rows(values, ids)
    grad_values, grad_scores = empty_gradients(wide, weights, need_values, need_scores)
    extension.pool_backward(
        *(rows(grad), wide, rows(weights), rows(offsets), ids),
        *(grad_values if need_values else None, grad_scores if need_scores else None),
        torch.get_num_threads(),
    )
    return cast(grad_values, values.dtype), grad_scores
