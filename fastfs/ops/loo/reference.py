"""Leave-one-out ridge in batched PyTorch. Like ridge's reference, it works in float64."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.precision import widest_dtype
from fastfs.ops.ridge.reference import fit, real_rows, system_order


def compute(
    x: Tensor, y: Tensor, lam: Tensor, mask: Tensor | None, kernel: bool, solution: bool
) -> Tensor:
    (_, n, d), wide = x.shape, widest_dtype(x)
    x, y = real_rows(x.to(wide), y.to(wide), mask)
    if kernel:
        x = real_rows(x.mT, y, mask)[0]
    factor, out = fit(x, y, lam.to(wide), mask, (x + x.mT) / 2 if kernel else None)
    if not solution:
        probes = torch.eye(n, dtype=wide, device=x.device) if n <= d else x.mT
        slack = torch.linalg.solve_triangular(factor.mT, probes, upper=False).square().sum(1)
        if n > d:  # a row that alone spans a direction may leave this difference to rounding
            out, slack = y - x @ out, 1 - slack
            slack = slack * torch.where(slack > d * torch.finfo(wide).eps, 1.0, torch.nan)
        out = y - out / slack[..., None]
    return real_rows(out, out, mask)[0].to(lam.dtype)


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    out, root = empty_outputs(*inputs)
    return out.copy_(compute(*inputs[:-1])), root.fill_(torch.nan)


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(compute, given[:6], given[-1], grad)


def empty_outputs(x: Tensor, y: Tensor, lam: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    batch, n, d = x.shape
    order = system_order(n, d)
    return lam.new_empty(*y.shape), lam.new_empty(batch if rest[-1] else 0, order, order)
