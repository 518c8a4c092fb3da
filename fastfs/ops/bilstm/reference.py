"""The biLSTM scorer in plain PyTorch: one step of all documents, both ways, at a time."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.bits import LOW_32, derive, shift_right
from fastfs.ops.library import recompute_gradients
from fastfs.ops.precision import full_precision
from fastfs.ops.ragged import locate


@full_precision
def forward(
    x: Tensor,
    offsets: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    bias: Tensor,
    v: Tensor,
    dropout: float,
    seed: Tensor | None,
) -> Tensor:
    """Differentiable to any order. It reads the lengths, so on a GPU it synchronises."""
    tokens, hidden = x.shape[0], w_hh.shape[2]
    _, bad = locate(offsets, tokens)
    lengths, order = torch.where(bad, 0, offsets.diff()).sort(descending=True)
    first = offsets[order]
    x = F.pad(x.to(v.dtype), (0, 0, 0, 1))  # finished documents read and write this spare token
    h = c = x.new_zeros(2, order.shape[0], hidden)
    places, scores = [], []
    for step, live in enumerate(_documents_running(lengths)):
        start, length = first[:live], lengths[:live]
        place = torch.stack([start + step, start + length - 1 - step])
        place = torch.where(step < length, place, tokens)  # [2,live]
        gates = x[place] @ w_ih.mT + h[:, :live] @ w_hh.mT + bias[:, None]
        i, f, g, o = gates.chunk(4, 2)
        c = f.sigmoid() * c[:, :live] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        kept = h if seed is None else h * keeps(seed, place, hidden, dropout) / (1 - dropout)
        places.append(place.flatten())
        scores.append((kept @ v.reshape(2, hidden, 1)).flatten())
    out = x.new_zeros(tokens + 1).index_add(0, torch.cat(places), torch.cat(scores))
    return torch.where(bad.any(), torch.nan, out[:-1])


def backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *inputs, need_x = arguments
    needs = (need_x, False, True, True, True, True, False, False)
    found = recompute_gradients(forward, inputs, needs, grad)
    gradients = [gradient.contiguous() for gradient in found if gradient is not None]
    return tuple(gradients) if need_x else (grad.new_empty(0, 0), *gradients)


def empty_gradients(x: Tensor, weights: Sequence[Tensor], need_x: bool) -> tuple[Tensor, ...]:
    """For x, w_ih, w_hh, bias and v."""
    return x.new_empty(x.shape if need_x else (0, 0)), *(w.new_empty(w.shape) for w in weights)


def drop_threshold(dropout: float) -> int:
    """A unit is dropped where its 24 random bits are under this."""
    return round(dropout * 2**24)


def keeps(seed: Tensor, place: Tensor, hidden: int, dropout: float) -> Tensor:
    """The dropout mask [2,live,hidden] of tokens `place` [2,live]; direction 1 has units h..2h.

    A 32-bit key for each token, then MurmurHash3's finaliser for each unit: cheap in SIMD lanes.
    """
    unit = torch.arange(2 * hidden, device=place.device).view(2, 1, hidden)
    bits = (shift_right(derive(seed, place), 32)[..., None] + unit * 0x9E3779B9) & LOW_32
    bits = ((bits ^ (bits >> 16)) * 0x85EBCA6B) & LOW_32
    bits = ((bits ^ (bits >> 13)) * 0xC2B2AE35) & LOW_32
    return (bits >> 8) >= drop_threshold(dropout)


def _documents_running(lengths: Tensor) -> list[int]:
    """How many of the sorted documents each step needs; one step at least, to make a graph."""
    plain = torch.func.debug_unwrap(lengths)
    steps = max(int(plain.max()), 1) if plain.numel() else 1
    if plain.dim() > lengths.dim():  # vmap over offsets: each member has its own lengths
        return [lengths.shape[0]] * steps
    ended = torch.bincount(plain, minlength=steps).cumsum(0)[:steps]
    return (lengths.shape[0] - ended).tolist()
