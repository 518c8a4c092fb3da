"""Ridge on the C++ kernel."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.native import empty_gradients, extension, rows, stored_rows
from fastfs.ops.ridge.reference import empty_outputs


def supports(dtype: torch.dtype, n: int, d: int, *_: int) -> bool:
    """BLAS wins on large systems only against the baseline build's narrow vectors."""
    return min(n, d) < 64 or extension.current_isa() != "baseline"


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, ...]:
    batch, _, c = y.shape
    if save:
        outputs: tuple[Tensor, ...] = empty_outputs(x, y, query, lam, mask, save)
    else:
        outputs = (lam.new_empty(batch, x.shape[2] if query is None else query.shape[1], c),)
    inputs = (stored_rows(x), rows(y), stored_rows(query), lam, stored_rows(mask))
    extension.ridge_forward(*inputs, *(*outputs, None, None)[:3], torch.get_num_threads())
    return outputs


def backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    x, y, query, _, mask, factor, solution, needs = given
    found = empty_gradients(given, needs, grad)
    inputs = (rows(grad), stored_rows(x), rows(y), stored_rows(query), stored_rows(mask))
    extension.ridge_backward(*inputs, factor, solution, *found, torch.get_num_threads())
    return found
