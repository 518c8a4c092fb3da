"""Picking documents on a GPU: a few documents a program."""

import triton.language as tl
from torch import Tensor

from fastfs.ops.triton_launch import blocks, kernel, launch, program

_DOCUMENTS = tl.constexpr(8)
_TOKENS = tl.constexpr(32)


def forward(ids: Tensor, offsets: Tensor, documents: Tensor, ends: Tensor, room: int) -> Tensor:
    out, count = ids.new_zeros(room), documents.shape[0]
    launch(
        gather,
        blocks(count, _DOCUMENTS.value),
        *(ids, ids.stride(0), ids.shape[0], offsets, offsets.stride(0), offsets.shape[0]),
        *(documents.contiguous(), ends.contiguous(), count, out, room),
    )
    return out


@kernel()
def gather(
    ids: tl.tensor, ids_step: tl.int64, tokens: tl.int64,
    offsets: tl.tensor, offsets_step: tl.int64, limit: tl.int64,
    documents: tl.tensor, ends: tl.tensor, count: tl.int64, out: tl.tensor, room: tl.int64,
) -> None:  # fmt: skip
    slots = (program() * _DOCUMENTS + tl.arange(0, _DOCUMENTS))[:, None]
    document = tl.load(documents + slots, slots < count, -1)
    real = (document >= 0) & (document < limit)
    source = tl.load(offsets + document * offsets_step, real, 0)
    target = tl.load(ends + slots, real, 0)
    length = tl.minimum(tl.load(ends + slots + 1, real, 0), room) - target
    length = tl.where((source >= 0) & (target >= 0), tl.minimum(length, tokens - source), 0)
    for first in range(0, tl.max(length), _TOKENS):
        at = first + tl.arange(0, _TOKENS)[None, :]
        found = tl.load(ids + (source + at) * ids_step, at < length)
        tl.store(out + target + at, found, at < length)
