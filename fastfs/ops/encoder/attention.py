"""The reference transformer's attention, in memory that is linear in the tokens."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fastfs.ops import backends, library
from fastfs.ops.attention import reference as padded
from fastfs.ops.attention.function import ragged_attention
from fastfs.ops.encoder.spec import UNLIMITED, Attention, Spec

_QUERIES_A_BLOCK = 256
_SHORT_TEXT = 1024  # all the scores of so many tokens may be held at once


def attend(
    spec: Spec,
    kind: Attention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """[T, heads, d] from `q` of that shape, `k` and `v` [T, key heads, d], and any `bias_table`."""
    if spec.heads_a_key > 1:
        k, v = (each.repeat_interleave(spec.heads_a_key, 1) for each in (k, v))
    plain = bias is None and kind.before == kind.after == UNLIMITED
    if plain and (spec.positions <= _SHORT_TEXT or has_kernel(q, q.shape[2])):
        return ragged_attention(q, k, v, offsets)
    if not len(q):  # each input still gets a gradient, of zeros
        return q + k + v + (0 if bias is None else bias.sum())
    # Documents whose lengths are within a factor of two are padded together.
    out, lengths = torch.zeros_like(q), offsets.diff()
    octaves = lengths.float().log2().ceil()
    for octave in octaves.unique():
        starts, counts = (each[octaves == octave, None] for each in (offsets[:-1], lengths))
        steps = torch.arange(int(counts.max()), device=q.device)
        real = steps < counts
        rows = starts + steps * real
        run = partial(_block, kind, q[rows], k[rows], v[rows], real, bias)
        if len(steps) > _SHORT_TEXT and not library.transforming():
            run = partial(checkpoint, run, use_reentrant=False)  # backward works out its scores
        mixed = torch.cat([run(first) for first in range(0, len(steps), _QUERIES_A_BLOCK)], 1)
        out = out.index_put((rows[real],), mixed[real])
    return out


def has_kernel(like: Tensor, width: int) -> bool:
    """Whether `ragged_attention` does without a table of all the scores."""
    chosen = backends.implementation("attention", like.device, like.dtype, width)
    return chosen is not padded and not library.transforming()


def _block(
    kind: Attention, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Tensor | None, first: int
) -> Tensor:
    """The queries from `first` on of padded documents [documents, longest, heads, d]."""
    queries = slice(first, first + _QUERIES_A_BLOCK)
    keys = slice(max(0, first - kind.before), queries.stop + kind.after)
    steps = torch.arange(q.shape[1], device=q.device)
    distances = steps[queries, None] - steps[keys]
    scores = torch.einsum("bihd,bjhd->bhij", q[:, queries], k[:, keys]) / q.shape[3] ** 0.5
    if bias is not None:
        scores = scores + bias[:, distances + bias.shape[1] // 2]
    reached = real[:, None, None, keys] & (distances <= kind.before) & (-distances <= kind.after)
    reached = reached | (distances == 0)  # or a query in the padding might have no key
    shares = scores.masked_fill(~reached, -torch.inf).softmax(3)
    return torch.einsum("bhij,bjhd->bihd", shares, v[:, keys])
