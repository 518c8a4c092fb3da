"""Ridge on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows, stored_rows
from fastfs.ops.ridge.reference import empty_gradients, empty_outputs
from fastfs.ops.tensors import cast


def supports(dtype: torch.dtype, n: int, d: int, *_: int) -> bool:
    """BLAS wins on large systems only against the baseline build's narrow vectors."""
    return min(n, d) < 64 or extension.current_isa() != "baseline"


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    out, factor, solution = empty_outputs(x, y, query, save)
    saved = (factor, solution) if save else (None, None)
    inputs = (stored_rows(x), rows(y), stored_rows(query), lam, rows(mask))
    extension.ridge_forward(*inputs, out, *saved, torch.get_num_threads())
    return out, factor, solution


def backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    query: Tensor | None,
    mask: Tensor | None,
    factor: Tensor,
    solution: Tensor,
    need_x: bool,
    need_query: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_x, grad_y, grad_query, grad_lam = empty_gradients(x, y, query, need_x, need_query, y.dtype)
    extension.ridge_backward(
        *(rows(grad), stored_rows(x), rows(y), stored_rows(query), rows(mask)),
        *(rows(factor), rows(solution)),
        *(grad_x if need_x else None, grad_y, grad_query if need_query else None, grad_lam),
        torch.get_num_threads(),
    )
    query_dtype = x.dtype if query is None else query.dtype
    return cast(grad_x, x.dtype), grad_y, cast(grad_query, query_dtype), grad_lam
