"""Attention pooling of padded texts on a GPU: one program a text, with whole rows in registers."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.padded_pool.reference import empty_outputs
from fastfs.ops.triton_launch import (
    ALL_REGISTERS,
    aligned,
    alignment,
    block,
    kernel,
    launch,
    program,
    strided,
)
from fastfs.ops.triton_matrix import INFINITY, Axis, Matrix, store

_WIDEST = 4096  # and the values in a tile of tokens
_LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


def supports(dtype: torch.dtype, d: int) -> bool:
    return dtype == torch.float32 and d <= _WIDEST


def forward(
    hidden: Tensor, weight: Tensor, scores: Tensor | None, mask: Tensor | None, save: bool
) -> tuple[Tensor, ...]:
    out, weights = empty_outputs(hidden, weight, scores, mask, save)
    given = (None if each is None else each.contiguous() for each in (weight, scores, mask))
    arguments = (*strided(hidden, 3), *given, out, weights if save else None, hidden.shape[1])
    launch(pool_padded, len(hidden), *arguments, **_constants(hidden))
    return out, weights


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    hidden, weight, _, _, weights, needs = given
    grad_hidden = hidden.new_empty(hidden.shape) if needs[0] else None
    shares, pulls = grad.new_empty(grad.shape), grad.new_empty(weights.shape)
    launch(
        pool_padded_backward,
        len(hidden),
        *(*strided(hidden, 3), weight.contiguous(), weights, grad.contiguous()),
        *(grad_hidden, shares, pulls, hidden.shape[1]),
        **_constants(hidden),
    )
    return grad_hidden, shares.sum(0) if needs[1] else None, pulls


def _constants(hidden: Tensor) -> dict[str, Any]:
    width = block(hidden.shape[2], 32, _WIDEST)
    sizes = {"D": hidden.shape[2], "WIDTH": width, "TOKENS": min(_WIDEST // width, 16)}
    return {**sizes, "ALIGN": alignment(hidden), "warps": 4, "maxnreg": ALL_REGISTERS}


@triton.jit
def _rows(text: Matrix, at: tl.tensor, wanted: tl.tensor, columns: tl.tensor) -> tl.tensor:
    places = at.to(tl.int64) * text.rows.stride + columns.to(tl.int64) * text.columns.stride
    return tl.load(text.data + places, wanted & (columns < text.columns.size), 0.0).to(tl.float32)


@kernel("hidden", "step")
def pool_padded(
    hidden: tl.tensor, text_step: tl.int64, row_step: tl.int64, step: tl.tensor,
    weight: tl.tensor, scores: tl.tensor, mask: tl.tensor, out: tl.tensor, weights: tl.tensor,
    length: tl.int32,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    hidden += program() * aligned(text_step, ALIGN)
    text = Matrix(hidden, Axis(length, aligned(row_step, ALIGN)), Axis(D, step))
    start, columns = program() * length, tl.arange(0, WIDTH)[None, :]
    scorer = tl.load(weight + columns, columns < D, 0.0)
    top, mass, total = tl.full((), _LOWEST, tl.float32), 0.0, tl.zeros((WIDTH,), tl.float32)
    for first in range(0, length, TOKENS):
        at = first + tl.arange(0, TOKENS)[:, None]
        real, logits = at < length, tl.zeros((TOKENS, 1), tl.float32)
        if mask is not None:
            real &= tl.load(mask + start + at, real, 0) != 0
        if scores is not None:
            logits = tl.load(scores + start + at, real, 0.0)
            real &= logits != -INFINITY
        rows = _rows(text, at, real, columns)
        logits = tl.where(real, logits + tl.sum(rows * scorer, 1)[:, None], -INFINITY)
        if weights is not None:
            tl.store(weights + start + at, logits, at < length)
        highest = tl.maximum(top, tl.max(logits))
        odds, keep = tl.exp(logits - highest), tl.exp(top - highest)
        top, mass, total = (
            highest,
            mass * keep + tl.sum(odds),
            total * keep + tl.sum(odds * rows, 0),
        )
    scale = 1 / tl.where(mass == 0, 1.0, mass)
    tl.store(out + program() * D + columns, total[None, :] * scale, columns < D)
    if weights is not None:
        tl.debug_barrier()
        for first in range(0, length, 128):
            lanes = first + tl.arange(0, 128)
            found = tl.load(weights + start + lanes, lanes < length, 0.0)
            tl.store(weights + start + lanes, tl.exp(found - top) * scale, lanes < length)


@kernel("hidden", "step", "grad_hidden")
def pool_padded_backward(
    hidden: tl.tensor, text_step: tl.int64, row_step: tl.int64, step: tl.tensor,
    weight: tl.tensor, weights: tl.tensor, grad: tl.tensor,
    grad_hidden: tl.tensor, shares: tl.tensor, pulls: tl.tensor, length: tl.int32,
    D: tl.constexpr, ALIGN: tl.constexpr, WIDTH: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    """`pulls` are the logits' gradients, and `shares` [B,d] each text's part of the weight's."""
    hidden += program() * aligned(text_step, ALIGN)
    text = Matrix(hidden, Axis(length, aligned(row_step, ALIGN)), Axis(D, step))
    start, columns = program() * length, tl.arange(0, WIDTH)[None, :]
    scorer = tl.load(weight + columns, columns < D, 0.0)
    upstream = tl.load(grad + program() * D + columns, columns < D, 0.0)
    mean, share = 0.0, tl.zeros((WIDTH,), tl.float32)
    for first in range(0, length, TOKENS):
        at = first + tl.arange(0, TOKENS)[:, None]
        own = tl.load(weights + start + at, at < length, 0.0)
        mean += tl.sum(own * tl.sum(_rows(text, at, own != 0, columns) * upstream, 1)[:, None])
    for first in range(0, length, TOKENS):
        at = first + tl.arange(0, TOKENS)[:, None]
        own = tl.load(weights + start + at, at < length, 0.0)
        rows = _rows(text, at, own != 0, columns)
        pull = tl.where(own != 0, own * (tl.sum(rows * upstream, 1)[:, None] - mean), 0.0)
        tl.store(pulls + start + at, pull, at < length)
        share += tl.sum(pull * rows, 0)
        if grad_hidden is not None:
            tile = tl.where(own != 0, own * upstream + pull * scorer, 0.0)
            store(Matrix(grad_hidden + start * D, Axis(length, D), Axis(D, 1)), first, 0, tile)
    tl.store(shares + program() * D + columns, share[None, :], columns < D)
