"""Ridge in batched PyTorch. It is also the fast form for large systems, where BLAS wins.

It always works in float64. To ask whether float32 had been enough would make a GPU wait, and could
not be traced.
"""

import torch
from torch import Tensor

from fastfs.ops.precision import widest_dtype
from fastfs.ops.tensors import compute_dtype, no_autocast


def ridge(x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None) -> Tensor:
    """Differentiable to any order."""
    dtype, wide = compute_dtype(y.dtype), widest_dtype(y)
    x, y = real_rows(x.to(wide), y.to(wide), mask)
    weights = _weights(x, fit(x, y, lam.to(wide), mask)[1])
    return (weights if query is None else (weights.mT @ query.to(wide).mT).mT).to(dtype)


def forward(
    x: Tensor, y: Tensor, query: Tensor | None, lam: Tensor, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    out, factor, solution = empty_outputs(x, y, query, save)
    with no_autocast(x):
        out.copy_(ridge(x, y, query, lam, mask))
    if save:
        factor.copy_(torch.where(lam > 0, -lam, torch.nan)[:, None, None])
    return out, factor, solution.zero_()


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
    grad_x, grad_y, grad_query, grad_lam = empty_gradients(x, y, query, need_x, need_query)
    wide, dual = widest_dtype(y), x.shape[1] <= x.shape[2]
    x, y = real_rows(x.to(wide), y.to(wide), mask)
    grad, lam = grad.to(wide), -factor[:, :1, :1].sum((1, 2)).to(wide)
    with no_autocast(x):
        pairs = zip(fit(x, y, lam, mask), (factor, solution), strict=True)
        factor, solution = (torch.where(lam[:, None, None] > 0, *pair) for pair in pairs)
        weights = _weights(x, solution)
        grad_weights = grad if query is None else (grad.mT @ query.to(wide)).mT
        adjoint = _substitute(factor, x @ grad_weights if dual else grad_weights)
        pulled = adjoint if dual else x @ adjoint
        if need_x:
            left = solution if dual else y - x @ weights
            right = grad_weights - (adjoint.mT @ x).mT if dual else adjoint
            grad_x.copy_(torch.cat([left, -pulled], 2) @ torch.cat([right, weights], 2).mT)
        if need_query:
            grad_query.copy_(grad @ weights.mT)
    grad_y.copy_(pulled)
    for each in (grad_x, grad_y) if need_x else (grad_y,):
        if mask is not None:
            each.masked_fill_(~mask[..., None], 0.0)
    return grad_x, grad_y, grad_query, grad_lam.copy_(-(adjoint * solution).sum((1, 2)))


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


def fit(x: Tensor, y: Tensor, lam: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The factor and the solution, which are NaN for an episode that cannot be solved."""
    dual = x.shape[1] <= x.shape[2]
    factor, solvable = _factorise(x @ x.mT if dual else x.mT @ x, lam, mask if dual else None)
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
