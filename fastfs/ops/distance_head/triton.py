"""The distance heads on a GPU, as products of rows that are measured from the support's mean.

A point is what a query is compared with: a class's mean, or for the nearest neighbour a row.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_labels import CLASSES, LN_10, class_sizes, labels_at, scale_rows, scaled
from fastfs.ops.triton_launch import (
    ALL_REGISTERS,
    aligned,
    alignment,
    block,
    blocks,
    kernel,
    launch,
    program,
    strided,
)
from fastfs.ops.triton_matrix import INFINITY, TILE, Axis, Matrix, dot, load, store

_ROWS = tl.constexpr(16)  # queries, or points, in a tile
_WARPS = 2


def supports(dtype: torch.dtype) -> bool:
    return dtype == torch.float32


def forward(support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    labels, real, way, nearest, save = rest
    labels, (batch, q, d), new = labels.contiguous(), query.shape, log_scale.new_empty
    points, n = _points(support, labels, way, nearest), labels.shape[1]
    chosen = new(batch, way if nearest else 0, q, dtype=torch.int32)
    out, scores = new(batch, q, way), new(batch, q, way) if save else None
    launch(
        measure_queries,
        batch * blocks(q, TILE.value),
        *(*strided(query, 3), points, labels, None if real is None else real.contiguous()),
        *(log_scale, new(batch, q, way + n * nearest), chosen if nearest else None, out, scores),
        *(n, q, way),
        warps=_WARPS,
        maxnreg=ALL_REGISTERS,
        D=d,
        ALIGN=alignment(query),
        POINTS=TILE.value if nearest else block(way, 8, TILE.value),
    )
    return (out,) if scores is None else (out, scores, chosen)


def backward(grad: Tensor, support: Tensor, query: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
    log_scale, labels, real, way, nearest, scores, chosen, needs = rest
    labels, (batch, q, d) = labels.contiguous(), query.shape
    points, weights = (
        _points(support, labels, way, nearest),
        scaled(grad, log_scale, labels, real, -2.0, False),
    )
    grad_support = support.new_empty(support.shape) if needs[0] else None
    grad_query = query.new_empty(query.shape) if needs[1] else None
    launch(
        pull_points,
        batch * blocks(d, TILE.value),
        *(*strided(query, 3), points, labels, None if real is None else real.contiguous(), weights),
        *(chosen if nearest else None, grad_support, grad_query, labels.shape[1], q, way),
        warps=_WARPS,
        maxnreg=ALL_REGISTERS,
        D=d,
        ALIGN=alignment(query),
    )
    along = LN_10.value * torch.where(scores == 0, 0.0, grad * scores).sum() if needs[2] else None
    return grad_support, grad_query, along


def _points(support: Tensor, labels: Tensor, way: int, nearest: bool) -> Tensor:
    """[B,points+1,d]: the centred points, zero where there is none, and then the centre."""
    batch, n, d = support.shape
    out = support.new_empty(batch, (n if nearest else way) + 1, d, dtype=torch.float32)
    launch(
        centre_points,
        batch * blocks(d, TILE.value),
        *(*strided(support, 3), labels, out, n, way),
        warps=_WARPS,
        maxnreg=ALL_REGISTERS,
        D=d,
        ALIGN=alignment(support),
        NEAREST=nearest,
    )
    return out


@kernel("support", "step", "out")
def centre_points(
    support: tl.tensor, episode_step: tl.int64, row_step: tl.int64, step: tl.tensor,
    labels: tl.tensor, out: tl.tensor, n: tl.int32, way: tl.int32,
    D: tl.constexpr, ALIGN: tl.constexpr, NEAREST: tl.constexpr,
) -> None:  # fmt: skip
    episode, left = program() // tl.cdiv(D, TILE), program() % tl.cdiv(D, TILE) * TILE
    support += episode * aligned(episode_step, ALIGN)
    x = Matrix(support, Axis(n, aligned(row_step, ALIGN)), Axis(D, step))
    m = n if NEAREST else way
    labels += episode * n
    out += episode * (m + 1) * D
    points = Matrix(out, Axis(m, D), Axis(D, 1))
    total, count = tl.zeros((_ROWS, TILE), tl.float32), tl.zeros((_ROWS,), tl.float32)
    for row in range(0, n, _ROWS):
        total += _centred(x, labels, row, left, 0.0)
        count += tl.where(labels_at(labels, n, row, _ROWS) >= 0, 1.0, 0.0)
    centre = tl.sum(total, 0)[None, :] / tl.maximum(tl.sum(count), 1.0)
    store(Matrix(out, Axis(m + 1, D), Axis(D, 1)), m, left, centre)
    for first in range(0, m, _ROWS):
        if NEAREST:
            tile = _centred(x, labels, first, left, centre)
        else:
            classes, tile = first + tl.arange(0, CLASSES), tl.zeros((CLASSES, TILE), tl.float32)
            for row in range(0, n, _ROWS):
                own = classes[:, None] == labels_at(labels, n, row, _ROWS)[None, :]
                tile += dot(tl.where(own, 1.0, 0.0), _centred(x, labels, row, left, centre))
            tile /= tl.maximum(class_sizes(labels, n, first), 1)[:, None].to(tl.float32)
        store(points, first, left, tile)


@kernel("query", "step", "centred")
def measure_queries(
    query: tl.tensor, episode_step: tl.int64, row_step: tl.int64, step: tl.tensor,
    centred: tl.tensor, labels: tl.tensor, real: tl.tensor, log_scale: tl.tensor,
    spare: tl.tensor, chosen: tl.tensor, out: tl.tensor, scores: tl.tensor,
    n: tl.int32, q: tl.int32, way: tl.int32,
    D: tl.constexpr, ALIGN: tl.constexpr, POINTS: tl.constexpr,
) -> None:  # fmt: skip
    """`spare` takes each class's squared distances, and with `chosen`, then each row's."""
    episode, top = program() // tl.cdiv(q, TILE), program() % tl.cdiv(q, TILE) * TILE
    m, skipped = (way, 0) if chosen is None else (n, way)
    labels += episode * n
    spare += episode * q * (skipped + m)
    query += episode * aligned(episode_step, ALIGN)
    z = Matrix(query, Axis(q, aligned(row_step, ALIGN)), Axis(D, step))
    points = Matrix(centred + episode * (m + 1) * D, Axis(m + 1, D), Axis(D, 1))
    points_t = Matrix(points.data, points.columns, points.rows)
    distances = Matrix(spare + skipped * q.to(tl.int64), Axis(q, 1), Axis(m, q))
    for first in range(0, m, POINTS):
        tile = tl.zeros((TILE, POINTS), tl.float32)
        own, theirs = tl.zeros((TILE,), tl.float32), tl.zeros((POINTS,), tl.float32)
        for k in tl.range(0, D, TILE, num_stages=3):
            rows = load(z, top, k, TILE, TILE).to(tl.float32) - load(points, m, k, 1, TILE)
            others = load(points_t, k, first, TILE, POINTS)
            own += tl.sum(rows * rows, 1)
            theirs += tl.sum(others * others, 0)
            tile += dot(rows, others)
        store(distances, top, first, own[:, None] + theirs[None, :] - 2 * tile)
    tl.debug_barrier()
    if chosen is not None:
        _keep_least(spare, chosen + episode * q * way, distances, top, labels, way)
    keep = None if real is None else real + episode * q
    least = Matrix(spare, Axis(q, 1, keep), Axis(way, q))
    scale_rows(out + episode * q * way, least, top, labels, n, log_scale, -1.0, -INFINITY)
    if scores is not None:
        scale_rows(scores + episode * q * way, least, top, labels, n, log_scale, -1.0, 0.0)


@triton.jit
def _keep_least(
    least: tl.tensor, chosen: tl.tensor, distances: Matrix, top: tl.tensor, labels: tl.tensor,
    way: tl.tensor,
) -> None:  # fmt: skip
    """For a tile of queries, each class's least distance and the row that has it, as [way,q]."""
    q, n = distances.rows.size, distances.columns.size
    for first in range(0, way, CLASSES):
        classes = first + tl.arange(0, CLASSES)[None, :]
        best, place = tl.zeros((TILE, CLASSES), tl.float32), tl.full((TILE, CLASSES), -1, tl.int32)
        start, stop = n, 0  # of these classes' rows, which usually lie together
        for row in range(0, n, TILE):
            at, found = row + tl.arange(0, TILE), labels_at(labels, n, row, TILE)
            among = (found >= first) & (found < first + CLASSES)
            start = tl.minimum(start, tl.min(tl.where(among, at, n)))
            stop = tl.maximum(stop, tl.max(tl.where(among, at + 1, 0)))
        for row in tl.range(start, stop, loop_unroll_factor=4):
            each, own = load(distances, top, row, TILE, 1), classes == tl.load(labels + row)
            better = own & ((place < 0) | (each < best) | (each != each))
            best, place = tl.where(better, each, best), tl.where(better, row, place)
        store(Matrix(least, Axis(q, 1), Axis(way, q)), top, first, best)
        store(Matrix(chosen, Axis(q, 1), Axis(way, q)), top, first, tl.maximum(place, 0))
    tl.debug_barrier()


