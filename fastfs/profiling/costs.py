"""The arithmetic and the memory traffic that each op cannot avoid.

A multiply-add is two operations. Activations, exponentials, comparisons, and whatever a kernel
chooses to compute twice, are not counted. Each pass reads its inputs once and writes its outputs
once; a row that is reached through an index counts once for each episode that uses it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastfs.ops import flops as formulas
from fastfs.profiling.data import Shape

_INDEX = 8  # bytes


@dataclass(frozen=True)
class Cost:
    flops: int
    bytes: int
    working_set: int  # distinct bytes, which decide the cache that the traffic comes from


def ridge(shape: Shape, size: int, backward: bool) -> Cost:
    """`size` is the bytes of a value. Gradients are for x and query."""
    n, d, c, q = _ridge_sizes(shape)
    flops, traffic = formulas.ridge(n, d, c, q), (n + q) * (d + c)
    distinct = traffic
    if backward:
        order = min(n, d)
        saved = order * (order + c)
        flops += formulas.ridge_backward(n, d, c, q, True, True)
        distinct += saved + (n + q) * d + q * c
        traffic += 2 * saved + 2 * (n + q) * d + q * c
    return Cost(shape.batch * flops, shape.batch * traffic * size, shape.batch * distinct * size)


def path(shape: Shape, size: int, backward: bool, penalties: int) -> Cost:
    """Leave-one-out from a kernel matrix of the support. The gradient is for that matrix."""
    n, _, c, _ = _ridge_sizes(shape)
    flops = shape.batch * penalties * formulas.path(n, c, None, True) * (1 + 2 * backward)
    traffic = shape.batch * n * (n + c + penalties * c) * size * (1 + backward)
    return Cost(flops, traffic, traffic)


def ridge_solve(shape: Shape, size: int, backward: bool) -> Cost:
    """As `ridge` with no queries, but it writes the weights, and reads their gradient."""
    cost = ridge(replace(shape, query=0), size, backward)
    weights = shape.batch * shape.width * shape.way * size * (1 + backward)
    return Cost(cost.flops, cost.bytes + weights, cost.working_set + weights)


def ridge_path(shape: Shape, size: int, backward: bool, penalties: int) -> Cost:
    """One Gram matrix, a solve for each penalty, and the cheaper way to the predictions."""
    n, d, c, q = _ridge_sizes(shape)
    order, columns = min(n, d), penalties * c
    predicting = 2 * min((n + q) * d * columns, q * n * (d + columns))
    flops = _gram(n, d) + penalties * formulas.path(order, c, None, False) + predicting
    return _per_episode(shape, size, backward, flops, (n + q) * d + n * c + q * columns)


def ridge_loo(shape: Shape, size: int, backward: bool) -> Cost:
    n, d, c, _ = _ridge_sizes(shape)
    flops = _gram(n, d) + formulas.path(min(n, d), c, None if n <= d else n, True)
    return _per_episode(shape, size, backward, flops, n * (d + 2 * c))


def kernel_ridge_solve(shape: Shape, size: int, backward: bool) -> Cost:
    n, _, c, _ = _ridge_sizes(shape)
    flops = formulas.path(n, c, None, False) + backward * 4 * n * n * c
    traffic = shape.batch * n * (n + 2 * c) * size * (1 + backward)
    return Cost(shape.batch * flops, traffic, traffic)


def distance_head(shape: Shape, size: int, backward: bool, nearest: bool) -> Cost:
    """A logit's gradient reaches one mean or one row, so the backward passes cost the same."""
    n, d, c, q = _ridge_sizes(shape)
    flops = 2 * q * d * (n if nearest else c) + backward * 4 * q * c * d
    rows, logits = shape.batch * (n + q) * d * size, shape.batch * q * c * size
    distinct = (1 + backward) * (rows + logits)
    return Cost(shape.batch * flops, distinct + backward * rows, distinct)


def padded_pool(hidden: Tensor, backward: bool, mask: Tensor) -> Cost:
    """Only real tokens are read, but the gradient of the padding has to be written."""
    (texts, _, width), size = hidden.shape, hidden.itemsize
    real = int(mask.sum()) * width
    inputs = (real + texts * width) * size + mask.numel()
    distinct = inputs + backward * hidden.numel() * size
    return Cost((4 + 8 * backward) * real, distinct + backward * inputs, distinct)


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
    flops, each = (1 + 2 * backward) * formulas.attention(q, offsets), q.numel() * q.itemsize
    indices = len(offsets) * _INDEX
    return Cost(flops, (4 + 7 * backward) * each + indices, (4 + 4 * backward) * each + indices)


def bilstm(shape: Shape, size: int, backward: bool, x: Tensor) -> Cost:
    """Gradients are for the weights."""
    (tokens, features), h = x.shape, shape.hidden
    direct, others = formulas.bilstm(tokens, shape.documents, features, h)
    flops = 3 * others + 2 * direct if backward else others + direct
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
    flops = shape.batch * formulas.ridge(*_ridge_sizes(shape))
    return Cost(flops, shape.documents * row, round(distinct) * row)


def head(shape: Shape, size: int, backward: bool, name: str, steps: int) -> Cost:
    """Of an iterative head. TIM scores the support at each step too."""
    n, d, c, q = _ridge_sizes(shape)
    shapes = (1, n, d), (1, n, c), (1, q, d)
    if name == "logistic":
        flops = formulas.logistic(*shapes, steps)
    else:
        flops = formulas.iterated(*shapes, q + n * name.endswith("tim"), steps)
    return _per_episode(shape, size, backward, flops, (n + q) * d + q * c)


def _per_episode(shape: Shape, size: int, backward: bool, flops: int, values: int) -> Cost:
    """From a forward pass. The backward one has two products for each, and a gradient a value."""
    traffic = shape.batch * values * size * (1 + backward)
    return Cost(shape.batch * flops * (1 + 2 * backward), traffic, traffic)


def _gram(n: int, d: int) -> int:
    return min(n, d) * (min(n, d) + 1) * max(n, d)


def _ridge_sizes(shape: Shape) -> tuple[int, int, int, int]:
    return shape.way * shape.shot, shape.width, shape.way, shape.way * shape.query


def _rows_used(ids: Tensor, bounds: Tensor) -> tuple[int, int]:
    """Distinct ids: summed over the episodes, and in all."""
    episode = torch.repeat_interleave(bounds.diff())
    return len((ids * len(bounds) + episode).unique()), len(ids.unique())
