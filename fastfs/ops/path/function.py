"""Ridge paths, leave-one-out predictions, and ridge on a caller's kernel matrix."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.loo.function import loo
from fastfs.ops.path.operator import resolve
from fastfs.ops.path.reference import multiply
from fastfs.ops.precision import PIVOT_MARGIN, widest_dtype
from fastfs.ops.product import product
from fastfs.ops.ridge.arguments import (
    are_ready,
    as_penalty,
    batch_shapes,
    broadcast,
    check_intercept,
    flatten,
    result_dtype,
)
from fastfs.ops.ridge.function import plain_ridge
from fastfs.ops.ridge.weighting import Weighted
from fastfs.ops.tensors import as_result, cast, check_device, check_tensors, compute_dtype

Penalties = float | Sequence[float] | Tensor
_SMALL_ORDER = 64  # the most that the CPU's `path` kernel and the GPU's `loo` kernel take
_VALUES_A_CALL = 2**26  # that `by_penalty` lets one call hold


def ridge_path(
    x: Tensor,
    y: Tensor,
    lams: Sequence[float] | Tensor,
    *,
    query: Tensor | None = None,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    intercept: bool = False,
) -> Tensor:
    """`ridge_solve` for each of several penalties, from one Gram matrix: [L, ..., d, c].

    `lams` is a list of `L` numbers, or a tensor [L, ...]. With `query` [..., q, d], the result is
    `ridge_predict` for each penalty instead: [L, ..., q, c].
    """
    batch = _Batch(x, y, lams, mask, weight, intercept, query=query, path=True)
    if batch.suits_fused_ops():
        return batch.by_penalty(plain_ridge)
    return batch.solved(_Problem.path)[0]


def ridge_loo(
    x: Tensor,
    y: Tensor,
    lam: Penalties = 1.0,
    *,
    mask: Tensor | None = None,
    weight: Tensor | None = None,
    intercept: bool = False,
) -> Tensor:
    """Each row's prediction by the ridge fitted to all other rows, in closed form: [..., n, c].

    The arguments are those of `ridge_solve`, but `lam` may also be a list of `L` numbers, which
    gives [L, ..., n, c]. Those penalties share one Gram matrix, as do a tensor's dimensions in
    front of the data's batch dimensions.

    A masked row gets zeros, while a row of weight zero still has a prediction. With an intercept, a
    row that has no other beside it gives NaN. With `n > d`, so does a row whose leverage is within
    `d * 2.2e-16` of one. With several penalties, the gradient takes memory for `L * n * m` numbers
    per episode, where `m = min(n, d)`.
    """
    return _left_out(_Problem.leave_out, x, y, lam, mask, weight, intercept)


def kernel_ridge_solve(
    kernel: Tensor, y: Tensor, lam: Penalties = 1.0, *, mask: Tensor | None = None
) -> Tensor:
    """The coefficients `(kernel + lam I)^-1 y` [..., n, c] of a kernel ridge regression.

    `kernel` [..., n, n] is positive semidefinite, and its symmetric part is used. To predict,
    multiply the kernel [..., q, n] between the queries and those rows by the result. `y`, `lam` and
    `mask` are as in `ridge_loo`.
    """
    return _left_out(_Problem.solve_kernel, kernel, y, lam, mask, is_kernel=True, solution=True)


def kernel_ridge_loo(
    kernel: Tensor, y: Tensor, lam: Penalties = 1.0, *, mask: Tensor | None = None
) -> Tensor:
    """`ridge_loo`'s predictions [..., n, c], from a positive semidefinite `kernel` [..., n, n]."""
    return _left_out(_Problem.leave_out_kernel, kernel, y, lam, mask, is_kernel=True)


def solve_and_leave_out(kernel: Tensor, y: Tensor, lam: float) -> tuple[Tensor, Tensor]:
    """`kernel_ridge_solve` and `kernel_ridge_loo` from one factorisation."""
    batch = _Batch(kernel, y, lam, None, is_kernel=True)
    solution, left_out = batch.solved(_Problem.leave_out_kernel)
    return solution, left_out


def _left_out(
    solve: Callable[["_Problem"], tuple[Tensor, ...]],
    x: Tensor,
    y: Tensor,
    lam: Any,
    mask: Tensor | None,
    weight: Tensor | None = None,
    intercept: bool = False,
    *,
    is_kernel: bool = False,
    solution: bool = False,
) -> Tensor:
    """The last of `solve`'s results, by the `loo` operator wherever that suits."""
    plain = mask is None and weight is None and intercept is False
    if plain and are_ready(x, y, None, lam) and not (is_kernel and x.shape[1] != x.shape[2]):
        return loo(x, y, x.new_full(x.shape[:1], lam), None, is_kernel, solution)
    batch = _Batch(x, y, lam, mask, weight, intercept, is_kernel=is_kernel)
    if batch.suits_fused_ops():
        return batch.by_penalty(
            lambda x, y, _, lam, mask: loo(x, y, lam, mask, is_kernel, solution)
        )
    return batch.solved(solve)[-1]


