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
from fastfs.ops.tensors import widen
from fastfs.ops.triton_launch import ALL_REGISTERS, Kernel, block, kernel, launch, program, strided
from fastfs.ops.triton_matrix import INFINITY, Axis, Matrix, load, locate, nan_where, store

_MOST_ROWS = 64
_EPSILON = tl.constexpr(2.0**-52)
_STRIP = tl.constexpr(16)  # columns at a time


def supports(dtype: torch.dtype, n: int, d: int) -> bool:
    """With more rows than columns, the dual system is singular but for the penalty."""
    return dtype == torch.float32 and 0 < n <= min(d, _MOST_ROWS)


def forward(*given: Any) -> tuple[Tensor, ...]:
    out, root = empty_outputs(*given)
    _launch(leave_out, given, out)
    return (out, root.fill_(torch.nan)) if given[-1] else (out,)


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    x, y, lam, *_, needs = given
    grad_x = x.new_empty(x.shape) if needs[0] else None
    found = grad_x, lam.new_empty(y.shape), lam.new_empty(len(x))
    _launch(leave_out_backward, given, grad.contiguous(), *found)
    return found


def _launch(function: Kernel, given: tuple[Any, ...], *rest: Tensor | None) -> None:
    x, y, lam, mask, of_kernel, solution = given[:6]
    (batch, n, d), rows = x.shape, block(x.shape[1], 32, _MOST_ROWS)
    launch(
        function,
        batch,
        # Triton cannot multiply in float64 what depends on a load of under 32 bits.
        *(*strided(widen(x), 3), *strided(widen(y), 3), *strided(lam, 1)),
        *(None if mask is None else mask.int().contiguous(), n, d, y.shape[2], *rest),
        warps=4,
        maxnreg=ALL_REGISTERS,
        num_stages=1,
        N=rows,
        KERNEL=of_kernel,
        SOLUTION=solution,
    )


@kernel("x_step")
def leave_out(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.tensor,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, n: tl.int32, d: tl.int32, c: tl.int32,
    out: tl.tensor, N: tl.constexpr, KERNEL: tl.constexpr, SOLUTION: tl.constexpr,
) -> None:  # fmt: skip
    episode = program()
    keep = None if mask is None else mask + episode * n
    rows = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
    targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
    result = Matrix(out + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    inverse = _invert(rows, tl.load(lam + episode * lam_episode), N, KERNEL)
    slack = _diagonal(inverse, N)[:, None]
    for column in range(0, c, _STRIP):
        own = _columns(targets, column, N, _STRIP)
        found = _product(inverse, own)
        _set_columns(result, column, found if SOLUTION else own - found / slack)


@kernel("x_step")
def leave_out_backward(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.tensor,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, n: tl.int32, d: tl.int32, c: tl.int32,
    grad: tl.tensor, grad_x: tl.tensor, grad_y: tl.tensor, grad_lam: tl.tensor,
    N: tl.constexpr, KERNEL: tl.constexpr, SOLUTION: tl.constexpr,
) -> None:  # fmt: skip
    episode = program()
    keep = None if mask is None else mask + episode * n
    rows = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
    targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
    upstream = Matrix(grad + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    grad_targets = Matrix(grad_y + episode * n * c, Axis(n, c, keep), Axis(c, 1))
    inverse = _invert(rows, tl.load(lam + episode * lam_episode), N, KERNEL)
    gain = 1 / _diagonal(inverse, N)[:, None]
    grad_system, grad_slack = tl.zeros((N, N), tl.float64), tl.zeros((N,), tl.float64)
    for column in range(0, c, _STRIP):
        own = _columns(upstream, column, N, _STRIP)
        adjoint = _product(inverse, own if SOLUTION else -own * gain)
        _set_columns(grad_targets, column, adjoint if SOLUTION else own + adjoint)
        residual = _product(inverse, _columns(targets, column, N, _STRIP))
        grad_slack += tl.sum(own * residual * gain * gain, 1)
        grad_system -= _product(adjoint, tl.trans(residual))
    if not SOLUTION:
        grad_system -= _product(inverse * grad_slack[None, :], inverse)
    tl.store(grad_lam + episode, tl.sum(_diagonal(grad_system, N)).to(tl.float32))
    if grad_x is not None:
        both = grad_system + tl.trans(grad_system)
        grad_rows = Matrix(grad_x + episode * n * d, Axis(n, d, keep), Axis(d, 1))
        if KERNEL:
            _set_columns(grad_rows, 0, tl.where(locate(rows.rows, 0, N)[1][None, :], both / 2, 0.0))
        else:
            for k in tl.range(0, d, _STRIP, num_stages=3):
                _set_columns(grad_rows, k, _product(both, _columns(rows, k, N, _STRIP)))


@triton.jit
def _invert(rows: Matrix, lam: tl.tensor, N: tl.constexpr, KERNEL: tl.constexpr) -> tl.tensor:
    """The inverse of the rows' Gram matrix plus lam I, or NaN. Padding is a row of the identity."""
    at, real = tl.arange(0, N), locate(rows.rows, 0, N)[1]
    system = tl.where(at[:, None] == at[None, :], tl.where(real, lam, 1.0)[:, None], 0.0)
    system = system.to(tl.float64)
    if KERNEL:
        given = tl.where(real[None, :], _columns(rows, 0, N, N), 0.0)
        # Halved by a product, so that the sweeps get the layout that they have without KERNEL.
        half = tl.where(at[:, None] == at[None, :], 0.5, 0.0).to(tl.float64)
        system += _product(given + tl.trans(given), half)
    else:
        for k in tl.range(0, rows.columns.size, _STRIP, num_stages=3):
            strip = _columns(rows, k, N, _STRIP)
            system += _product(strip, tl.trans(strip))
    largest = tl.max(tl.where(real, _diagonal(system, N), 0.0))
    floor = largest * tl.sum(real.to(tl.float64)) * _EPSILON
    pivots = tl.zeros((N,), tl.float64)
    for k in range(rows.rows.size):  # sweeping every row leaves minus the inverse
        part = tl.sum(tl.where(at[None, :] == k, system, 0.0), 1)
        pivots = tl.where(at == k, part, pivots)
        share = tl.where(at == k, -1.0, part) * (1 / tl.sum(tl.where(at == k, part, 0.0)))
        system = tl.where(at[:, None] == k, share[None, :], system - part[:, None] * share[None, :])
        system = tl.where(at[None, :] == k, share[:, None], system)
    doubtful = tl.sum((real & ~((pivots >= floor) & (pivots > 0))).to(tl.int32))
    return nan_where(~((lam > 0) & (floor < INFINITY) & (doubtful == 0)), 1.0) * -system


@triton.jit
def _columns(matrix: Matrix, first: tl.tensor, N: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    return load(matrix, 0, first, N, COUNT).to(tl.float64)


@triton.jit
def _set_columns(matrix: Matrix, first: tl.tensor, values: tl.tensor) -> None:
    store(matrix, 0, first, values.to(tl.float32))


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64)


@triton.jit
def _diagonal(matrix: tl.tensor, N: tl.constexpr) -> tl.tensor:
    at = tl.arange(0, N)
    return tl.sum(tl.where(at[:, None] == at[None, :], matrix, 0.0), 1)
