"""The arithmetic and the memory traffic that each op cannot avoid.

A multiply-add is two operations. Activations, exponentials, comparisons, and whatever a kernel
chooses to compute twice, are not counted. Each pass reads its inputs once and writes its outputs
once; a row that is reached through an index counts once for each episode that uses it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastfs.profiling.data import Shape

_INDEX = 8  # bytes


@dataclass(frozen=True)
class Cost:
    flops: int
    bytes: int
    working_set: int  # distinct bytes, which decide the cache that the traffic comes from


def ridge(shape: Shape, size: int, backward: bool) -> Cost:
    """`size` is the bytes of a value. Gradients are for x and query."""
    n, q, d, c = shape.way * shape.shot, shape.way * shape.query, shape.width, shape.way
    flops, traffic = _ridge_flops(shape), (n + q) * (d + c)
    distinct = traffic
    if backward:
        order = min(n, d)
        saved = order * (order + c)
        flops += 4 * q * d * c + 8 * n * d * c + 2 * order**2 * c
        distinct += saved + (n + q) * d + q * c
        traffic += 2 * saved + 2 * (n + q) * d + q * c
    return Cost(shape.batch * flops, shape.batch * traffic * size, shape.batch * distinct * size)


def pool(shape: Shape, size: int, backward: bool, ids: Tensor, offsets: Tensor) -> Cost:
    """The gradient is for the scores: the table is frozen."""
    passes, row = 1 + backward, shape.width * size
    read, distinct = _rows_used(ids, offsets[:: shape.episode_documents])
    indices = (len(ids) + len(offsets)) * _INDEX
    streams = passes * (shape.documents * row + 2 * len(ids) * size)
    return Cost(
        passes * 2 * len(ids) * shape.width,
        passes * (read * row + indices) + streams,
        distinct * row + indices + streams,
    )


def attention(q: Tensor, backward: bool, offsets: Tensor) -> Cost:
    """Two products for each pair of a document's tokens, and four more for the gradients."""
    pairs, each = int(offsets.diff().square().sum()), q.numel() * q.itemsize
    flops = (2 + 4 * backward) * 2 * pairs * q.shape[1] * q.shape[2]
    indices = len(offsets) * _INDEX
    return Cost(flops, (4 + 7 * backward) * each + indices, (4 + 4 * backward) * each + indices)


def bilstm(shape: Shape, size: int, backward: bool, x: Tensor) -> Cost:
    """Gradients are for the weights. A document's first step has no recurrent product."""
    (tokens, features), h = x.shape, shape.hidden
    recurrent = 2 * (tokens - shape.documents) * 8 * h * h
    direct, scoring = 2 * tokens * 8 * h * features, 2 * tokens * 2 * h
    flops = 3 * (recurrent + scoring) + 2 * direct if backward else recurrent + scoring + direct
    weights = 8 * h * (features + h + 1) + 2 * h
    inputs = (tokens * features + weights) * size + (shape.documents + 1) * _INDEX
    distinct = inputs + (tokens + backward * (tokens + weights)) * size
    return Cost(flops, distinct + backward * inputs, distinct)


def signal(shape: Shape, size: int, ids: Tensor, bounds: Tensor) -> Cost:
    """A word is scored once in an episode, however often it occurs."""
    row = shape.width * size
    read, distinct = _rows_used(ids, bounds)
    streams = len(ids) * (_INDEX + size) + shape.batch * shape.way * row
    return Cost(2 * read * shape.way * shape.width, read * row + streams, distinct * row + streams)


def draw(shape: Shape) -> Cost:
    written = shape.documents + shape.batch * shape.way
    distinct = min(shape.documents, shape.classes * shape.rows)
    return Cost(0, (written + shape.documents) * _INDEX, (written + distinct) * _INDEX)


def gather(offsets: Tensor, documents: Tensor) -> Cost:
    lengths = offsets.diff()
    tokens, distinct = int(lengths[documents].sum()), int(lengths[documents.unique()].sum())
    streams = tokens + 4 * len(documents)
    return Cost(0, (tokens + streams) * _INDEX, (distinct + streams) * _INDEX)


def episodes(shape: Shape, size: int) -> Cost:
    row, pool_rows = shape.width * size + _INDEX, shape.classes * shape.rows
    distinct = pool_rows * (
        1 - (1 - shape.episode_documents / pool_rows) ** shape.batch
    )  # expected
    return Cost(shape.batch * _ridge_flops(shape), shape.documents * row, round(distinct) * row)


def _ridge_flops(shape: Shape) -> int:
    """Half a Gram matrix, its factor, two triangular solves, the weights and the predictions."""
    n, q, d, c = shape.way * shape.shot, shape.way * shape.query, shape.width, shape.way
    order = min(n, d)
    return order * (order + 1) * max(n, d) + order**3 // 3 + 2 * order**2 * c + 2 * (n + q) * d * c


def _rows_used(ids: Tensor, bounds: Tensor) -> tuple[int, int]:
    """Distinct ids: summed over the episodes, and in all."""
    episode = torch.repeat_interleave(bounds.diff())
    return len((ids * len(bounds) + episode).unique()), len(ids.unique())
