"""Ridge paths, leave-one-out predictions, and ridge on a caller's kernel matrix."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastfs.ops.path.operator import resolve
from fastfs.ops.path.reference import multiply
from fastfs.ops.product import product
from fastfs.ops.ridge.arguments import as_penalty, broadcast, check_rows, flatten, result_dtype
from fastfs.ops.tensors import as_result, cast, check_device, compute_dtype

Penalties = float | Sequence[float] | Tensor


def ridge_path(
    x: Tensor,
    y: Tensor,
    lams: Sequence[float] | Tensor,
    *,
    query: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """`ridge_solve` for each of `lams` [L, ...], from one decomposition: [L, ..., d, c].

    With `query` [..., q, d] it is `ridge_predict` for each: [L, ..., q, c].
    """
    problem = _Problem(x, y, lams, mask, query=query, path=True)
    x, query = problem.x, problem.query
    if x.shape[1] <= x.shape[2]:
        solution, _ = problem.solve_dual(product(x, x.mT))
        out = multiply(x.mT if query is None else product(query, x.mT), solution)
    else:
        solution, _ = problem.solve_primal()
        out = solution if query is None else multiply(query, solution)
    return problem.result(out)


def ridge_loo(x: Tensor, y: Tensor, lam: Penalties = 1.0, *, mask: Tensor | None = None) -> Tensor:
    """Each row's prediction by the ridge fitted to all other rows, in closed form: [..., n, c].

    `lam` broadcasts over the batch. Its dimensions in front of the batch's share one
    decomposition, as does a list of L numbers, which gives [L, ..., n, c]. Masked rows get zeros.
    """
    problem = _Problem(x, y, lam, mask)
    x = problem.x
    dual = x.shape[1] <= x.shape[2]
    out = problem.leave_out_dual(product(x, x.mT))[1] if dual else problem.leave_out_primal()
    return problem.result(out)


def kernel_ridge_solve(
    kernel: Tensor, y: Tensor, lam: Penalties = 1.0, *, mask: Tensor | None = None
) -> Tensor:
    """(kernel + lam I)^-1 y [..., n, c], for a positive semidefinite kernel [..., n, n].

    Predictions are `k(query, support) @` this. `lam` and `mask` are as in `ridge_loo`.
    """
    problem = _Problem(kernel, y, lam, mask, is_kernel=True)
    out, _ = problem.solve_dual(problem.x)
    return problem.result(problem.real_rows(out))


def kernel_ridge_loo(
    kernel: Tensor, y: Tensor, lam: Penalties = 1.0, *, mask: Tensor | None = None
) -> Tensor:
    """`ridge_loo` from a positive semidefinite kernel [..., n, n]: [..., n, c]."""
    problem = _Problem(kernel, y, lam, mask, is_kernel=True)
    return problem.result(problem.leave_out_dual(problem.x)[1])


def solve_and_leave_out(kernel: Tensor, y: Tensor, lam: float) -> tuple[Tensor, Tensor]:
    """`kernel_ridge_solve` and `kernel_ridge_loo` from one factorisation."""
    problem = _Problem(kernel, y, lam, None, is_kernel=True)
    solution, left_out = problem.leave_out_dual(problem.x)
    return problem.result(solution), problem.result(left_out)


class _Problem:
    """Checked arguments as one batch: x [B,n,d], y [B,n,c], lams [B,L]; masked rows are zero."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        lam: Penalties,
        mask: Tensor | None,
        *,
        query: Tensor | None = None,
        path: bool = False,
        is_kernel: bool = False,
    ) -> None:
        self.dtype = result_dtype(y, **{"kernel" if is_kernel else "x": x}, query=query)
        compute = compute_dtype(self.dtype)
        if is_kernel and (x.dim() < 2 or y.dim() < 2 or x.shape[-2:] != (y.shape[-2],) * 2):
            raise ValueError(
                "kernel must be [..., n, n] and y [..., n, c]; "
                f"got {list(x.shape)} and {list(y.shape)}"
            )
        check_rows(x, y, query, mask)
        shapes = [tensor.shape[:-2] for tensor in (x, y, query) if tensor is not None]
        batch = broadcast(shapes if mask is None else [*shapes, mask.shape[:-1]])
        lams = _as_penalties(lam, x, compute, len(batch), path)
        check_device(x, y, query, lams, mask)

        self.shape = broadcast([batch, lams.shape])
        front = len(self.shape) - len(batch)
        batch = self.shape[front:]
        self.lams = (
            lams.expand(self.shape).reshape(math.prod(self.shape[:front]), math.prod(batch)).T
        )
        self.mask = None if mask is None else flatten(mask, batch, 1)
        self.query = None if query is None else flatten(cast(query, compute), batch, 2)
        self.y = self.real_rows(flatten(cast(y, compute), batch, 2))
        self.x = self.real_rows(flatten(cast(x, compute), batch, 2))
        if is_kernel:
            kernel = self.real_rows(self.x.mT)
            self.x = (kernel.mT + kernel).div_(2)

    def real_rows(self, tensor: Tensor) -> Tensor:
        if self.mask is None:
            return tensor
        return torch.where(self.mask[(..., *[None] * (tensor.dim() - 2))], tensor, 0.0)

    def solve_dual(self, gram: Tensor, forms: bool = False) -> tuple[Tensor, Tensor]:
        if self.mask is None:
            return self._solve(gram, self.y, None, forms, gram.shape[1])
        # A masked row must not be the smallest pivot.
        gram = gram + torch.diag_embed(_largest_diagonal(gram) * ~self.mask)
        return self._solve(gram, self.y, None, forms, self.mask.sum(1, keepdim=True))

    def solve_primal(self, forms: bool = False) -> tuple[Tensor, Tensor]:
        x = self.x
        return self._solve(
            product(x.mT, x), product(x.mT, self.y), x if forms else None, forms, x.shape[2]
        )

    def leave_out_dual(self, gram: Tensor) -> tuple[Tensor, Tensor]:
        """The dual solution, and the left-out predictions."""
        solution, diagonal = self.solve_dual(gram, forms=True)
        return solution, self.real_rows(self.y[:, :, None] - solution / diagonal[..., None])

    def leave_out_primal(self) -> Tensor:
        weights, leverage = self.solve_primal(forms=True)
        # A row that alone spans a direction leaves 1 - leverage to rounding if lam is tiny.
        slack = 1 - leverage
        slack = _nan_unless(slack > self.x.shape[2] * torch.finfo(slack.dtype).eps, slack)
        y = self.y[:, :, None]
        return self.real_rows(y - (y - multiply(self.x, weights)) / slack[..., None])

    def result(self, out: Tensor) -> Tensor:
        """[B,rows,L,c] in the caller's shape and dtype."""
        out = out.permute(2, 0, 1, 3)
        return as_result(out.reshape(*self.shape, *out.shape[2:]), self.dtype)

    def _solve(
        self, system: Tensor, rhs: Tensor, probes: Tensor | None, forms: bool, order: int | Tensor
    ) -> tuple[Tensor, Tensor]:
        solution, found, least = resolve(system, rhs, self.lams, probes, forms)
        floor = (_largest_diagonal(system) + self.lams) * order * torch.finfo(system.dtype).eps
        solvable = (least >= floor) & floor.isfinite() & (self.lams > 0)
        return _nan_unless(solvable[:, None, :, None], solution), found


def _as_penalties(lam: Penalties, x: Tensor, dtype: torch.dtype, rank: int, path: bool) -> Tensor:
    """A path's first dimension goes in front of a batch of `rank` dimensions."""
    if isinstance(lam, Tensor) or not isinstance(lam, Sequence | np.ndarray):
        lams = as_penalty(lam, x, dtype)
    elif len(lam) == 0:
        raise ValueError("the list of penalties is empty")
    else:
        lams, path = torch.stack([as_penalty(each, x, dtype) for each in lam]), True
    if not path:
        return lams
    if lams.dim() == 0:
        raise ValueError("lams must be a list or a tensor [L, ...]; for one lam, use ridge_solve")
    return lams[(slice(None), *[None] * (rank + 1 - lams.dim()))]


def _largest_diagonal(system: Tensor) -> Tensor:
    """[B,1]; zero for a system of no rows."""
    return torch.nn.functional.pad(system.detach().diagonal(0, 1, 2), (0, 1)).amax(1, keepdim=True)


def _nan_unless(good: Tensor, values: Tensor) -> Tensor:
    """A product, so that the gradient is NaN too."""
    return values * torch.where(good, 1.0, torch.nan).to(values.dtype)
