"""Solving again, in float64, the episodes that ridge's float32 kernels gave up on.

These kernels follow every launch of those, so that the host never has to ask whether one failed.
A program whose episode was solved ends at once. The others are rare, so their code is plain.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_launch import kernel, program
from fastfs.ops.triton_matrix import INFINITY, Axis, Matrix, load, locate, nan_where, store

LARGEST_ORDER = tl.constexpr(128)  # a row of the factor is one vector
_TILE = tl.constexpr(16)
_EPSILON = tl.constexpr(2.0**-52)


def work_space(like: Tensor, batch: int, n: int, d: int, c: int, parts: int = 2) -> Tensor:
    """For each episode, a factor and then `parts` matrices of `c` columns. `refit` needs two."""
    return like.new_empty(batch, min(n, d) ** 2 + parts * max(n, d) * c, dtype=torch.float64)


@triton.jit
def refit(
    x: Matrix, y: Matrix, lam: tl.tensor, work: tl.tensor, weights: Matrix, DUAL: tl.constexpr
) -> None:
    """Write the weights [d,c], or NaN. `work` keeps the factor, then the solution [m,c]."""
    x_t = Matrix(x.data, x.columns, x.rows)
    points = x if DUAL else x_t
    m, c = points.rows.size, y.columns.size
    solution = Matrix(work + m * m, Axis(m, c), Axis(c, 1))
    scale = nan_where(~_factorise(points, lam, work), 1.0)
    if DUAL:
        _solve(solution, y, work, scale)
        _multiply(weights, x_t, solution)
    else:
        right_side = Matrix(solution.data + m * c, Axis(m, c), Axis(c, 1))
        _multiply(right_side, x_t, y)
        _solve(solution, right_side, work, scale)
        _solve(weights, right_side, work, scale)


@kernel()
def ridge_forward_in_float64(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.int64,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    query: tl.tensor, query_episode: tl.int64, query_row: tl.int64, query_step: tl.int64,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, mask_episode: tl.int64,
    out: tl.tensor, factor: tl.tensor, solution: tl.tensor, work: tl.tensor, room: tl.int64,
    n: tl.int64, d: tl.int64, c: tl.int64, q: tl.int64, DUAL: tl.constexpr,
) -> None:  # fmt: skip
    episode = program()
    m = n if DUAL else d
    first, penalty = tl.load(solution + episode * m * c), tl.load(lam + episode * lam_episode)
    if (first != first) & (penalty > 0):
        keep = None if mask is None else mask + episode * mask_episode
        support = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
        targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
        result = Matrix(out + episode * q * c, Axis(q, c), Axis(c, 1))
        own = work + episode * room
        if query is None:
            refit(support, targets, penalty, own, result, DUAL)
        else:
            weights = Matrix(own + room - d * c, Axis(d, c), Axis(c, 1))
            refit(support, targets, penalty, own, weights, DUAL)
            rows = Matrix(query + episode * query_episode, Axis(q, query_row), Axis(d, query_step))
            _multiply(result, rows, weights)
        tl.store(factor + episode * m * m, -penalty)


@kernel()
def ridge_backward_in_float64(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.int64,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    query: tl.tensor, query_episode: tl.int64, query_row: tl.int64, query_step: tl.int64,
    grad: tl.tensor, grad_episode: tl.int64, grad_row: tl.int64, grad_step: tl.int64,
    mask: tl.tensor, mask_episode: tl.int64, factor: tl.tensor,
    grad_x: tl.tensor, grad_y: tl.tensor, grad_query: tl.tensor, grad_lam: tl.tensor,
    work: tl.tensor, room: tl.int64,
    n: tl.int64, d: tl.int64, c: tl.int64, q: tl.int64, DUAL: tl.constexpr,
) -> None:  # fmt: skip
    """The steps of reference.backward. `work` has six parts."""
    episode = program()
    m = n if DUAL else d
    penalty = -tl.load(factor + episode * m * m)
    if penalty > 0:
        keep = None if mask is None else mask + episode * mask_episode
        support = Matrix(x + episode * x_episode, Axis(n, x_row, keep), Axis(d, x_step))
        support_t = Matrix(support.data, support.columns, support.rows)
        targets = Matrix(y + episode * y_episode, Axis(n, y_row, keep), Axis(c, y_step))
        upstream = Matrix(grad + episode * grad_episode, Axis(q, grad_row), Axis(c, grad_step))
        upper, size = work + episode * room, tl.maximum(n, d) * c
        solution = Matrix(upper + m * m, Axis(m, c), Axis(c, 1))
        adjoint = Matrix(solution.data + size, Axis(m, c), Axis(c, 1))
        # x's gradient is [left, dy] @ [right, weights].T, where dy is taken away.
        weights = Matrix(solution.data + 2 * size, Axis(d, c), Axis(c, 1))
        pulled = Matrix(solution.data + 3 * size, Axis(d, c), Axis(c, 1))
        spare = Matrix(solution.data + 4 * size, Axis(d if DUAL else n, c), Axis(c, 1))
        refit(support, targets, penalty, upper, weights, DUAL)
        scale = nan_where(tl.load(weights.data) != tl.load(weights.data), 1.0)
        if query is None:
            grad_weights = upstream
        else:
            rows_t = Matrix(
                query + episode * query_episode, Axis(d, query_step), Axis(q, query_row)
            )
            _multiply(pulled, rows_t, upstream)
            grad_weights = pulled
        if DUAL:
            _multiply(adjoint, support, grad_weights)
            _solve(adjoint, adjoint, upper, scale)
            _subtract(spare, grad_weights, support_t, adjoint)
            left, right, dy = solution, spare, adjoint
        else:
            dy = Matrix(solution.data + 5 * size, Axis(n, c), Axis(c, 1))
            _solve(adjoint, grad_weights, upper, scale)
            _multiply(dy, support, adjoint)
            _subtract(spare, targets, support, weights)
            left, right = spare, adjoint

        total = tl.zeros((_TILE, _TILE), tl.float64)
        grad_targets = Matrix(grad_y + episode * n * c, Axis(n, c, keep), Axis(c, 1))
        for row in range(0, n, _TILE):
            for column in range(0, c, _TILE):
                _narrow(grad_targets, row, column, load(dy, row, column, _TILE, _TILE))
                tile = load(solution, row, column, _TILE, _TILE)
                total -= tile * load(adjoint, row, column, _TILE, _TILE)
        tl.store(grad_lam + episode, tl.sum(total).to(tl.float32))
        weights_t = Matrix(weights.data, weights.columns, weights.rows)
        if grad_x is not None:
            grad_support = Matrix(grad_x + episode * n * d, Axis(n, d, keep), Axis(d, 1))
            right_t = Matrix(right.data, right.columns, right.rows)
            for row in range(0, n, _TILE):
                for column in range(0, d, _TILE):
                    part = _tile(left, right_t, row, column) - _tile(dy, weights_t, row, column)
                    _narrow(grad_support, row, column, part)
        if grad_query is not None:
            grad_rows = Matrix(grad_query + episode * q * d, Axis(q, d), Axis(d, 1))
            _multiply(grad_rows, upstream, weights_t)


@triton.jit
def _factorise(points: Matrix, lam: tl.tensor, upper: tl.tensor) -> tl.tensor:
    """Factorise points @ points.T + lam I, and say whether every pivot can be trusted."""
    m, at = points.rows.size, tl.arange(0, LARGEST_ORDER)
    gram = Matrix(upper, Axis(m, m), Axis(m, 1))
    _multiply(gram, points, Matrix(points.data, points.columns, points.rows))
    real = locate(points.rows, 0, LARGEST_ORDER)[1]
    shift = tl.where(real, lam, 1.0).to(tl.float64)
    largest = tl.max(tl.where(real, tl.load(upper + at * m + at, real, 0.0) + shift, 0.0))
    floor = largest * tl.sum(real.to(tl.float64)) * _EPSILON
    trusted = floor < INFINITY
    for j in range(m):
        row = tl.load(upper + j * m + at, at < m, 0.0) + tl.where(at == j, shift, 0.0)
        for k in range(j):
            row -= tl.load(upper + k * m + j) * tl.load(upper + k * m + at, at < m, 0.0)
        trusted &= tl.sum(((at == j) & real & ~((row >= floor) & (row > 0))).to(tl.int32)) == 0
        tl.debug_barrier()
        tl.store(upper + j * m + at, row / tl.sqrt(tl.sum(tl.where(at == j, row, 0.0))), at < m)
        tl.debug_barrier()
    return trusted


@triton.jit
def _solve(out: Matrix, rhs: Matrix, upper: tl.tensor, scale: tl.tensor) -> None:
    """out = scale * (upper.T @ upper)^-1 @ rhs, a column at a time. `out` may be `rhs`."""
    m, at = out.rows.size, tl.arange(0, LARGEST_ORDER)[:, None]
    for column in range(out.columns.size):
        found = _widen(load(rhs, 0, column, LARGEST_ORDER, 1))
        for j in range(m):
            own = tl.sum(tl.where(at == j, found, 0.0)) / tl.load(upper + j * m + j)
            later = tl.load(upper + j * m + at, (at > j) & (at < m), 0.0)
            found = tl.where(at == j, own, found - own * later)
        for done in range(m):
            j = m - 1 - done
            later = tl.load(upper + j * m + at, (at > j) & (at < m), 0.0)
            own = tl.sum(tl.where(at == j, found, -later * found)) / tl.load(upper + j * m + j)
            found = tl.where(at == j, own, found)
        tl.debug_barrier()
        _narrow(out, 0, column, found * scale)
    tl.debug_barrier()


@triton.jit
def _multiply(out: Matrix, a: Matrix, b: Matrix) -> None:
    """out = a @ b, ready for the whole program to read."""
    for row in range(0, out.rows.size, _TILE):
        for column in range(0, out.columns.size, _TILE):
            _narrow(out, row, column, _tile(a, b, row, column))
    tl.debug_barrier()


@triton.jit
def _subtract(out: Matrix, base: Matrix, a: Matrix, b: Matrix) -> None:
    """out = base - a @ b, likewise."""
    for row in range(0, out.rows.size, _TILE):
        for column in range(0, out.columns.size, _TILE):
            tile = _widen(load(base, row, column, _TILE, _TILE))
            _narrow(out, row, column, tile - _tile(a, b, row, column))
    tl.debug_barrier()


@triton.jit
def _tile(a: Matrix, b: Matrix, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """As outer products. Threads that shared a sum would each round it their own way, and race."""
    tile = tl.zeros((_TILE, _TILE), tl.float64)
    for k in tl.range(a.columns.size, loop_unroll_factor=4):
        tile += _widen(load(a, row, k, _TILE, 1)) * _widen(load(b, k, column, 1, _TILE))
    return tile


@triton.jit
def _widen(tile: tl.tensor) -> tl.tensor:
    """Half precision converts only to and from float32."""
    if tile.dtype != tl.float64:
        tile = tile.to(tl.float32).to(tl.float64)
    return tile


@triton.jit
def _narrow(out: Matrix, row: tl.tensor, column: tl.tensor, tile: tl.tensor) -> None:
    if out.data.dtype.element_ty != tl.float64:
        tile = tile.to(tl.float32)
    store(out, row, column, tile)
