"""Leave-one-out ridge on the C++ kernel."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.loo.reference import empty_outputs
from fastfs.ops.native import empty_gradients, extension, rows, stored_rows


def forward(x: Tensor, y: Tensor, lam: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    mask, *form, save = rest
    outputs = empty_outputs(x, y, lam, *rest) if save else (lam.new_empty(*y.shape),)
    inputs = (stored_rows(x), rows(y), lam, stored_rows(mask), *form)
    extension.loo_forward(*inputs, *(*outputs, None)[:2], torch.get_num_threads())
    return outputs


def backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    x, y, lam, mask, *form, root, needs = given
    found = empty_gradients(given, needs, grad)
    inputs = (stored_rows(x), rows(y), lam, stored_rows(mask), *form)
    extension.loo_backward(rows(grad), *inputs, root, *found, torch.get_num_threads())
    return found
