"""The ridge head on the C++ kernel."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.native import empty_gradients, extension, rows, stored_rows
from fastfs.ops.ridge.cpu import supports
from fastfs.ops.ridge_head.reference import empty_outputs

__all__ = ["backward", "forward", "supports"]


def forward(*inputs: Any) -> tuple[Tensor, ...]:
    _, query, log_scale, *_, way, save = inputs
    outputs = empty_outputs(*inputs) if save else (log_scale.new_empty(*query.shape[:2], way),)
    room = (*outputs, None, None)[:3]
    extension.ridge_head_forward(*_arrays(*inputs[:6]), *room, torch.get_num_threads())
    return outputs


def backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    factor, solution, needs = given[-3:]
    found = empty_gradients(given, needs, grad)
    extension.ridge_head_backward(
        rows(grad), *_arrays(*given[:6]), factor, solution, *found, torch.get_num_threads()
    )
    return found


def _arrays(
    support: Tensor, query: Tensor, log_scale: Tensor, log_lam: Tensor, labels: Tensor, real: Any
) -> tuple[Tensor | None, ...]:
    support, query = stored_rows(support), stored_rows(query)
    return support, query, log_scale, log_lam, stored_rows(labels), stored_rows(real)
