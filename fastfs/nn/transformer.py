"""Transformer blocks on flat rows, so that no linear layer runs on padding."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def filler_rows(rows: int, device: torch.device) -> int:
    """Rows to add so that sizes recur: a CPU compiles its bfloat16 product anew for each shape."""
    if device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
        return 0
    return -rows % (1 << max(rows.bit_length() - 5, 5))


class Groups:
    """Which flat rows attend to one another: the true cells of `mask` [groups, slots]."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.cells = mask.flatten().nonzero().squeeze(1)

    def extended(self, rows: int) -> "Groups":
        """With `rows` more rows at the end, in groups of their own."""
        slots = self.mask.shape[1]
        more = torch.arange(math.ceil(rows / slots) * slots, device=self.mask.device) < rows
        return Groups(torch.cat([self.mask, more.view(-1, slots)]))

    def pad(self, rows: Tensor) -> Tensor:
        """[rows, d] -> [groups, slots, d]"""
        if len(rows) < self.mask.numel():
            rows = rows.new_zeros(self.mask.numel(), rows.shape[1]).index_copy_(0, self.cells, rows)
        return rows.unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """[groups, slots, d] -> [rows, d]"""
        rows = padded.flatten(0, 1)
        return rows.index_select(0, self.cells) if len(self.cells) < len(rows) else rows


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

    def _project(self, x: Tensor, groups: Groups) -> list[Tensor]:
        """Queries, keys and values, each [groups, heads, slots, head size]."""
        qkv = groups.pad(self.qkv(self.attention_norm(x))).unflatten(2, (3, self.heads, -1))
        return [part.transpose(1, 2) for part in qkv.unbind(2)]

    def forward(self, x: Tensor, groups: Groups) -> Tensor:
        parts = self._project(x, groups)
        with torch.autocast("cpu", enabled=False):
            if x.is_cpu and parts[0].dtype == torch.bfloat16:  # its backward is 7 times slower
                parts = [part.float() for part in parts]
            queries, keys, values = parts
            mixed = F.scaled_dot_product_attention(
                queries, keys, values, groups.mask[:, None, None]
            )
        x = x + self.dropout(self.out(groups.unpad(mixed.transpose(1, 2).flatten(2))))
        return x + self.dropout(self.contract(self.expand(self.feed_norm(x)).relu_()))

    def attention_received(self, x: Tensor, groups: Groups) -> Tensor:
        """Each row's share [rows] of its group's attention, over all heads and queries."""
        queries, keys, _ = self._project(x, groups)
        scores = queries @ keys.mT / math.sqrt(queries.shape[-1])
        weights = scores.masked_fill(~groups.mask[:, None, None], -math.inf).softmax(-1).mean(1)
        asked = groups.mask / groups.mask.sum(1, keepdim=True)
        return (weights * asked[..., None]).sum(1)[groups.mask]


def run_blocks(blocks: Iterable[nn.Module], rows: Tensor, groups: Groups) -> Tensor:
    """The rows after the blocks, and then any filler rows, which pooling never reaches."""
    if filler := filler_rows(len(rows), rows.device):
        rows, groups = F.pad(rows, (0, 0, 0, filler)), groups.extended(filler)
    for block in blocks if len(rows) else ():
        rows = block(rows, groups)
    return rows
