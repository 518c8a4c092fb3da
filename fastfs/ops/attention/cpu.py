"""Ragged attention on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.attention.reference import empty_gradients
from fastfs.ops.native import extension, rows


def forward(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    out = q.new_empty(q.shape)
    extension.attention_forward(
        rows(q), rows(k), rows(v), rows(offsets), out, torch.get_num_threads()
    )
    return out


def backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    gradients = empty_gradients(grad)
    inputs = [rows(each) for each in (grad, q, k, v, offsets)]
    extension.attention_backward(*inputs, *gradients, torch.get_num_threads())
    return gradients
