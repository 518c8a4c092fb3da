"""Attention pooling of padded texts on the C++ kernel."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.native import empty_gradients, extension, rows, stored_rows


def forward(
    hidden: Tensor, weight: Tensor, scores: Tensor | None, mask: Tensor | None, save: bool
) -> tuple[Tensor, ...]:
    texts, length, d = hidden.shape
    out, weights = weight.new_empty(texts, d), weight.new_empty(texts, length) if save else None
    inputs = (stored_rows(hidden), stored_rows(weight), rows(scores), stored_rows(mask))
    extension.padded_pool_forward(*inputs, out, weights, torch.get_num_threads())
    return (out,) if weights is None else (out, weights)


def backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    hidden, weight, _, _, weights, needs = given
    found = empty_gradients(given, needs, grad)
    inputs = (rows(grad), stored_rows(hidden), stored_rows(weight), weights)
    extension.padded_pool_backward(*inputs, *found, torch.get_num_threads())
    return found
