"""Transformer blocks on flat rows, so that no linear layer runs on padding."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.ops import ragged_attention
from fastfs.ops.attention.reference import Grid


def filler_rows(rows: int, device: torch.device) -> int:
    """Rows to add so that sizes recur: a CPU compiles its bfloat16 product anew for each shape."""
    if device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
        return 0
    return -rows % (1 << max(rows.bit_length() - 5, 5))


class Block(nn.Module):
    """A pre-norm transformer block. Heads are rounded up in size, so any width works."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        inner = heads * math.ceil(dim / heads)
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.qkv, self.out = nn.Linear(dim, 3 * inner), nn.Linear(inner, dim)
        self.expand, self.contract = nn.Linear(dim, 2 * dim), nn.Linear(2 * dim, dim)
        self.dropout = nn.Dropout(dropout)

    def _project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [rows, heads, head size]."""
        return self.qkv(self.attention_norm(x)).unflatten(1, (3, self.heads, -1)).unbind(1)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """Rows `offsets[i]:offsets[i + 1]` attend to one another."""
        queries, keys, values = self._project(x)
        mixed = ragged_attention(queries, keys, values, offsets)
        x = x + self.dropout(self.out(mixed.flatten(1)))
        return x + self.dropout(self.contract(self.expand(self.feed_norm(x)).relu_()))

    def attention_received(self, x: Tensor, offsets: Tensor) -> Tensor:
        """Each row's share [rows] of its group's attention, over all heads and queries."""
        grid, (queries, keys, _) = Grid(offsets, len(x)), self._project(x)
        weights = grid.weights(grid.pad(queries), grid.pad(keys)).mean(1)
        asked = grid.real / grid.real.sum(1, keepdim=True)
        return (weights * asked[..., None]).sum(1)[grid.real]


def run_blocks(blocks: Iterable[nn.Module], rows: Tensor, offsets: Tensor) -> Tensor:
    """The rows after the blocks, and then any filler rows, which lie in no group."""
    if filler := filler_rows(len(rows), rows.device):
        rows = F.pad(rows, (0, 0, 0, filler))
    for block in blocks if len(rows) else ():
        rows = block(rows, offsets)
    return rows
