"""Matrices in GPU memory, read and multiplied tile by tile within one program.

A tile that one thread stores may be loaded by another, so `tl.debug_barrier()` must come
between a store and the loads of it. The interpreter has no threads and cannot miss one.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

TILE = tl.constexpr(32)
INFINITY = tl.constexpr(float("inf"))


class Axis(NamedTuple):
    """Positions past `size`, and those that `keep` or `limit` rule out, read as zero."""

    size: Any
    stride: Any
    keep: Any = None  # a pointer to one bool a position
    index: Any = None  # a pointer to the place in memory of each position
    limit: Any = None  # how many places there are


class Matrix(NamedTuple):
    """Triton 3.6 can neither return a tuple that holds None, nor compare one with None."""

    data: Any
    rows: Axis
    columns: Axis


@triton.jit
def locate(axis: Axis, start: tl.tensor, COUNT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The 64-bit offsets of COUNT positions from `start`, and which of them may be read."""
    at = start + tl.arange(0, COUNT)
    real = at < axis.size
    if axis.keep is not None:
        real = real & (tl.load(axis.keep + at, real, 0) != 0)
    if axis.index is not None:
        at = tl.load(axis.index + at, real, -1)
        real = real & (at >= 0) & (at < axis.limit)
    return at.to(tl.int64) * axis.stride, real


@triton.jit
def misses(axis: Axis, start: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Which of COUNT positions from `start` have an index that points outside the matrix."""
    return (start + tl.arange(0, COUNT) < axis.size) & ~locate(axis, start, COUNT)[1]


@triton.jit
def load(a: Matrix, row: tl.tensor, column: tl.tensor, M: tl.constexpr, N: tl.constexpr) -> Any:
    down, real_rows = locate(a.rows, row, M)
    across, real_columns = locate(a.columns, column, N)
    real = real_rows[:, None] & real_columns[None, :]
    return tl.load(a.data + down[:, None] + across[None, :], real, 0)


@triton.jit
def store(a: Matrix, row: tl.tensor, column: tl.tensor, tile: tl.tensor) -> None:
    """Rows that are not kept become zero."""
    down, real_rows = locate(Axis(a.rows.size, a.rows.stride), row, tile.shape[0])
    across, real_columns = locate(a.columns, column, tile.shape[1])
    if a.rows.keep is not None:
        tile = tl.where(locate(a.rows, row, tile.shape[0])[1][:, None], tile, 0.0)
    real = real_rows[:, None] & real_columns[None, :]
    tl.store(a.data + down[:, None] + across[None, :], tile.to(a.data.dtype.element_ty), real)


@triton.jit
def _split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """x rounded to TF32's 11 bits, and the rest."""
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a @ b to float32's precision, as three TF32 products; half precision needs no split.

    Tensor cores round sums towards zero, so callers add up long products outside them.
    """
    out = tl.zeros((a.shape[0], b.shape[1]), tl.float32)
    a_high, b_high = a.to(tl.float32), b.to(tl.float32)
    if b.dtype == tl.float32:
        b_high, b_low = _split(b)
    if a.dtype == tl.float32:
        a_high, a_low = _split(a)
        out = tl.dot(a_low, b_high, out, input_precision="tf32")
    if b.dtype == tl.float32:
        out = tl.dot(a_high, b_low, out, input_precision="tf32")
    return tl.dot(a_high, b_high, out, input_precision="tf32")


@triton.jit
def product(
    a: Matrix,
    b: Matrix,
    row: tl.tensor,
    column: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr = TILE,
    STAGES: tl.constexpr = 1,
) -> tl.tensor:
    """The [M,N] tile at (row, column) of a[:, start:stop] @ b[start:stop].

    `stop` is the end of the axis or of a tile. STAGES - 1 tiles are fetched ahead.
    """
    out = tl.zeros((M, N), tl.float32)
    for k in tl.range(start, stop, K, num_stages=STAGES):
        out += dot(load(a, row, k, M, K), load(b, k, column, K, N))
    return out


@triton.jit
def multiply(
    out: Matrix,
    a: Matrix,
    b: Matrix,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr = TILE,
    STAGES: tl.constexpr = 1,
) -> None:
    """out = a @ b, ready for the whole program to read."""
    for row in range(0, out.rows.size, M):
        for column in range(0, out.columns.size, N):
            store(out, row, column, product(a, b, row, column, 0, a.columns.size, M, N, K, STAGES))
    tl.debug_barrier()


@triton.jit
def subtract(out: Matrix, base: Matrix, a: Matrix, b: Matrix, N: tl.constexpr) -> None:
    """out = base - a @ b, likewise."""
    for row in range(0, out.rows.size, TILE):
        for column in range(0, out.columns.size, N):
            tile = product(a, b, row, column, 0, a.columns.size, TILE, N)
            store(out, row, column, load(base, row, column, TILE, N) - tile)
    tl.debug_barrier()


@triton.jit
def nan_where(spoiled: tl.tensor, values: tl.tensor) -> tl.tensor:
    # Not a global: at each launch Triton checks that those still equal their compiled values.
    return tl.where(spoiled, float("nan"), values)
