"""The biLSTM scorer on the C++ kernels."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.bilstm.reference import drop_threshold, empty_gradients
from fastfs.ops.native import extension, rows


def forward(x: Tensor, *rest: Any) -> Tensor:
    out = x.new_empty(x.shape[0])
    extension.bilstm_forward(*_inputs(x, *rest), out, torch.get_num_threads())
    return out


def backward(grad: Tensor, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *others, need_x = rest
    gradients = empty_gradients(x, others[1:5], need_x)
    extension.bilstm_backward(rows(grad), *_inputs(x, *others), *gradients, torch.get_num_threads())
    return gradients


def _inputs(*arguments: Any) -> tuple[Any, ...]:
    *tensors, dropout, seed = arguments
    key = 0 if seed is None else int(seed)
    return *map(rows, tensors), extension.Dropout(key, drop_threshold(dropout), 1 / (1 - dropout))
