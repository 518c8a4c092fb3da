"""Ridge's Triton kernels: one small program an episode.

Several episodes on each multiprocessor hide one another's waits.
Matrices of d rows are stored class by class, so that their loads are wide.
"""

import triton
import triton.language as tl

from fastfs.ops.ridge.triton_cholesky import factorise, invert_diagonal, solve
from fastfs.ops.triton_launch import aligned, kernel, program
from fastfs.ops.triton_matrix import (
    TILE,
    Axis,
    Matrix,
    load,
    multiply,
    nan_where,
    product,
    store,
    subtract,
)


@triton.jit
def fit(
    x: Matrix,
    y: Matrix,
    lam: tl.tensor,
    factor: tl.tensor,
    inverse: tl.tensor,
    solution: tl.tensor,
    weights: Matrix,
    DUAL: tl.constexpr,
    MANY: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    """Write this program's factor, solution and weights [d,c]."""
    x_t = Matrix(x.data, x.columns, x.rows)
    points = x if DUAL else x_t
    m, c = points.rows.size, y.columns.size
    upper = Matrix(factor + program() * m * m, Axis(m, m), Axis(m, 1))
    inverses = Matrix(inverse + program() * m * TILE, Axis(m, TILE), Axis(TILE, 1))
    solved = Matrix(solution + program() * m * c, Axis(m, c), Axis(c, 1))
    scale = nan_where(~factorise(points, lam, upper, inverses, MANY), 1.0)
    if DUAL:
        solve(solved, y, upper, inverses, scale, MANY, CLASSES)
        multiply(weights, x_t, solved, TILE, CLASSES)
    else:
        multiply(solved, x_t, y, TILE, CLASSES)
        solve(solved, solved, upper, inverses, scale, MANY, CLASSES)
        for row in range(0, m, TILE):
            for column in range(0, c, CLASSES):
                store(weights, row, column, load(solved, row, column, TILE, CLASSES))
        tl.debug_barrier()


@kernel("x", "x_step", "query", "query_step", "inverse", "spare")
def ridge_forward(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.tensor,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    query: tl.tensor, query_episode: tl.int64, query_row: tl.int64, query_step: tl.tensor,
    lam: tl.tensor, lam_episode: tl.int64, mask: tl.tensor, mask_episode: tl.int64,
    out: tl.tensor, factor: tl.tensor, solution: tl.tensor, inverse: tl.tensor, spare: tl.tensor,
    n: tl.int32, c: tl.int32, q: tl.int32, D: tl.constexpr,
    ALIGN: tl.constexpr, DUAL: tl.constexpr, MANY: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    episode = program()
    if mask is not None:
        mask += episode * mask_episode
    x += episode * aligned(x_episode, ALIGN)
    support = Matrix(x, Axis(n, aligned(x_row, ALIGN), mask), Axis(D, x_step))
    targets = Matrix(y + episode * y_episode, Axis(n, y_row, mask), Axis(c, y_step))
    if query is None:
        weights = Matrix(out + episode * D * c, Axis(D, c), Axis(c, 1))
    else:
        weights = Matrix(spare + episode * D * c, Axis(D, 1), Axis(c, D))
    penalty = tl.load(lam + episode * lam_episode)
    fit(support, targets, penalty, factor, inverse, solution, weights, DUAL, MANY, CLASSES)
    if query is not None:
        query += episode * aligned(query_episode, ALIGN)
        queries = Matrix(query, Axis(q, aligned(query_row, ALIGN)), Axis(D, query_step))
        logits = Matrix(out + episode * q * c, Axis(q, c), Axis(c, 1))
        multiply(logits, queries, weights, TILE, CLASSES, STAGES=3)


@kernel("x", "x_step", "query", "query_step", "inverse", "spare", "grad", "grad_x", "grad_query")
def ridge_backward(
    x: tl.tensor, x_episode: tl.int64, x_row: tl.int64, x_step: tl.tensor,
    y: tl.tensor, y_episode: tl.int64, y_row: tl.int64, y_step: tl.int64,
    query: tl.tensor, query_episode: tl.int64, query_row: tl.int64, query_step: tl.tensor,
    grad: tl.tensor, grad_episode: tl.int64, grad_row: tl.int64, grad_step: tl.int64,
    mask: tl.tensor, mask_episode: tl.int64, factor: tl.tensor, solution: tl.tensor,
    grad_x: tl.tensor, grad_y: tl.tensor, grad_query: tl.tensor, grad_lam: tl.tensor,
    inverse: tl.tensor, spare: tl.tensor, residual: tl.tensor,
    n: tl.int32, c: tl.int32, q: tl.int32, D: tl.constexpr,
    ALIGN: tl.constexpr, DUAL: tl.constexpr, MANY: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    """The steps of reference.backward. `spare` is [B,3,c,d], and `residual` [B,n,c] if primal."""
    episode = program()
    m = n if DUAL else D
    if mask is not None:
        mask += episode * mask_episode
    x += episode * aligned(x_episode, ALIGN)
    support = Matrix(x, Axis(n, aligned(x_row, ALIGN), mask), Axis(D, x_step))
    support_t = Matrix(x, support.columns, support.rows)
    upper = Matrix(factor + episode * m * m, Axis(m, m), Axis(m, 1))
    inverses = Matrix(inverse + episode * m * TILE, Axis(m, TILE), Axis(TILE, 1))
    solved = Matrix(solution + episode * m * c, Axis(m, c), Axis(c, 1))
    grad_targets = Matrix(grad_y + episode * n * c, Axis(n, c, mask), Axis(c, 1))
    spare += episode * 3 * c * D
    size = c.to(tl.int64) * D
    right = Matrix(spare + size, Axis(D, 1), Axis(c, D))

    if query is None:
        grad_weights = Matrix(grad + episode * size, Axis(D, 1), Axis(c, D))
    else:
        grad += episode * grad_episode
        query += episode * aligned(query_episode, ALIGN)
        queries_t = Matrix(query, Axis(D, query_step), Axis(q, aligned(query_row, ALIGN)))
        grad_logits = Matrix(grad, Axis(q, grad_row), Axis(c, grad_step))
        grad_weights = Matrix(spare + 2 * size, Axis(D, 1), Axis(c, D))
        multiply(grad_weights, queries_t, grad_logits, TILE, CLASSES, STAGES=3)

    invert_diagonal(upper, inverses, MANY)
    if DUAL:
        weights = Matrix(spare, Axis(D, 1), Axis(c, D))
        adjoint, left = grad_targets, solved
        multiply(weights, support_t, solved, TILE, CLASSES)
        multiply(adjoint, support, grad_weights, TILE, CLASSES, STAGES=3)
        solve(adjoint, adjoint, upper, inverses, 1.0, MANY, CLASSES)
        if grad_x is not None:
            subtract(right, grad_weights, support_t, adjoint, CLASSES)
    else:
        weights, adjoint = solved, right
        left = Matrix(residual + episode * n * c, Axis(n, c), Axis(c, 1))
        solve(adjoint, grad_weights, upper, inverses, 1.0, MANY, CLASSES)
        multiply(grad_targets, support, adjoint, TILE, CLASSES)
        if grad_x is not None:
            targets = Matrix(y + episode * y_episode, Axis(n, y_row, mask), Axis(c, y_step))
            subtract(left, targets, support, weights, CLASSES)

    total = tl.zeros((TILE, CLASSES), tl.float32)
    for row in range(0, m, TILE):
        for column in range(0, c, CLASSES):
            tile = load(solved, row, column, TILE, CLASSES)
            total -= tile * load(adjoint, row, column, TILE, CLASSES)
    tl.store(grad_lam + episode, tl.sum(total))

    K: tl.constexpr = 16  # the least that Triton 3.6 multiplies
    weights_t = Matrix(weights.data, weights.columns, weights.rows)
    if grad_x is not None:
        grad_support = Matrix(grad_x + episode * n * D, Axis(n, D, mask), Axis(D, 1))
        right_t = Matrix(right.data, right.columns, right.rows)
        for row in range(0, n, TILE // 2):  # two whole tiles would spill registers
            for column in range(0, D, TILE):
                part = product(left, right_t, row, column, 0, c, TILE // 2, TILE, K)
                part -= product(grad_targets, weights_t, row, column, 0, c, TILE // 2, TILE, K)
                store(grad_support, row, column, part)
    if grad_query is not None:
        grad_queries = Matrix(grad_query + episode * q * D, Axis(q, D), Axis(D, 1))
        multiply(grad_queries, grad_logits, weights_t, TILE, TILE, K)
