"""Ragged attention on a GPU. `splits` programs share the tiles of one head of one document.

The softmax is built up tile by tile, so the weights are never stored. Backward is two kernels, one
over queries and one over keys, so that no sum needs atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_launch import (
    ALL_REGISTERS,
    Kernel,
    aligned,
    alignment,
    block,
    blocks,
    kernel,
    launch,
    program,
)
from fastfs.ops.triton_matrix import INFINITY, dot
from fastfs.ops.triton_ragged import extent

# By the width of a head: a program's own rows, the others that it takes at a time, its warps, and
# its stages. They were chosen on an H100, over documents of 14 to 300 tokens.
_BACKWARD = {16: (16, 16, 2, 1), 32: (16, 16, 2, 1), 64: (32, 32, 2, 1), 128: (16, 16, 8, 1)}
_FORWARD = _BACKWARD | {16: (32, 16, 1, 2), 32: (32, 16, 1, 2)}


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


def _launch(
    function: Kernel, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, *rest: Tensor
) -> None:
    (tokens, heads, d), documents = q.shape, offsets.shape[0] - 1
    # Slices of one projection have dense heads and one stride, and are read where they lie.
    if not q.stride() == k.stride() == v.stride() == (q.stride(0), d, 1):
        q, k, v = (each.clone(memory_format=torch.contiguous_format) for each in (q, k, v))
    tiles = _FORWARD if function is attention_forward else _BACKWARD
    own, other, warps, stages = tiles[width := block(d, 16, 128)]
    splits = max(1, blocks(tokens // max(documents, 1), own))
    launch(
        function,
        documents * heads * splits,
        *(q, k, v, q.stride(0), offsets.contiguous(), tokens, heads, splits, *rest),
        warps=warps,
        num_stages=stages,
        maxnreg=ALL_REGISTERS,
        D=d,
        ALIGN=alignment(q),
        WIDTH=width,
        OWN=own,
        OTHER=other,
    )


@triton.jit
def _task(
    offsets: tl.tensor, tokens: tl.tensor, heads: tl.tensor, splits: tl.tensor, OWN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The head, the document's extent, and where this program's first tile starts."""
    start, stop, bad = extent(offsets, program() // splits // heads, tokens)
    return program() // splits % heads, start, stop, bad, start + program() % splits * OWN


@triton.jit
def _cells(
    rows: tl.tuple, first: tl.tensor, COUNT: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`rows` are one head's: its first address, its stride, and the document's end."""
    data, row, stop = rows
    at, columns = tl.arange(0, COUNT)[:, None], tl.arange(0, WIDTH)[None, :]
    return data + first * row + (at * row + columns), (at < stop - first) & (columns < D)


@triton.jit
def _load(
    rows: tl.tuple, first: tl.tensor, COUNT: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    cells, real = _cells(rows, first, COUNT, D, WIDTH)
    return tl.load(cells, real, 0.0)


@triton.jit
def _store(rows: tl.tuple, first: tl.tensor, tile: tl.tensor, D: tl.constexpr) -> None:
    cells, real = _cells(rows, first, tile.shape[0], D, tile.shape[1])
    tl.store(cells, tile, real)


@triton.jit
def _scores(queries: tl.tensor, keys: tl.tensor, first: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """Of scaled queries, against the keys from `first` on."""
    real = tl.arange(0, keys.shape[0])[None, :] < stop - first
    return tl.where(real, dot(queries, tl.trans(keys)), -INFINITY)


@triton.jit
def _attend(
    queries: tl.tensor, k: tl.tuple, v: tl.tuple, start: tl.tensor, stop: tl.tensor,
    D: tl.constexpr, WIDTH: tl.constexpr, OTHER: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """A tile of outputs, and the logarithm of each one's softmax total."""
    total, out = tl.zeros((queries.shape[0],), tl.float32), tl.zeros_like(queries)
    top = total - INFINITY
    for first in range(start, stop, OTHER):
        scores = _scores(queries, _load(k, first, OTHER, D, WIDTH), first, stop)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        out = out * shrink[:, None] + dot(weights, _load(v, first, OTHER, D, WIDTH))
        top, total = higher, total * shrink + tl.sum(weights, 1)
    return out / total[:, None], top + tl.log(total)


@kernel("q", "k", "v", "out")
def attention_forward(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int32, splits: tl.int32,
    out: tl.tensor, spoiled: tl.tensor, D: tl.constexpr, ALIGN: tl.constexpr,
    WIDTH: tl.constexpr, OWN: tl.constexpr, OTHER: tl.constexpr,
) -> None:  # fmt: skip
    head, start, stop, bad, own = _task(offsets, tokens, heads, splits, OWN)
    row, at = aligned(row, ALIGN), head * D
    tl.store(spoiled, float("nan"), bad)
    for first in range(own, stop, splits * OWN):
        queries = _load((q + at, row, stop), first, OWN, D, WIDTH) * D**-0.5
        mixed, _ = _attend(
            queries, (k + at, row, stop), (v + at, row, stop), start, stop, D, WIDTH, OTHER
        )
        _store((out + at, heads * D, stop), first, mixed, D)


@kernel("q", "k", "v", "grad", "grad_q")
def attention_backward_queries(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int32, splits: tl.int32,
    grad: tl.tensor, notes: tl.tensor, grad_q: tl.tensor, D: tl.constexpr, ALIGN: tl.constexpr,
    WIDTH: tl.constexpr, OWN: tl.constexpr, OTHER: tl.constexpr,
) -> None:  # fmt: skip
    """Also sets `notes` [T,heads,2]: each query's log total, and its output times its gradient."""
    head, start, stop, _bad, own = _task(offsets, tokens, heads, splits, OWN)
    row, at = aligned(row, ALIGN), head * D
    all_keys, all_values = (k + at, row, stop), (v + at, row, stop)
    for first in range(own, stop, splits * OWN):
        queries = _load((q + at, row, stop), first, OWN, D, WIDTH) * D**-0.5
        mixed, logs = _attend(queries, all_keys, all_values, start, stop, D, WIDTH, OTHER)
        upstream = _load((grad + at, heads * D, stop), first, OWN, D, WIDTH)
        means, token = tl.sum(mixed * upstream, 1), first + tl.arange(0, OWN)
        tl.store(notes + (token * heads + head) * 2, logs, token < stop)
        tl.store(notes + (token * heads + head) * 2 + 1, means, token < stop)
        found = tl.zeros_like(queries)
        for other in range(start, stop, OTHER):
            keys = _load(all_keys, other, OTHER, D, WIDTH)
            weights = tl.exp(_scores(queries, keys, other, stop) - logs[:, None])
            pulls = dot(upstream, tl.trans(_load(all_values, other, OTHER, D, WIDTH)))
            found += dot(weights * (pulls - means[:, None]), keys)
        _store((grad_q + at, heads * D, stop), first, found * D**-0.5, D)


@kernel("q", "k", "v", "grad", "grad_k", "grad_v")
def attention_backward_keys(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, row: tl.int64,
    offsets: tl.tensor, tokens: tl.int64, heads: tl.int32, splits: tl.int32,
    grad: tl.tensor, notes: tl.tensor, grad_k: tl.tensor, grad_v: tl.tensor,
    D: tl.constexpr, ALIGN: tl.constexpr,
    WIDTH: tl.constexpr, OWN: tl.constexpr, OTHER: tl.constexpr,
) -> None:  # fmt: skip
    head, start, stop, _bad, own = _task(offsets, tokens, heads, splits, OWN)
    row, at = aligned(row, ALIGN), head * D
    for first in range(own, stop, splits * OWN):
        keys = _load((k + at, row, stop), first, OWN, D, WIDTH)
        values = _load((v + at, row, stop), first, OWN, D, WIDTH)
        for_keys, for_values = tl.zeros_like(keys), tl.zeros_like(values)
        for other in range(start, stop, OTHER):
            token = other + tl.arange(0, OTHER)[None, :]
            logs = tl.load(notes + (token * heads + head) * 2, token < stop, INFINITY)
            means = tl.load(notes + (token * heads + head) * 2 + 1, token < stop, 0.0)
            queries = _load((q + at, row, stop), other, OTHER, D, WIDTH) * D**-0.5
            upstream = _load((grad + at, heads * D, stop), other, OTHER, D, WIDTH)
            weights = tl.exp(dot(keys, tl.trans(queries)) - logs)  # [keys, queries]
            for_values += dot(weights, upstream)
            for_keys += dot(weights * (dot(values, tl.trans(upstream)) - means), queries)
        _store((grad_k + at, heads * D, stop), first, for_keys, D)
        _store((grad_v + at, heads * D, stop), first, for_values, D)
