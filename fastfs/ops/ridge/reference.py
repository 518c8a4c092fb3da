"""Ridge in batched PyTorch. It is also the fast form for large systems, where BLAS wins.

It always works in float64. To ask whether float32 had been enough would make a GPU wait, and could
not be traced.
"""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.precision import widest_dtype
from fastfs.ops.tensors import compute_dtype


def compute(x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None) -> Tensor:
    """Differentiable to any order."""
    dtype, wide = compute_dtype(y.dtype), widest_dtype(y)
    x, y = real_rows(x.to(wide), y.to(wide), mask)
    weights = _weights(x, fit(x, y, lam.to(wide), mask)[1])
    return (weights if query is None else (weights.mT @ query.to(wide).mT).mT).to(dtype)


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    out, factor, solution = empty_outputs(x, y, query, lam, mask, save)
    out.copy_(compute(x, y, query, lam, mask))
    if save:
        factor.copy_(torch.where(lam > 0, -lam, torch.nan)[:, None, None])
    return out, factor, solution.zero_()


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    x, y, query, lam, mask, _, _, needs = given
    wide, dual = widest_dtype(y), x.shape[1] <= x.shape[2]
    grad, (x, y) = grad.to(wide), real_rows(x.to(wide), y.to(wide), mask)
    factor, solution = fit(x, y, lam.to(wide), mask)
    weights, grad_x = _weights(x, solution), None
    grad_weights = grad if query is None else (grad.mT @ query.to(wide)).mT
    adjoint = _substitute(factor, x @ grad_weights if dual else grad_weights)
    grad_y = adjoint if dual else x @ adjoint
    if needs[0]:
        left = solution if dual else y - x @ weights
        right = grad_weights - (adjoint.mT @ x).mT if dual else adjoint
        grad_x = torch.cat([left, -grad_y], 2) @ torch.cat([right, weights], 2).mT
        grad_x, _ = real_rows(grad_x, grad_y, mask)
    grad_query = grad @ weights.mT if needs[2] else None
    return grad_x, real_rows(y, grad_y, mask)[1], grad_query, -(adjoint * solution).sum((1, 2))


def empty_outputs(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    (batch, n, d), c, new = x.shape, y.shape[2], lam.new_empty
    saved, order = batch if save else 0, system_order(n, d)
    out = new(batch, d if query is None else query.shape[1], c)
    return out, new(saved, order, order), new(saved, order, c)


def system_order(n: int, d: int) -> int:
    """min(n, d), which for a compiler's symbolic sizes must not settle which is less."""
    return min(n, d) if type(n) is type(d) is int else torch.sym_min(n, d)


def fit(
    x: Tensor, y: Tensor, lam: Tensor, mask: Tensor | None, gram: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The factor and the solution, which are NaN for an episode that cannot be solved."""
    dual = x.shape[1] <= x.shape[2]
    if gram is None:
        gram = x @ x.mT if dual else x.mT @ x
    factor, solvable = _factorise(gram, lam, mask if dual else None)
    factor = factor * torch.where(solvable, 1.0, torch.nan).to(y.dtype)[:, None, None]
    return factor, _substitute(factor, y if dual else x.mT @ y)


def _weights(x: Tensor, solution: Tensor) -> Tensor:
    """[B,d,c]. Its transpose multiplies faster."""
    return (solution.mT @ x).mT if x.shape[1] <= x.shape[2] else solution


def _factorise(gram: Tensor, lam: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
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
        floor = largest * real.sum(1, keepdim=True) * torch.finfo(gram.dtype).eps
        trusted = (lower.diagonal(0, 1, 2).square() >= floor) & floor.isfinite()
        solvable = solvable & (trusted | ~real).all(1)
    return lower.mT, solvable


def _substitute(factor: Tensor, rhs: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor.mT, rhs, upper=False)
    return torch.linalg.solve_triangular(factor, half, upper=True)


def real_rows(x: Tensor, y: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    if mask is None:
        return x, y
    return torch.where(mask[..., None], x, 0.0), torch.where(mask[..., None], y, 0.0)
