"""What the heads do with their labels and masks on a GPU. labels.py has the plain form."""

import math

import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_launch import blocks, kernel, launch, program, strided
from fastfs.ops.triton_matrix import TILE, Axis, Matrix, load, nan_where, store

LN_10 = tl.constexpr(math.log(10))
CLASSES = tl.constexpr(16)


def scaled(
    scores: Tensor,
    log_scale: Tensor,
    labels: Tensor,
    real: Tensor | None,
    factor: float,
    gaps: bool,
) -> Tensor:
    """`factor` times the scale times scores [B,q,way], and zero for a padded query.

    A class with no rows gets -inf with `gaps`, and otherwise zero. `labels` must be contiguous.
    """
    (batch, q, way), out = scores.shape, scores.new_empty(scores.shape)
    launch(
        scale_scores,
        batch * blocks(q, TILE.value),
        *(*strided(scores, 3), log_scale, labels, None if real is None else real.contiguous(), out),
        *(labels.shape[1], q, way, factor, -math.inf if gaps else 0.0),
    )
    return out


@triton.jit
def labels_at(labels: tl.tensor, n: tl.tensor, first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    at = first + tl.arange(0, COUNT)
    return tl.load(labels + at, at < n, -1)


@triton.jit
def class_sizes(labels: tl.tensor, n: tl.tensor, first: tl.tensor) -> tl.tensor:
    """Of CLASSES classes from `first`."""
    classes, sizes = first + tl.arange(0, CLASSES), tl.zeros((CLASSES,), tl.int32)
    for row in range(0, n, TILE):
        own = classes[:, None] == labels_at(labels, n, row, TILE)[None, :]
        sizes += tl.sum(own.to(tl.int32), 1)
    return sizes


@kernel()
def scale_scores(
    scores: tl.tensor, episode_step: tl.int64, row_step: tl.int64, step: tl.int64,
    log_scale: tl.tensor, labels: tl.tensor, real: tl.tensor, out: tl.tensor,
    n: tl.int32, q: tl.int32, way: tl.int32, factor: tl.float32, gap: tl.float32,
) -> None:  # fmt: skip
    episode, top = program() // tl.cdiv(q, TILE), program() % tl.cdiv(q, TILE) * TILE
    keep = None if real is None else real + episode * q
    given = Matrix(scores + episode * episode_step, Axis(q, row_step, keep), Axis(way, step))
    scale_rows(out + episode * q * way, given, top, labels + episode * n, n, log_scale, factor, gap)


@triton.jit
def scale_rows(
    out: tl.tensor, given: Matrix, top: tl.tensor, labels: tl.tensor, n: tl.tensor,
    log_scale: tl.tensor, factor: tl.tensor, gap: tl.tensor,
) -> None:  # fmt: skip
    """A tile of one episode's rows, from `top` on."""
    way = given.columns.size
    result = Matrix(out, Axis(given.rows.size, way), Axis(way, 1))
    unknown = tl.zeros((TILE,), tl.int32)
    for row in range(0, n, TILE):
        unknown |= (labels_at(labels, n, row, TILE) >= way).to(tl.int32)
    scale = factor * tl.exp(tl.load(log_scale) * LN_10)
    for column in range(0, way, CLASSES):
        present = class_sizes(labels, n, column)[None, :] > 0
        tile = tl.where(present, scale * load(given, top, column, TILE, CLASSES), gap)
        store(result, top, column, nan_where(tl.max(unknown) > 0, tile))
