"""Ridge on a GPU, in one launch each way, and a second for the episodes that need float64."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import backends
from fastfs.ops.precision import full_precision
from fastfs.ops.ridge import reference, triton_float64
from fastfs.ops.ridge.triton_kernels import ridge_backward, ridge_forward
from fastfs.ops.tensors import widen
from fastfs.ops.triton_launch import ALL_REGISTERS, alignment, block, launch, strided
from fastfs.ops.triton_matrix import TILE

# An episode has one program. Past these it needs more of the GPU, which BLAS gives it.
LARGEST_ORDER = triton_float64.LARGEST_ORDER.value
MOST_ROWS = 2048
MOST_QUERIES = 1024
# So does a large system with too few others to fill the GPU.
_LARGE, _FEW = 2**25, 64  # multiply-adds in the Gram matrix; episodes
_WARPS = 2  # one is a tenth faster on thousands of episodes, and a third slower on a few


def supports(dtype: torch.dtype, n: int, d: int, c: int, q: int, batch: int = _FEW) -> bool:
    if batch < _FEW and n * d * min(n, d) >= _LARGE and backends.selected() != "triton":
        return False
    return dtype == torch.float32 and 0 < min(n, d) <= LARGEST_ORDER and n <= MOST_ROWS and c > 0


def shape_constants(n: int, d: int, c: int) -> dict[str, Any]:
    """What a kernel that solves these systems is compiled for."""
    return {"D": d, "DUAL": n <= d, "MANY": min(n, d) > TILE.value, "CLASSES": block(c, 8, 32)}


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, ...]:
    y = widen(y)
    if query is not None and query.shape[1] > MOST_QUERIES:
        weights, *saved = forward(x, y, None, lam, mask, save)
        return _multiply(query, weights), *saved
    (batch, n, d), c = x.shape, y.shape[2]
    out, factor, solution = reference.empty_outputs(x, y, query, lam, mask, True)
    inputs = (*strided(x, 3), *strided(y, 3), *strided(query, 3), *strided(lam, 1), *_rows(mask))
    launch(
        ridge_forward,
        batch,
        *inputs,
        *(out, factor, solution, y.new_empty(batch, min(n, d), TILE.value)),
        None if query is None else y.new_empty(batch, c, d),
        *(n, c, out.shape[1]),
        warps=_WARPS,
        maxnreg=ALL_REGISTERS,
        ALIGN=alignment(x, query),
        **shape_constants(n, d, c),
    )
    work = triton_float64.work_space(y, batch, n, d, c, 3)
    launch(
        triton_float64.ridge_forward_in_float64,
        batch,
        *(*inputs, out, factor, solution, work, work.shape[1], n, d, c, out.shape[1]),
        maxnreg=ALL_REGISTERS,
        DUAL=n <= d,
    )
    return (out, factor, solution) if save else (out,)


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    x, y, query, _, mask, factor, solution, needs = given
    y, (batch, n, d), c = widen(y), x.shape, y.shape[2]
    grad_x = x.new_empty(x.shape) if needs[0] else None
    grad_query = query.new_empty(query.shape) if needs[2] else None
    grad_y, grad_lam = y.new_empty(y.shape), y.new_empty(batch)
    factor, queries = factor.contiguous(), grad.shape[1]
    inputs = (*strided(x, 3), *strided(y, 3), *strided(query, 3), *strided(grad, 3), *_rows(mask))
    tall = query is not None and query.shape[1] > MOST_QUERIES
    if query is not None and tall:
        upstream, grad, query = grad, _multiply(query.mT, grad), None
    if query is None:  # the kernel reads the weights' gradient class by class
        grad = grad.mT.contiguous().mT
    spare = y.new_empty(batch, 3, c, d)
    launch(
        ridge_backward,
        batch,
        *(*strided(x, 3), *strided(y, 3), *strided(query, 3), *strided(grad, 3), *_rows(mask)),
        *(factor, solution.contiguous()),
        *(grad_x, grad_y),
        *(None if tall else grad_query, grad_lam),
        *(
            y.new_empty(batch, min(n, d), TILE.value),
            spare,
            None if n <= d else y.new_empty(y.shape),
        ),
        *(n, c, grad.shape[1]),
        warps=_WARPS,
        maxnreg=ALL_REGISTERS,
        ALIGN=alignment(x, query),
        **shape_constants(n, d, c),
    )
    if tall and grad_query is not None:
        weights_t = spare[:, 0] if n <= d else solution.mT
        grad_query = _multiply(upstream, weights_t).to(grad_query.dtype)
    work = triton_float64.work_space(y, batch, n, d, c, 6)
    launch(
        triton_float64.ridge_backward_in_float64,
        batch,
        *(*inputs, factor, grad_x, grad_y, grad_query),
        *(grad_lam, work, work.shape[1], n, d, c, queries),
        maxnreg=ALL_REGISTERS,
        DUAL=n <= d,
    )
    return grad_x, grad_y, grad_query, grad_lam


def _rows(mask: Tensor | None) -> tuple[Tensor | None, int]:
    if mask is None:
        return None, 0
    mask = mask if mask.stride(1) == 1 else mask.contiguous()
    return mask, mask.stride(0)


@full_precision
def _multiply(a: Tensor, b: Tensor) -> Tensor:
    return a.to(b.dtype) @ b
