"""Attention pooling on a GPU: one warp a document, with a few whole rows in flight at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.pool import reference
from fastfs.ops.triton_launch import aligned, alignment, block, kernel, launch, program, strided
from fastfs.ops.triton_matrix import INFINITY, Axis, Matrix, nan_where
from fastfs.ops.triton_ragged import extent

_LANES = tl.constexpr(32)
_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


def supports(dtype: torch.dtype) -> bool:
    return dtype == torch.float32


def forward(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    out, weights = reference.empty_outputs(values, scores, offsets)
    launch(
        pool_forward,
        out.shape[0],
        *_arguments(values, scores, offsets, ids),
        *(out, weights.zero_()),
        **_constants(values),
    )
    return out, weights


def backward(
    grad: Tensor,
    values: Tensor,
    weights: Tensor,
    offsets: Tensor,
    ids: Tensor | None,
    need_values: bool,
    need_scores: bool,
) -> tuple[Tensor, Tensor]:
    scatters = need_values and ids is not None
    if scatters and torch.are_deterministic_algorithms_enabled():  # atomic sums have no order
        return reference.backward(grad, values, weights, offsets, ids, need_values, need_scores)
    dtype = grad.dtype if scatters else values.dtype
    grad_values = values.new_zeros(values.shape if need_values else (0, 0), dtype=dtype)
    grad_scores = weights.new_zeros(weights.shape if need_scores else (0,))
    launch(
        pool_backward,
        grad.shape[0],
        *_arguments(values, weights, offsets, ids),
        grad.contiguous(),
        *(grad_values if need_values else None, grad_scores if need_scores else None),
        **_constants(values),
    )
    return grad_values.to(values.dtype), grad_scores


def _arguments(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Any, ...]:
    ids = None if ids is None else ids.contiguous()
    ragged = (scores.contiguous(), offsets.contiguous(), ids, scores.shape[0])
    return *strided(values, 2), values.shape[0], *ragged


def _constants(values: Tensor) -> dict[str, Any]:
    d, align = values.shape[1], alignment(values)
    width = block(d, 32, 512 if align >= 4 else 128)  # narrow loads need an address each
    return {"D": d, "ALIGN": align, "WIDTH": width, "TOKENS": 4 if width == 512 else 8}


@triton.jit
def _places(
    table: Matrix, at: tl.tensor, weight: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The rows of tokens `at`, which of them to read, and their weights: NaN for a bad id."""
    wanted = weight != 0
    if table.rows.index is not None:
        at = tl.load(table.rows.index + at, at < table.rows.size, 0)
        bad = wanted & ((at < 0) | (at >= table.rows.limit))
        wanted, weight = wanted & ~bad, nan_where(bad, weight)
    return at, wanted, weight


@triton.jit
def _rows(table: Matrix, places: tl.tensor, wanted: tl.tensor, columns: tl.tensor) -> tl.tensor:
    real = wanted & (columns < table.columns.size)[None, :]
    across = columns.to(tl.int64)[None, :] * table.columns.stride
    return tl.load(table.data + places * table.rows.stride + across, real, 0.0).to(tl.float32)


@kernel("values", "step", "out")
def pool_forward(
    values: tl.tensor, row: tl.int64, step: tl.tensor, limit: tl.int64,
    scores: tl.tensor, offsets: tl.tensor, ids: tl.tensor, tokens: tl.int64,
    out: tl.tensor, weights: tl.tensor,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    start, stop, bad = extent(offsets, program(), tokens)
    table = Matrix(values, Axis(stop, aligned(row, ALIGN), None, ids, limit), Axis(D, step))
    lanes = tl.arange(0, _LANES)
    tops = tl.full((_LANES,), _LOWEST, tl.float32)
    for first in range(start, stop, _LANES):
        tops = tl.maximum(tops, tl.load(scores + first + lanes, first + lanes < stop, _LOWEST))
    top = tl.max(tops)
    totals = tl.zeros((_LANES,), tl.float32)
    for first in range(start, stop, _LANES):
        totals += tl.exp(tl.load(scores + first + lanes, first + lanes < stop, -INFINITY) - top)
    total = tl.sum(totals)
    scale = 1 / tl.where(total == 0, 1.0, total)
    for first in range(start, stop, _LANES):
        score = tl.load(scores + first + lanes, first + lanes < stop, -INFINITY)
        tl.store(weights + first + lanes, tl.exp(score - top) * scale, first + lanes < stop)
    tl.debug_barrier()

    for column in range(0, D, WIDTH):
        columns = column + tl.arange(0, WIDTH)
        pooled = tl.zeros((WIDTH,), tl.float32)
        for first in range(start, stop, TOKENS):
            at = first + tl.arange(0, TOKENS)[:, None]
            places, wanted, weight = _places(table, at, tl.load(weights + at, at < stop, 0.0))
            pooled += tl.sum(weight * _rows(table, places, wanted, columns), 0)
        tl.store(out + program() * D + columns, nan_where(bad, pooled), columns < D)


@kernel("values", "step", "grad", "grad_values")
def pool_backward(
    values: tl.tensor, row: tl.int64, step: tl.tensor, limit: tl.int64,
    weights: tl.tensor, offsets: tl.tensor, ids: tl.tensor, tokens: tl.int64,
    grad: tl.tensor, grad_values: tl.tensor, grad_scores: tl.tensor,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    start, stop, _ = extent(offsets, program(), tokens)
    table = Matrix(values, Axis(stop, aligned(row, ALIGN), None, ids, limit), Axis(D, step))
    pulls = tl.zeros((TOKENS, 1), tl.float32)
    for first in range(start, stop, TOKENS):
        at = first + tl.arange(0, TOKENS)[:, None]
        places, wanted, weight = _places(table, at, tl.load(weights + at, at < stop, 0.0))
        pull = tl.zeros((TOKENS, 1), tl.float32)
        for column in range(0, D, WIDTH):
            columns = column + tl.arange(0, WIDTH)
            upstream = tl.load(grad + program() * D + columns, columns < D, 0.0)[None, :]
            if grad_scores is not None:
                pull += tl.sum(upstream * _rows(table, places, wanted, columns), 1)[:, None]
            if grad_values is not None:
                target = grad_values + places * D + columns[None, :]
                real = wanted & (columns < D)[None, :]
                if ids is None:
                    tl.store(target, (weight * upstream).to(grad_values.dtype.element_ty), real)
                else:
                    tl.atomic_add(target, weight * upstream, real, sem="relaxed")
        if grad_scores is not None:
            tl.store(grad_scores + at, weight * pull, at < stop)
            pulls += weight * pull

    if grad_scores is not None:
        mean = tl.sum(pulls)
        tl.debug_barrier()
        for first in range(start, stop, _LANES):
            lanes = first + tl.arange(0, _LANES)
            share = tl.load(weights + lanes, lanes < stop) * mean
            own = tl.load(grad_scores + lanes, lanes < stop)
            tl.store(grad_scores + lanes, own - share, lanes < stop)
