"""Ragged attention in plain PyTorch. Every document is padded to the longest."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.precision import full_precision
from fastfs.ops.ragged import locate


@full_precision
def forward(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    """Differentiable to any order."""
    grid = Grid(offsets, q.shape[0])
    return grid.unpad(grid.weights(grid.pad(q), grid.pad(k)) @ grid.pad(v))


@full_precision
def backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    grid = Grid(offsets, q.shape[0])
    grad, q, k, v = map(grid.pad, (grad, q, k, v))
    weights, pulls = grid.weights(q, k), grad @ v.mT
    scores = weights * (pulls - (weights * pulls).sum(-1, keepdim=True)) / q.shape[-1] ** 0.5
    return tuple(map(grid.unpad, (scores @ k, scores.mT @ q, weights.mT @ grad)))


def empty_gradients(grad: Tensor) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(grad.shape) for _ in range(3))


class Grid:
    """Moves between flat tokens [T,heads,d] and padded documents [docs,heads,longest,d]."""

    def __init__(self, offsets: Tensor, tokens: int) -> None:
        document, self.bad = locate(offsets, tokens)
        lengths = offsets.diff().clamp(0, tokens)
        longest = tokens  # where the lengths cannot be read
        if not (torch.compiler.is_compiling() or offsets.is_meta):
            longest = int(torch.func.debug_unwrap(F.pad(lengths, (0, 1))).max())
        steps = torch.arange(longest, device=offsets.device)
        self.real = steps < lengths[:, None]
        # Padding, and tokens outside every document, read a spare last row of zeros.
        self.tokens = torch.where(self.real, offsets[:-1, None] + steps, tokens).clamp(0, tokens)
        cells = document * longest + torch.arange(tokens, device=offsets.device) - offsets[document]
        spare = self.real.numel()
        self.cells = torch.where(document < lengths.shape[0], cells, spare).clamp(0, spare)

    def pad(self, flat: Tensor) -> Tensor:
        return F.pad(flat, (0, 0, 0, 0, 0, 1))[self.tokens].transpose(1, 2)

    def unpad(self, padded: Tensor) -> Tensor:
        flat = F.pad(padded.transpose(1, 2).flatten(0, 1), (0, 0, 0, 0, 0, 1))[self.cells]
        return torch.where(self.bad.any(), torch.nan, flat).contiguous()

    def weights(self, q: Tensor, k: Tensor) -> Tensor:
        """[docs,heads,queries,keys], of padded queries and keys."""
        scores = q @ k.mT / q.shape[-1] ** 0.5
        return torch.where(self.real[:, None, None], scores, torch.finfo(scores.dtype).min).softmax(
            -1
        )
