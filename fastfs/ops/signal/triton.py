"""The token signal on a GPU: tiles of table rows times their episode's probes."""

import torch
import triton.language as tl
from torch import Tensor

from fastfs.ops.signal import reference
from fastfs.ops.triton_launch import (
    aligned,
    alignment,
    block,
    blocks,
    kernel,
    launch,
    program,
    strided,
)
from fastfs.ops.triton_matrix import INFINITY, TILE, Axis, Matrix, misses, nan_where, product
from fastfs.ops.triton_ragged import extent

_LEAST_ENTROPY = tl.constexpr(reference.LEAST_ENTROPY)
_ENOUGH_PROGRAMS = 16384


def supports(dtype: torch.dtype, classes: int) -> bool:
    return dtype == torch.float32


def forward(table: Tensor, ids: Tensor, offsets: Tensor, probes: Tensor, entropy: bool) -> Tensor:
    (episodes, classes, d), tokens = probes.shape, ids.shape[0]
    out = probes.new_zeros(tokens + 1)  # bad offsets make the last one NaN, and so all
    shares = blocks(min(_ENOUGH_PROGRAMS, blocks(tokens, TILE.value)), max(episodes, 1))
    launch(
        signal,
        episodes * shares,
        *(*strided(table, 2), table.shape[0], ids.contiguous(), offsets.contiguous()),
        *(probes.contiguous(), out, tokens, shares, classes),
        D=d,
        ALIGN=alignment(table),
        CLASSES=block(classes, 8, 16),
        ENTROPY=entropy,
        maxnreg=224,  # or ptxas spills a register to fit one more program
    )
    return out[:-1] + out[-1]


@kernel("table", "step", "probes")
def signal(
    table: tl.tensor, row: tl.int64, step: tl.tensor, limit: tl.int64,
    ids: tl.tensor, offsets: tl.tensor, probes: tl.tensor, out: tl.tensor,
    tokens: tl.int64, shares: tl.int32, classes: tl.int32,
    D: tl.constexpr, ALIGN: tl.constexpr, CLASSES: tl.constexpr, ENTROPY: tl.constexpr,
) -> None:  # fmt: skip
    """`shares` programs take turns at the tiles of an episode's tokens."""
    episode = program() // shares
    start, stop, bad = extent(offsets, episode, tokens)
    tl.store(out + tokens, float("nan"), bad)
    words = Matrix(table, Axis(stop, aligned(row, ALIGN), None, ids, limit), Axis(D, step))
    probe = Matrix(probes + episode * classes * D, Axis(D, 1), Axis(classes, D))
    for first in range(start + program() % shares * TILE, stop, shares * TILE):
        spoiled = misses(words.rows, first, TILE)
        top = tl.full((TILE,), -INFINITY, tl.float32)
        # The sums of e^s and of s e^s, with each score s measured from `top`.
        total, moment = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
        for column in range(0, classes, CLASSES):
            scores = product(words, probe, first, column, 0, D, TILE, CLASSES, TILE, 3)
            real = (column + tl.arange(0, CLASSES) < classes)[None, :]
            spoiled |= tl.max((scores != scores).to(tl.int32), 1) > 0
            scores = tl.where(real, scores if ENTROPY else tl.abs(scores), -INFINITY)
            higher = tl.maximum(top, tl.max(scores, 1))
            if ENTROPY:
                fall = tl.where(column == 0, 0.0, top - higher)
                scores = tl.where(real, scores - higher[:, None], 0.0)
                terms = tl.where(real, tl.exp(scores), 0.0)
                moment = tl.exp(fall) * (moment + fall * total) + tl.sum(scores * terms, 1)
                total = tl.exp(fall) * total + tl.sum(terms, 1)
            top = higher
        if ENTROPY:
            top = 1 / tl.maximum(tl.log(total) - moment / total, _LEAST_ENTROPY)
        at = first + tl.arange(0, TILE)
        tl.store(out + at, nan_where(spoiled, top), at < stop)