@kernel("query", "step", "centred", "grad_support", "grad_query")
def pull_points(
    query: tl.tensor, episode_step: tl.int64, row_step: tl.int64, step: tl.tensor,
    centred: tl.tensor, labels: tl.tensor, real: tl.tensor, weights: tl.tensor, chosen: tl.tensor,
    grad_support: tl.tensor, grad_query: tl.tensor,
    n: tl.int32, q: tl.int32, way: tl.int32, D: tl.constexpr, ALIGN: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of columns of both gradients. A pair pulls by its weight times its difference."""
    episode, left = program() // tl.cdiv(D, TILE), program() % tl.cdiv(D, TILE) * TILE
    m = way if chosen is None else n
    keep = None if real is None else real + episode * q
    query += episode * aligned(episode_step, ALIGN)
    z = Matrix(query, Axis(q, aligned(row_step, ALIGN), keep), Axis(D, step))
    centred += episode * (m + 1) * D
    points = Matrix(centred, Axis(m, D), Axis(D, 1))
    centre = load(Matrix(centred, Axis(m + 1, D), Axis(D, 1)), m, left, 1, TILE)
    labels += episode * n
    pulls = Matrix(weights + episode * q * way, Axis(q, way), Axis(way, 1))
    places = None if chosen is None else chosen + episode * q * way
    if grad_query is not None:
        grad_rows = Matrix(grad_query + episode * q * D, Axis(q, D), Axis(D, 1))
        for top in range(0, q, _ROWS):
            rows = load(z, top, left, _ROWS, TILE).to(tl.float32) - centre
            total = tl.zeros((_ROWS, TILE), tl.float32)
            for first in range(0, m, _ROWS):
                tile = _pairs(pulls, labels, places, n, top, first)
                total += tl.sum(tile, 1)[:, None] * rows
                total -= dot(tile, load(points, first, left, _ROWS, TILE))
            store(grad_rows, top, left, total)
    if grad_support is not None:
        out = Matrix(grad_support + episode * n * D, Axis(n, D), Axis(D, 1))
        for first in range(0, m, _ROWS):
            others, total = (
                load(points, first, left, _ROWS, TILE),
                tl.zeros((_ROWS, TILE), tl.float32),
            )
            for top in range(0, q, _ROWS):
                tile = tl.trans(_pairs(pulls, labels, places, n, top, first))
                total += tl.sum(tile, 1)[:, None] * others
                total -= dot(tile, load(z, top, left, _ROWS, TILE).to(tl.float32) - centre)
            if chosen is None:  # in the means' place, for their rows to share
                total /= tl.maximum(class_sizes(labels, n, first), 1)[:, None].to(tl.float32)
                tl.debug_barrier()
                store(points, first, left, total)
            else:
                store(out, first, left, total)
        if chosen is None:
            tl.debug_barrier()
            shares = Matrix(centred, Axis(n, D, None, labels, way), Axis(D, 1))
            for row in range(0, n, _ROWS):
                store(out, row, left, load(shares, row, left, _ROWS, TILE))


@triton.jit
def _centred(
    x: Matrix, labels: tl.tensor, row: tl.tensor, left: tl.tensor, centre: tl.tensor
) -> tl.tensor:
    """A tile of the support less `centre`, and zeros for padding."""
    labelled = labels_at(labels, x.rows.size, row, _ROWS)[:, None] >= 0
    return tl.where(labelled, load(x, row, left, _ROWS, TILE).to(tl.float32) - centre, 0.0)


@triton.jit
def _pairs(
    pulls: Matrix,
    labels: tl.tensor,
    chosen: tl.tensor,
    n: tl.tensor,
    top: tl.tensor,
    first: tl.tensor,
) -> tl.tensor:
    """The weights of a tile of queries by points. A row has its class's where it is `chosen`."""
    if chosen is None:
        tile = load(pulls, top, first, _ROWS, _ROWS)
    else:
        q, way = pulls.rows.size, pulls.columns.size
        by_row = Matrix(pulls.data, pulls.rows, Axis(n, 1, None, labels, way))
        places = load(
            Matrix(chosen, Axis(q, 1), Axis(n, q, None, labels, way)), top, first, _ROWS, _ROWS
        )
        # In numbers, since Triton 3.9 cannot lay a mask out as a product's operand.
        apart = tl.minimum(tl.abs(places - first - tl.arange(0, _ROWS)[None, :]), 1)
        tile = load(by_row, top, first, _ROWS, _ROWS) * (1 - apart).to(tl.float32)
    return tile
