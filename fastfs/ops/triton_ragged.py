"""Ragged documents in Triton."""

import triton
import triton.language as tl


@triton.jit
def extent(
    offsets: tl.tensor, document: tl.tensor, tokens: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A document's first token, its end, and whether its offsets are bad, which empties it."""
    start, stop = tl.load(offsets + document), tl.load(offsets + document + 1)
    bad = (start < 0) | (start > stop) | (stop > tokens)
    return tl.where(bad, 0, start), tl.where(bad, 0, stop), bad
