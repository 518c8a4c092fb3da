"""Evaluation of fixed features on a GPU: one program an episode reads its rows through indices."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.draw.function import draw
from fastfs.ops.episodes.reference import one_hot_targets
from fastfs.ops.ridge import triton as ridge
from fastfs.ops.ridge.triton_float64 import refit, work_space
from fastfs.ops.ridge.triton_kernels import fit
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
from fastfs.ops.triton_matrix import (
    INFINITY,
    TILE,
    Axis,
    Matrix,
    dot,
    load,
    misses,
    nan_where,
    store,
)

_BYTES_AT_ONCE = 2**29  # of indices and working space


def supports(dtype: torch.dtype, way: int, shot: int, d: int) -> bool:
    return dtype != torch.float64 and ridge.supports(torch.float32, way * shot, d, way, 0)


def forward(
    features: Tensor,
    rows: Tensor,
    bounds: Tensor,
    start: Tensor,
    seed: int,
    count: int,
    way: int,
    shot: int,
    query: int,
    head: str,
    lam: float,
) -> Tensor:
    out = rows.new_empty(count, dtype=torch.float32)
    n, d = way * shot, features.shape[1]
    if head == "ridge":
        m = min(n, d)
        sizes = [m * m, m * TILE.value, m * way, way * d]
        targets = one_hot_targets(way, shot, out)
    else:
        group = shot if head == "prototype" else 1
        sizes = [n // group * d, n // group]
    room = work_space(out, 0, n, d, way).shape[1] if head == "ridge" else 0
    step = max(1, _BYTES_AT_ONCE // (4 * sum(sizes) + 8 * room + 8 * way * (shot + query)))
    spare = [out.new_empty(min(step, count), size) for size in sizes]
    for done in range(0, count, step):
        part = out[done : done + step]
        _, support, queries = draw(rows, bounds, start + done, seed, len(part), way, shot, query)
        shared = (
            *(*strided(features, 2), features.shape[0]),
            *(support.contiguous(), queries.contiguous(), part, way, shot, query, *spare),
        )
        align = alignment(features)
        if head == "ridge":
            constants = ridge.shape_constants(n, d, way)
            constants["warps"] = blocks(constants["CLASSES"], 16)
            launch(
                ridge_accuracy, len(part), *shared, targets, float(lam), ALIGN=align, **constants
            )
            launch(
                ridge_accuracy_in_float64,
                len(part),
                *(*shared[:-4], spare[-1], targets, float(lam)),
                *(work_space(out, len(part), n, d, way), room, d),
                maxnreg=ALL_REGISTERS,
                DUAL=n <= d,
            )
        else:
            tile = block(n // group, 8, 32)
            launch(
                distance_accuracy,
                len(part),
                *shared,
                group,
                D=d,
                ALIGN=align,
                CLASSES=tile,
                maxnreg=ALL_REGISTERS,
            )
    return out


@kernel("features", "step", "inverse", "spare")
def ridge_accuracy(
    features: tl.tensor, row: tl.int64, step: tl.tensor, limit: tl.int64,
    support: tl.tensor, queries: tl.tensor, out: tl.tensor,
    way: tl.int32, shot: tl.int32, query: tl.int32,
    factor: tl.tensor, inverse: tl.tensor, solution: tl.tensor, spare: tl.tensor,
    targets: tl.tensor, lam: tl.float32, D: tl.constexpr,
    ALIGN: tl.constexpr, DUAL: tl.constexpr, MANY: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    episode, n, q = program(), way * shot, way * query
    row = aligned(row, ALIGN)
    x = Matrix(features, Axis(n, row, None, support + episode * n, limit), Axis(D, step))
    z = Matrix(features, Axis(q, row, None, queries + episode * q, limit), Axis(D, step))
    y = Matrix(targets, Axis(n, way), Axis(way, 1))
    weights = Matrix(spare + episode * way * D, Axis(D, 1), Axis(way, D))
    fit(x, y, lam, factor, inverse, solution, weights, DUAL, MANY, CLASSES)
    tl.store(out + episode, _accuracy(x, z, weights, None, way, CLASSES))


@kernel()
def ridge_accuracy_in_float64(
    features: tl.tensor, row: tl.int64, step: tl.int64, limit: tl.int64,
    support: tl.tensor, queries: tl.tensor, out: tl.tensor,
    way: tl.int32, shot: tl.int32, query: tl.int32, spare: tl.tensor, targets: tl.tensor,
    lam: tl.float32, work: tl.tensor, room: tl.int64, d: tl.int32, DUAL: tl.constexpr,
) -> None:  # fmt: skip
    """Fits and scores again the episodes that `ridge_accuracy` left as NaN."""
    episode, n, q = program(), way * shot, way * query
    found = tl.load(out + episode)
    if (found != found) & (lam > 0):
        x = Matrix(features, Axis(n, row, None, support + episode * n, limit), Axis(d, step))
        z = Matrix(features, Axis(q, row, None, queries + episode * q, limit), Axis(d, step))
        y = Matrix(targets, Axis(n, way), Axis(way, 1))
        weights = Matrix(spare + episode * way * d, Axis(d, 1), Axis(way, d))
        refit(x, y, lam, work + episode * room, weights, DUAL)
        tl.store(out + episode, _accuracy(x, z, weights, None, way, 8))


@kernel("features", "step", "spare")
def distance_accuracy(
    features: tl.tensor, row: tl.int64, step: tl.tensor, limit: tl.int64,
    support: tl.tensor, queries: tl.tensor, out: tl.tensor,
    way: tl.int32, shot: tl.int32, query: tl.int32, spare: tl.tensor, norms: tl.tensor,
    group: tl.int32, D: tl.constexpr, ALIGN: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    """Each query goes to the nearest mean of `group` support rows, as in head_logits."""
    episode, n, q = program(), way * shot, way * query
    row = aligned(row, ALIGN)
    support += episode * n
    x = Matrix(features, Axis(n, row, None, support, limit), Axis(D, step))
    z = Matrix(features, Axis(q, row, None, queries + episode * q, limit), Axis(D, step))
    count = n // group
    means = Matrix(spare + episode * count * D, Axis(count, D), Axis(D, 1))
    norms += episode * count
    for first in range(0, count, CLASSES):
        at = first + tl.arange(0, CLASSES)
        norm = tl.zeros((CLASSES,), tl.float32)
        for k in range(0, D, TILE):
            origin = load(x, 0, k, 1, TILE).to(tl.float32)
            mean = tl.zeros((CLASSES, TILE), tl.float32)
            columns = k + tl.arange(0, TILE).to(tl.int64)
            for member in range(group):
                place = tl.load(support + at * group + member, at < count, -1)[:, None]
                real = (place >= 0) & (place < limit) & (columns < D)[None, :]
                found = tl.load(features + place * row + columns[None, :] * step, real, 0.0)
                mean += found.to(tl.float32) - origin
            mean /= group
            store(means, first, k, mean)
            norm += tl.sum(mean * mean, 1)
        tl.store(norms + at, norm, at < count)
    tl.debug_barrier()
    weights = Matrix(means.data, means.columns, means.rows)
    tl.store(out + episode, _accuracy(x, z, weights, norms, way, CLASSES))


@triton.jit
def _accuracy(
    x: Matrix, z: Matrix, weights: Matrix, norms: tl.tensor, way: tl.tensor, CLASSES: tl.constexpr
) -> tl.tensor:
    """The share of queries z whose best column of z @ weights belongs to their class.

    With `norms`, z is measured from x's first row, and a column pays half its norm.
    """
    q, count = z.rows.size, weights.columns.size
    right, spoiled = tl.zeros((TILE,), tl.int32), tl.zeros((TILE,), tl.int32)
    for row in range(0, x.rows.size, TILE):
        spoiled |= misses(x.rows, row, TILE).to(tl.int32)
    for row in range(0, q, TILE):
        at = row + tl.arange(0, TILE)
        best, chosen = tl.full((TILE,), -INFINITY, tl.float32), tl.zeros((TILE,), tl.int32)
        spoiled |= misses(z.rows, row, TILE).to(tl.int32)
        for column in range(0, count, CLASSES):
            columns = column + tl.arange(0, CLASSES)
            logits = tl.zeros((TILE, CLASSES), tl.float32)
            for k in tl.range(0, z.columns.size, TILE, num_stages=3):
                tile = load(z, row, k, TILE, TILE)
                if norms is not None:
                    tile = tile.to(tl.float32) - load(x, 0, k, 1, TILE).to(tl.float32)
                logits += dot(tile, load(weights, k, column, TILE, CLASSES))
            if norms is not None:
                logits -= 0.5 * tl.load(norms + columns, columns < count, 0.0)[None, :]
            logits = tl.where((at < q)[:, None] & (columns < count)[None, :], logits, -INFINITY)
            spoiled |= tl.max((logits != logits).to(tl.int32), 1)
            top = tl.max(logits, 1)
            first = tl.min(tl.where(logits == top[:, None], columns[None, :], count), 1)
            chosen = tl.where(top > best, first, chosen)
            best = tl.maximum(top, best)
        right += ((at < q) & (chosen // (count // way) == at // (q // way))).to(tl.int32)
    share = tl.div_rn(tl.sum(right).to(tl.float32), q.to(tl.float32))
    return nan_where(tl.max(spoiled) > 0, share)
