"""Ragged attention on a GPU. `splits` programs share the tiles of one head of one document.

The softmax is built up tile by tile, so the weights are never stored. Backward is two kernels, one
over queries and one over keys, so that no sum needs atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_launch import aligned, alignment, block, blocks, kernel, launch, program
from fastfs.ops.triton_matrix import INFINITY, dot
from fastfs.ops.triton_ragged import extent

TILE = tl.constexpr(16)  # most documents are short


def supports(dtype: torch.dtype, width: int) -> bool:
    return dtype == torch.float32 and 0 < width <= 128


def forward(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    out, spoiled = q.new_zeros(q.shape), q.new_zeros(())
    _launch(attention_forward, q, k, v, offsets, out, spoiled)
    return out.add_(spoiled)


def backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    grad_q, grad_k, grad_v = (grad.new_zeros(grad.shape) for _ in range(3))
    shared = (q, k, v, offsets, grad.contiguous(), grad.new_empty(*grad.shape[:2], 2))
    _launch(attention_backward_queries, *shared, grad_q)
    _launch(attention_backward_keys, *shared, grad_k, grad_v)
    return grad_q, grad_k, grad_v


def _launch(function: Any, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, *rest: Tensor) -> None:
    (tokens, heads, d), documents = q.shape, offsets.shape[0] - 1
    # Slices of one projection have dense heads and one stride, and are read where they lie.
    if not q.stride() == k.stride() == v.stride() == (q.stride(0), d, 1):
        q, k, v = (each.clone(memory_format=torch.contiguous_format) for each in (q, k, v))
    splits = max(1, blocks(tokens // max(documents, 1), TILE.value))
    sizes = (q.stride(0), offsets.contiguous(), tokens, heads, splits)
    width = block(d, 16, 128)
    constants = {"D": d, "ALIGN": alignment(q), "WIDTH": width, "warps": max(2, width // 16)}
    launch(function, documents * heads * splits, q, k, v, *sizes, *rest, **constants)


@triton.jit
def _task(
    offsets: tl.tensor, tokens: tl.tensor, heads: tl.tensor, splits: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The head, the document's extent, and where this program's first tile starts."""
    start, stop, bad = extent(offsets, program() // splits // heads, tokens)
    return program() // splits % heads, start, stop, bad, start + program() % splits * TILE


@triton.jit
def _cells(
    row: tl.tensor, first: tl.tensor, stop: tl.tensor, D: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at, columns = first + tl.arange(0, TILE)[:, None], tl.arange(0, WIDTH)[None, :]
    return at * row + columns, (at < stop) & (columns < D)


@triton.jit
def _load(
    data: tl.tensor, row: tl.tensor, first: tl.tensor, stop: tl.tensor,
    D: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    cells, real = _cells(row, first, stop, D, WIDTH)
    return tl.load(data + cells, real, 0.0)


@triton.jit
def _scores(queries: tl.tensor, keys: tl.tensor, first: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """Of scaled queries, against the keys from `first` on."""
    real = first + tl.arange(0, TILE)[None, :] < stop
    return tl.where(real, dot(queries, tl.trans(keys)), -INFINITY)


@triton.jit
def _attend(
    queries: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.tensor, start: tl.tensor,
    stop: tl.tensor, D: tl.constexpr, WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """A tile of outputs, and the logarithm of each one's softmax total."""
    top, total = tl.full((TILE,), -INFINITY, tl.float32), tl.zeros((TILE,), tl.float32)
    out = tl.zeros((TILE, WIDTH), tl.float32)
    for first in tl.range(start, stop, TILE, num_stages=1):
        scores = _scores(queries, _load(k, row, first, stop, D, WIDTH), first, stop)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        out = out * shrink[:, None] + dot(weights, _load(v, row, first, stop, D, WIDTH))
        top, total = higher, total * shrink + tl.sum(weights, 1)
    return out / total[:, None], top + tl.log(total)


@kernel("q", "k", "v", "out")
def attention_forward(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int64, splits: tl.int64,
    out: tl.tensor, spoiled: tl.tensor, D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    head, start, stop, bad, own = _task(offsets, tokens, heads, splits)
    row = aligned(row, ALIGN)
    tl.store(spoiled, float("nan"), bad)
    for first in range(own, stop, splits * TILE):
        queries = _load(q + head * D, row, first, stop, D, WIDTH) * D**-0.5
        mixed, _ = _attend(queries, k + head * D, v + head * D, row, start, stop, D, WIDTH)
        cells, real = _cells(heads * D, first, stop, D, WIDTH)
        tl.store(out + head * D + cells, mixed, real)


@kernel("q", "k", "v", "grad", "grad_q")
def attention_backward_queries(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int64, splits: tl.int64,
    grad: tl.tensor, notes: tl.tensor, grad_q: tl.tensor,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Also sets `notes` [T,heads,2]: each query's log total, and its output times its gradient."""
    head, start, stop, _bad, own = _task(offsets, tokens, heads, splits)
    row = aligned(row, ALIGN)
    for first in range(own, stop, splits * TILE):
        queries = _load(q + head * D, row, first, stop, D, WIDTH) * D**-0.5
        mixed, logs = _attend(queries, k + head * D, v + head * D, row, start, stop, D, WIDTH)
        upstream = _load(grad + head * D, heads * D, first, stop, D, WIDTH)
        means, at = tl.sum(mixed * upstream, 1), first + tl.arange(0, TILE)
        tl.store(notes + (at * heads + head) * 2, logs, at < stop)
        tl.store(notes + (at * heads + head) * 2 + 1, means, at < stop)
        found = tl.zeros((TILE, WIDTH), tl.float32)
        for other in tl.range(start, stop, TILE, num_stages=1):
            keys = _load(k + head * D, row, other, stop, D, WIDTH)
            weights = tl.exp(_scores(queries, keys, other, stop) - logs[:, None])
            pulls = dot(upstream, tl.trans(_load(v + head * D, row, other, stop, D, WIDTH)))
            found += dot(weights * (pulls - means[:, None]), keys)
        cells, real = _cells(heads * D, first, stop, D, WIDTH)
        tl.store(grad_q + head * D + cells, found * D**-0.5, real)


@kernel("q", "k", "v", "grad", "grad_k", "grad_v")
def attention_backward_keys(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int64, splits: tl.int64,
    grad: tl.tensor, notes: tl.tensor, grad_k: tl.tensor, grad_v: tl.tensor,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    head, start, stop, _bad, own = _task(offsets, tokens, heads, splits)
    row = aligned(row, ALIGN)
    for first in range(own, stop, splits * TILE):
        keys = _load(k + head * D, row, first, stop, D, WIDTH)
        values = _load(v + head * D, row, first, stop, D, WIDTH)
        for_keys, for_values = tl.zeros_like(keys), tl.zeros_like(values)
        for other in tl.range(start, stop, TILE, num_stages=1):
            at = other + tl.arange(0, TILE)[None, :]
            logs = tl.load(notes + (at * heads + head) * 2, at < stop, INFINITY)
            means = tl.load(notes + (at * heads + head) * 2 + 1, at < stop, 0.0)
            queries = _load(q + head * D, row, other, stop, D, WIDTH) * D**-0.5
            upstream = _load(grad + head * D, heads * D, other, stop, D, WIDTH)
            weights = tl.exp(dot(keys, tl.trans(queries)) - logs)  # [keys, queries]
            for_values += dot(weights, upstream)
            for_keys += dot(weights * (dot(values, tl.trans(upstream)) - means), queries)
        cells, real = _cells(heads * D, first, stop, D, WIDTH)
        tl.store(grad_k + head * D + cells, for_keys, real)
        tl.store(grad_v + head * D + cells, for_values, real)
