"""Ridge in batched PyTorch. It is also the fast form for large systems, where BLAS wins."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.precision import full_precision
from fastfs.ops.tensors import no_autocast, widen


def ridge(x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None) -> Tensor:
    """Differentiable to any order."""
    y = widen(y)
    return _solve(x, y, query, lam, mask, torch.finfo(y.dtype).eps)[0]


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    with no_autocast(x):
        out, factor, solution = _solve(x, y, query, lam, mask, torch.finfo(y.dtype).eps)
    if not save:
        return out.contiguous(), *empty_outputs(x, y, query, save)[1:]
    dense = torch.contiguous_format
    return out.contiguous(), factor.contiguous(), solution.clone(memory_format=dense)


def backward(
    grad: Tensor, x: Tensor, y: Tensor, query: Tensor | None, *rest: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    with no_autocast(x):
        grad_x, grad_y, grad_query, grad_lam = _gradients(grad, x, y, query, *rest)
    grad_query = grad_query.to((x if query is None else query).dtype)
    return grad_x.to(x.dtype), grad_y.contiguous(), grad_query, grad_lam


@full_precision
def _gradients(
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
    grad_x, _, grad_query, _ = empty_gradients(x, y, query, False, False)
    rows, y = _real_rows(x, y, mask)
    dual = x.shape[1] <= x.shape[2]
    weights = (solution.mT @ rows).mT if dual else solution
    grad_weights = grad if query is None else (grad.mT @ query.to(y.dtype)).mT
    adjoint = _substitute(factor, rows @ grad_weights if dual else grad_weights)
    grad_y = adjoint if dual else rows @ adjoint
    if need_x:
        left = solution if dual else y - rows @ weights
        right = grad_weights - (adjoint.mT @ rows).mT if dual else adjoint
        grad_x = torch.cat([left, -grad_y], 2) @ torch.cat([right, weights], 2).mT
        grad_x, grad_y = _real_rows(grad_x, grad_y, mask)
    if need_query and query is not None:
        grad_query = grad @ weights.mT
    grad_lam = -(adjoint * solution).sum((1, 2))
    return grad_x, grad_y, grad_query, grad_lam


def empty_outputs(
    x: Tensor, y: Tensor, query: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    (batch, n, d), c = x.shape, y.shape[2]
    saved, order = batch if save else 0, torch.sym_min(n, d)
    out = y.new_empty(batch, d if query is None else query.shape[1], c)
    return out, y.new_empty(saved, order, order), y.new_empty(saved, order, c)


def empty_gradients(
    x: Tensor,
    y: Tensor,
    query: Tensor | None,
    need_x: bool,
    need_query: bool,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For x, y, query and lam; each has its input's dtype unless one is given."""
    like_query = x if query is None else query
    return (
        x.new_empty(x.shape if need_x else (0, 0, 0), dtype=dtype),
        y.new_empty(y.shape),
        like_query.new_empty(like_query.shape if need_query else (0, 0, 0), dtype=dtype),
        y.new_empty(y.shape[0]),
    )


@full_precision
def _solve(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    x, y = _real_rows(x, y, mask)
    dual = x.shape[1] <= x.shape[2]
    factor, solvable = factorise(x @ x.mT if dual else x.mT @ x, lam, mask if dual else None, eps)
    solution = _substitute(factor, y if dual else x.mT @ y)
    solution = solution * torch.where(solvable, 1.0, torch.nan).to(y.dtype)[:, None, None]
    weights = solution.mT @ x if dual else solution.mT  # [B,c,d] multiplies faster
    out = weights if query is None else weights @ query.to(y.dtype).mT
    return out.mT, factor, solution


def factorise(gram: Tensor, lam: Tensor, mask: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    """The upper factor of gram [B,m,m] + lam I, and whether every pivot can be trusted [B].

    Rows and columns of `gram` that `mask` leaves out must be zero.
    """
    order = gram.shape[-1]
    real = torch.ones_like(gram.diagonal(0, 1, 2), dtype=torch.bool) if mask is None else mask
    system = gram + torch.diag_embed(torch.where(real, lam[:, None], 1.0))
    lower, failed = torch.linalg.cholesky_ex(system)
    solvable = (failed == 0) & (lam > 0)
    if order > 0:
        largest = (system.diagonal(0, 1, 2) * real).amax(1, keepdim=True)
        floor = largest * real.sum(1, keepdim=True) * eps
        trusted = (lower.diagonal(0, 1, 2).square() >= floor) & floor.isfinite()
        solvable = solvable & (trusted | ~real).all(1)
    return lower.mT, solvable


def _substitute(factor: Tensor, rhs: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor.mT, rhs, upper=False)
    return torch.linalg.solve_triangular(factor, half, upper=True)


def _real_rows(x: Tensor, y: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    x = x.to(y.dtype)
    if mask is None:
        return x, y
    return torch.where(mask[..., None], x, 0.0), torch.where(mask[..., None], y, 0.0)