class _Batch:
    """A call's checked arguments, with their batch dimensions flattened into one."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        lam: Penalties,
        mask: Tensor | None,
        weight: Tensor | None = None,
        intercept: bool = False,
        *,
        query: Tensor | None = None,
        path: bool = False,
        is_kernel: bool = False,
    ) -> None:
        named = {"kernel" if is_kernel else "x": x}
        check_tensors(**named)
        check_intercept(intercept)
        self.dtype = result_dtype(y, **named, query=query)
        compute = compute_dtype(self.dtype)
        if is_kernel and (x.dim() < 2 or y.dim() < 2 or x.shape[-2:] != (y.shape[-2],) * 2):
            raise ValueError(
                "kernel must be [..., n, n] and y [..., n, c]; "
                f"got {list(x.shape)} and {list(y.shape)}"
            )
        batch = broadcast(batch_shapes(x, y, query, mask, weight))
        lams = _as_penalties(lam, x, compute, len(batch), path)
        check_device(x, y, query, lams, mask, weight)

        self.shape = broadcast([batch, lams.shape])
        front = len(self.shape) - len(batch)
        batch = self.shape[front:]
        lams = lams.expand(self.shape).reshape(math.prod(self.shape[:front]), math.prod(batch)).T
        x, y = cast(x, compute), cast(y, compute)  # first, or their gradients are summed in half
        query = None if query is None else cast(query, compute)
        others = ((query, 2), (mask, 1), (weight, 1))
        self.parts: list[Any] = [lams, flatten(x, batch, 2), flatten(y, batch, 2)]
        self.parts += [None if part is None else flatten(part, batch, k) for part, k in others]
        self.compute, self.intercept, self.is_kernel = compute, intercept, is_kernel
        self.widest = widest_dtype(x)
        self.may_look = _may_look(x)

    def suits_fused_ops(self) -> bool:
        """Whether to solve for each penalty apart.

        That beats an eigensystem for a few penalties of a system too large for the `path` kernel,
        and on a GPU for any system that its kernels take.
        """
        lams, x, *_, weight = self.parts
        if weight is not None or self.intercept:
            return False
        if lams.shape[1] < 2 or _traced():
            return lams.shape[1] == 1
        if not x.is_cpu:
            return self.compute == torch.float32 and x.shape[1] <= _SMALL_ORDER
        order, length = sorted(x.shape[1:])
        return order > _SMALL_ORDER and lams.shape[1] * length <= 32 * order

    def by_penalty(self, solve: Callable[..., Tensor]) -> Tensor:
        """`solve(x, y, query, lam, mask)` for each penalty, in the caller's shape and dtype.

        A GPU copies small episodes, once for each penalty, in less time than a call takes.
        """
        lams, x, y, query, mask, _ = self.parts
        if lams.shape[1] == 1:
            out = solve(x, y, query, lams[:, 0], mask)
        else:
            (batch, n, d), c = x.shape, y.shape[2]
            rows = n + (0 if query is None else query.shape[1])
            size = batch * (rows * (d + c) + 12 * max(n, d) * c)  # the last is ridge's work space
            found = []
            for some in lams.T.split(1 if x.is_cpu else max(1, _VALUES_A_CALL // max(size, 1))):
                copies = (_repeated(each, len(some)) for each in (x, y, query))
                found.append(solve(*copies, some.flatten(), _repeated(mask, len(some))))
            out = torch.cat(found) if len(found) > 1 else found[0]
        return as_result(out.view(*self.shape, *out.shape[-2:]), self.dtype)

    def solved(self, solve: Callable[["_Problem"], tuple[Tensor, ...]]) -> list[Tensor]:
        """`solve`'s results [B,rows,L,c] in the caller's shape and dtype.

        An episode that float32 cannot solve is solved in float64. So is every episode where the
        host may not look at the results.
        """

        def attempt(dtype: torch.dtype, chosen: Tensor | None = None) -> list[Tensor]:
            parts = (p if p is None or chosen is None else p[chosen] for p in self.parts)
            problem = _Problem(dtype, self.intercept, self.is_kernel, *parts)
            return [cast(each, self.compute) for each in solve(problem)]

        found = attempt(self.compute if self.may_look else self.widest)
        if self.may_look and self.compute != self.widest and _has_nan(found[-1]):
            failed = found[-1].isnan().flatten(1).any(1)
            # The others are solved anew, since their first graph would spread NaN gradients.
            pairs = zip(attempt(self.compute, ~failed), attempt(self.widest, failed), strict=True)
            places = failed.argsort(stable=True).argsort()
            found = [torch.cat(pair)[places] for pair in pairs]
        found = [out.permute(2, 0, 1, 3) for out in found]
        return [as_result(out.reshape(*self.shape, *out.shape[2:]), self.dtype) for out in found]


class _Problem:
    """Episodes in one dtype: x [B,n,d], y [B,n,c], lams [B,L]; masked rows are zero.

    With weights or an intercept, x and y are those of `weighted`, and `targets` the caller's y.
    """

    def __init__(self, dtype: torch.dtype, intercept: bool, is_kernel: bool, *parts: Any) -> None:
        lams, x, y, query, self.mask, weight = parts
        self.lams, x, y = cast(lams, dtype), cast(x, dtype), cast(y, dtype)
        self.query = None if query is None else cast(query, dtype)
        self.targets = self.y = self.real_rows(y)
        self.weighted, self.has_weight, self.intercept = None, weight is not None, intercept
        if weight is not None or intercept:
            self.weighted = Weighted(x, y, weight, self.mask, intercept)
            x, self.y = self.weighted.x, self.real_rows(self.weighted.y)
        self.x = self.real_rows(x)
        if is_kernel:
            kernel = self.real_rows(self.x.mT)
            self.x = (kernel.mT + kernel).div_(2)

    def path(self) -> tuple[Tensor]:
        x, query = self.x, None if self.intercept else self.query
        if x.shape[1] <= x.shape[2]:
            solution, _ = self.solve_dual(product(x, x.mT))
            if query is None:  # transposed, so that the product's rows are long
                out = product(solution.flatten(2).mT, x).mT.unflatten(2, solution.shape[2:])
            else:
                out = multiply(product(query, x.mT), solution)
        else:
            solution, _ = self.solve_primal()
            out = solution if query is None else multiply(query, solution)
        if self.weighted is not None and self.intercept:
            joined = self.weighted.with_intercept(out.flatten(2), self.query, out.shape[2])
            out = joined.view(*joined.shape[:2], *out.shape[2:])
        return (out,)

    def leave_out(self) -> tuple[Tensor]:
        x = self.x
        dual = x.shape[1] <= x.shape[2]
        return (self.leave_out_dual(product(x, x.mT))[1] if dual else self.leave_out_primal(),)

    def solve_kernel(self) -> tuple[Tensor]:
        return (self.real_rows(self.solve_dual(self.x)[0]),)

    def leave_out_kernel(self) -> tuple[Tensor, Tensor]:
        return self.leave_out_dual(self.x)

    def real_rows(self, tensor: Tensor) -> Tensor:
        if self.mask is None:
            return tensor
        return torch.where(self.mask[(..., *[None] * (tensor.dim() - 2))], tensor, 0.0)

    def solve_dual(self, gram: Tensor, forms: bool = False) -> tuple[Tensor, Tensor]:
        order: int | Tensor = gram.shape[1]
        if self.mask is not None:  # a masked row must not be the smallest pivot
            gram = gram + torch.diag_embed(_largest_diagonal(gram) * ~self.mask)
            order = self.mask.sum(1, keepdim=True)
        found = resolve(gram, self.y, self.lams, None, forms, self.has_weight)
        return self._checked(gram, order, *found)

    def solve_primal(self, forms: bool = False) -> tuple[Tensor, Tensor]:
        x = self.x
        gram, rhs = product(x.mT, x), product(x.mT, self.y)
        found = resolve(gram, rhs, self.lams, x if forms else None, forms, False)
        return self._checked(gram, x.shape[2], *found)

    def leave_out_dual(self, gram: Tensor) -> tuple[Tensor, Tensor]:
        """The dual solution, and the left-out predictions."""
        solution, slack = self.solve_dual(gram, forms=True)  # residuals and 1 - leverage, over lam
        rows, residuals = self.weighted, solution
        if rows is not None and self.intercept:
            slack = self._slack(slack, rows.missing_leverage(self.lams))
        if rows is not None and self.has_weight:
            # Dividing by a small root would spoil the gradient. Such a row has little leverage,
            # so its residual can be had by subtraction.
            lams = self.lams[:, None]
            fitted = multiply(product(rows.unscaled_x, self.x.mT), solution)
            subtracted = (rows.unscaled_y[:, :, None] - fitted) / lams[..., None]
            light = (slack * lams > 0.5)[..., None]
            residuals = torch.where(light, subtracted, solution / rows.root[..., None])
        return solution, self._left_out(residuals, slack)

    def leave_out_primal(self) -> Tensor:
        weights, leverage = self.solve_primal(forms=True)
        rows = self.weighted
        x, y = (self.x, self.y) if rows is None else (rows.unscaled_x, rows.unscaled_y)
        if rows is not None and self.intercept:
            leverage = leverage + self.lams[:, None] * rows.missing_leverage(self.lams)
        return self._left_out(y[:, :, None] - multiply(x, weights), self._slack(1.0, leverage))

    def _slack(self, whole: Tensor | float, leverage: Tensor) -> Tensor:
        """A row that alone spans a direction may leave this difference to rounding."""
        slack, order = whole - leverage, torch.sym_min(*self.x.shape[1:])
        return _nan_unless(slack > whole * order * torch.finfo(slack.dtype).eps, slack)

    def _left_out(self, residuals: Tensor, slack: Tensor) -> Tensor:
        targets = self.targets.unsqueeze(2)
        return self.real_rows(torch.addcdiv(targets, residuals, slack.unsqueeze(3), value=-1))

    def _checked(
        self, system: Tensor, order: int | Tensor, solution: Tensor, found: Tensor, least: Tensor
    ) -> tuple[Tensor, Tensor]:
        eps = torch.finfo(system.dtype).eps
        if _may_look(least) and least.numel() and system.numel():
            # Nearly always the least pivot of all clears twice the highest floor, which is quicker.
            low, high = self.lams.aminmax()
            top = system.diagonal(0, 1, 2).max().item() + high.item()
            top *= 2 * max(system.shape[1], PIVOT_MARGIN)
            if low.item() > 0 and 0 < top < 1e38 and least.min().item() > top * eps:
                return solution, found
        if system.dtype != widest_dtype(system):
            order = (
                order.clamp(min=PIVOT_MARGIN)
                if isinstance(order, Tensor)
                else max(order, PIVOT_MARGIN)
            )
        floor = (_largest_diagonal(system) + self.lams) * order * eps
        solvable = (least >= floor) & floor.isfinite() & (self.lams > 0)
        return _nan_unless(solvable[:, None, :, None], solution), found


def _as_penalties(lam: Penalties, x: Tensor, dtype: torch.dtype, rank: int, path: bool) -> Tensor:
    """A path's first dimension goes in front of a batch of `rank` dimensions."""
    if isinstance(lam, Tensor | str) or not isinstance(lam, Sequence | np.ndarray):
        lams = as_penalty(lam, x, dtype)
    elif isinstance(lam, np.ndarray) and lam.ndim != 1:
        raise ValueError(f"an array of penalties must have one dimension; got {lam.ndim}")
    elif len(lam) == 0:
        raise ValueError("the list of penalties is empty")
    elif _may_look(x) and all(type(each) is float and 0 < each < math.inf for each in lam):
        lams, path = torch.tensor(lam, dtype=dtype, device=x.device), True
    else:
        lams, path = torch.stack([as_penalty(each, x, dtype) for each in lam]), True
    if not path:
        return lams
    if lams.dim() == 0:
        raise ValueError("lams must be a list or a tensor [L, ...]; for one lam, use ridge_solve")
    return lams[(slice(None), *[None] * (rank + 1 - lams.dim()))]


def _has_nan(tensor: Tensor) -> bool:
    return math.isnan(tensor.sum().item())


def _largest_diagonal(system: Tensor) -> Tensor:
    """[B,1]; zero for a system of no rows."""
    return torch.nn.functional.pad(system.detach().diagonal(0, 1, 2), (0, 1)).amax(1, keepdim=True)


def _may_look(tensor: Tensor) -> bool:
    """Whether its values can be read without waiting for a GPU or breaking a trace."""
    return tensor.is_cpu and not _traced()


def _traced() -> bool:
    return torch.compiler.is_compiling() or library.transforming()


def _repeated(batch: Tensor | None, times: int) -> Tensor | None:
    return batch if batch is None or times == 1 else torch.cat([batch] * times)


def _nan_unless(good: Tensor, values: Tensor) -> Tensor:
    """A product, so that the gradient is NaN too."""
    if _may_look(good) and good.all():
        return values
    return values * torch.where(good, 1.0, torch.nan).to(values.dtype)
