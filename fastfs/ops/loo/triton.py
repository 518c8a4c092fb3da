"""Leave-one-out ridge on a GPU. A program inverts one episode's dual system in registers.

It works in float64, so no episode has to be solved twice. The backward pass inverts it again, and
csrc/cpu/loo.cpp gives the formulas.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.loo.reference import empty_outputs
from fastfs.ops.triton_launch import ALL_REGISTERS, block, kernel, launch, program, strided
from fastfs.ops.triton_matrix import INFINITY, Axis, Matrix, load, locate, nan_where, store

_MOST_ROWS = 64
_EPSILON = tl.constexpr(2.0**-52)


def supports(dtype: torch.dtype, n: int, of_kernel: bool) -> bool:
    return dtype == torch.float32 and 0 < n <= _MOST_ROWS and not of_kernel


def forward(
    x: Tensor, y: Tensor, lam: Tensor, mask: Tensor | None, *rest: bool
) -> tuple[Tensor, ...]:
    out, root = empty_outputs(x, y, lam, mask, *rest)
    _launch(leave_out, x, y, lam, mask, out)
    return out, root.fill_(torch.nan)


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    x, y, lam, mask, *_, needs = given
    found = (
        x.new_empty(x.shape) if needs[0] else None,
        lam.new_empty(y.shape),
        lam.new_empty(len(x)),
    )
    _launch(leave_out_backward, x, y, lam, mask, grad.contiguous(), *found)
    return found


def _launch(function: Any, x: Tensor, y: Tensor, lam: Tensor, mask: Any, *rest: Any) -> None:
    (batch, n, d), rows = x.shape, block(x.shape[1], 32, _MOST_ROWS)
    launch(
        function,
        batch,
        *(*strided(x, 3), *strided(y, 3), *strided(lam, 1)),
        *(None if mask is None else mask.contiguous(), n, d, y.shape[2], *rest),
        warps=rows // 8,
        maxnreg=ALL_REGISTERS,
        N=rows,
    )


@kernel()
def leave_out(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.int64,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, n: tl.int32, d: tl.int32, c: tl.int32,
    out: tl.tensor, N: tl.constexpr,
) -> None:  # fmt: skip
    episode = program()
    keep = None if mask is None else mask + episode * n
    rows = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
    targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
    result = Matrix(out + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    inverse = _invert(rows, tl.load(lam + episode * lam_episode), N)
    slack = _diagonal(inverse, N)
    for column in range(c):
        own = _column(targets, column, N)
        _set_column(result, column, own - _apply(inverse, own) / slack)


@kernel()
def leave_out_backward(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.int64,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, n: tl.int32, d: tl.int32, c: tl.int32,
    grad: tl.tensor, grad_x: tl.tensor, grad_y: tl.tensor, grad_lam: tl.tensor, N: tl.constexpr,
) -> None:  # fmt: skip
    episode, at = program(), tl.arange(0, N)
    keep = None if mask is None else mask + episode * n
    rows = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
    targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
    upstream = Matrix(grad + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    grad_targets = Matrix(grad_y + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    inverse = _invert(rows, tl.load(lam + episode * lam_episode), N)
    slack = _diagonal(inverse, N)
    both, grad_slack = tl.zeros((N, N), tl.float64), tl.zeros((N,), tl.float64)
    for column in range(c):
        own, residual = _column(upstream, column, N), _apply(inverse, _column(targets, column, N))
        adjoint = _apply(inverse, -own / slack)
        _set_column(grad_targets, column, own + adjoint)
        grad_slack += own * residual / (slack * slack)
        both -= adjoint[:, None] * residual[None, :] + residual[:, None] * adjoint[None, :]
    for k in range(n):
        part = tl.sum(tl.where(at[None, :] == k, inverse, 0.0), 1)
        both -= 2 * tl.sum(tl.where(at == k, grad_slack, 0.0)) * part[:, None] * part[None, :]
    tl.store(grad_lam + episode, (tl.sum(_diagonal(both, N)) / 2).to(tl.float32))
    if grad_x is not None:
        grad_rows = Matrix(grad_x + episode * n * d, Axis(n, d, keep), Axis(d, 1))
        for k in range(d):
            _set_column(grad_rows, k, _apply(both, _column(rows, k, N)))


@triton.jit
def _invert(rows: Matrix, lam: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """The inverse of rows @ rows.T + lam I, or NaN. Padding is a row of the identity."""
    at, real = tl.arange(0, N), locate(rows.rows, 0, N)[1]
    system = tl.where(at[:, None] == at[None, :], tl.where(real, lam, 1.0)[:, None], 0.0)
    system = system.to(tl.float64)
    for k in range(rows.columns.size):
        part = _column(rows, k, N)
        system += part[:, None] * part[None, :]
    largest = tl.max(tl.where(real, _diagonal(system, N), 0.0))
    floor = largest * tl.sum(real.to(tl.float64)) * _EPSILON
    trusted = (lam > 0) & (floor < INFINITY)
    for k in range(rows.rows.size):  # sweeping every row leaves minus the inverse
        part = tl.sum(tl.where(at[None, :] == k, system, 0.0), 1)
        trusted &= tl.sum(((at == k) & real & ~((part >= floor) & (part > 0))).to(tl.int32)) == 0
        share = tl.where(at == k, -1.0, part) / tl.sum(tl.where(at == k, part, 0.0))
        system = tl.where(at[:, None] == k, share[None, :], system - part[:, None] * share[None, :])
        system = tl.where(at[None, :] == k, share[:, None], system)
    return nan_where(~trusted, 1.0) * -system


@triton.jit
def _column(matrix: Matrix, k: tl.tensor, N: tl.constexpr) -> tl.tensor:
    return tl.reshape(load(matrix, 0, k, N, 1), (N,)).to(tl.float32).to(tl.float64)


@triton.jit
def _set_column(matrix: Matrix, k: tl.tensor, values: tl.tensor) -> None:
    store(matrix, 0, k, values.to(tl.float32)[:, None])


@triton.jit
def _apply(matrix: tl.tensor, vector: tl.tensor) -> tl.tensor:
    return tl.sum(matrix * vector[None, :], 1)


@triton.jit
def _diagonal(matrix: tl.tensor, N: tl.constexpr) -> tl.tensor:
    at = tl.arange(0, N)
    return tl.sum(tl.where(at[:, None] == at[None, :], matrix, 0.0), 1)
