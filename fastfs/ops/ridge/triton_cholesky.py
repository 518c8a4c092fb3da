"""Cholesky factors and solves within one program, by tiles of 32 x 32.

A diagonal tile is factorised and inverted in registers. All else is products of tiles, so a
larger system needs no more registers. `upper` [m,m] is the factor, and `inverse` [m,32] stacks
the inverses of its transposed diagonal tiles. Without MANY, m is 32 at most.
"""

import triton
import triton.language as tl

from fastfs.ops.precision import PIVOT_MARGIN
from fastfs.ops.triton_matrix import INFINITY, TILE, Matrix, dot, load, locate, product, store

EPSILON = tl.constexpr(2.0**-23)
_MARGIN = tl.constexpr(PIVOT_MARGIN)


@triton.jit
def factorise(
    points: Matrix, lam: tl.tensor, upper: Matrix, inverse: Matrix, MANY: tl.constexpr
) -> tl.tensor:
    """Factorise points @ points.T + lam I, and say whether every pivot can be trusted."""
    order, length = points.rows.size, points.columns.size
    flipped = Matrix(points.data, points.columns, points.rows)
    lower = Matrix(upper.data, upper.columns, upper.rows)
    at = tl.arange(0, TILE)
    diagonal = at[:, None] == at[None, :]
    largest, least = 0.0, INFINITY * 1.0
    for i in range(0, order if MANY else 1, TILE):
        system = tl.zeros((TILE, TILE), tl.float32)
        for k in tl.range(0, length, TILE, num_stages=3):
            tile = load(points, i, k, TILE, TILE)
            system += dot(tile, tl.trans(tile))
        real = locate(points.rows, i, TILE)[1]
        system += tl.where(diagonal, tl.where(real, lam, 1.0)[:, None], 0.0)
        largest = tl.maximum(largest, tl.max(tl.where(diagonal & real[:, None], system, 0.0)))
        if MANY:
            system -= product(lower, upper, i, i, 0, i, TILE, TILE)

        system = _eliminate(system, tl.minimum(order - i, TILE))
        pivots = tl.sum(tl.where(diagonal, system, 0.0), 1)
        # A minimum on a GPU skips NaN, so that becomes -1 first.
        pivots_or_less = tl.where(pivots > 0, pivots, -1.0)
        least = tl.minimum(least, tl.min(tl.where(real, pivots_or_less, INFINITY)))
        scale = tl.div_rn(1.0, tl.sqrt_rn(pivots))[:, None]
        below = at[:, None] > at[None, :]
        store(upper, i, i, tl.where(below, 0.0, system * scale))
        store(inverse, i, 0, tl.where(below, system * scale, tl.where(diagonal, scale, 0.0)))
        tl.debug_barrier()
        if MANY:
            for j in range(i + TILE, order, TILE):
                rest = product(points, flipped, i, j, 0, length, TILE, TILE, TILE // 2, 3)
                rest -= product(lower, upper, i, j, 0, i, TILE, TILE, TILE // 2)
                store(upper, i, j, dot(load(inverse, i, 0, TILE, TILE), rest))
                store(upper, j, i, tl.zeros((TILE, TILE), tl.float32))
            tl.debug_barrier()
    floor = largest * _MARGIN * EPSILON
    return (lam > 0) & (least >= floor) & (floor < INFINITY)


@triton.jit
def _eliminate(system: tl.tensor, steps: tl.tensor) -> tl.tensor:
    """For system = L D L^T: D L^T on and above the diagonal, and the inverse of L below it."""
    at = tl.arange(0, TILE)
    for k in range(steps - 1):
        row = _row(system, k)
        pivot = tl.sum(tl.where(at == k, row, 0.0))
        share = tl.where(at > k, row * tl.div_rn(-1.0, pivot), 0.0)[:, None]  # by symmetry
        cleared = (at[:, None] > k) & (at[None, :] == k)
        system = tl.where(cleared, share, system + share * row[None, :])
    return system


@triton.jit
def _row(tile: tl.tensor, k: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, TILE)[:, None] == k, tile, 0.0), 0)


@triton.jit
def invert_diagonal(upper: Matrix, inverse: Matrix, MANY: tl.constexpr) -> None:
    """Make `inverse` again from a saved factor, which may be another backend's."""
    at = tl.arange(0, TILE)
    order = upper.rows.size
    for i in range(0, order if MANY else 1, TILE):
        corner = upper.data + i * order + i
        real = i + at < order
        scale = tl.div_rn(1.0, tl.load(corner + at * order + at, real, 1.0))
        found = tl.where(at[:, None] == at[None, :], 1.0, 0.0)
        for k in range(tl.minimum(order - i, TILE) - 1):
            share = tl.load(corner + k * order + at, real & (at > k), 0.0)
            share *= tl.div_rn(-1.0, tl.load(corner + k * order + k))
            found += share[:, None] * _row(found, k)[None, :]
        store(inverse, i, 0, found * scale[:, None])
    tl.debug_barrier()


@triton.jit
def solve(
    out: Matrix,
    rhs: Matrix,
    upper: Matrix,
    inverse: Matrix,
    scale: tl.tensor,
    MANY: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    """out = scale * (upper.T @ upper)^-1 @ rhs, for a scale of 1 or NaN. `out` may be `rhs`."""
    order = upper.rows.size
    lower = Matrix(upper.data, upper.columns, upper.rows)
    flipped = Matrix(inverse.data, inverse.columns, inverse.rows)
    for column in range(0, out.columns.size, CLASSES):
        for i in range(0, order if MANY else 1, TILE):
            tile = load(rhs, i, column, TILE, CLASSES)
            if MANY:
                tile -= product(lower, out, i, column, 0, i, TILE, CLASSES)
            tl.debug_barrier()
            store(out, i, column, dot(load(inverse, i, 0, TILE, TILE), tile))
            tl.debug_barrier()
        for done in range(0, order if MANY else 1, TILE):
            i = (order - 1) // TILE * TILE - done
            tile = load(out, i, column, TILE, CLASSES)
            if MANY:
                tile -= product(upper, out, i, column, i + TILE, order, TILE, CLASSES)
            tl.debug_barrier()
            store(out, i, column, scale * dot(load(flipped, 0, i, TILE, TILE), tile))
            tl.debug_barrier()
