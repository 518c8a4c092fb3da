"""Attention pooling, of ragged documents and of a padded batch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.profiling.data import Shape
from fastfs.profiling.plain import Form
from fastfs.profiling.plain.compiling import compilable


def _sum_rows(table: Tensor, weights: Tensor, offsets: Tensor, ids: Tensor) -> Tensor:
    return F.embedding_bag(
        ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@compilable(dynamic=True)
def _softmax(scores: Tensor, document: Tensor, documents: int) -> Tensor:
    peak = scores.new_full((documents,), -torch.inf)
    peak = peak.scatter_reduce(0, document, scores.detach(), "amax")
    raised = torch.exp(scores - peak.gather(0, document))
    return raised / torch.zeros_like(peak).scatter_add(0, document, raised).gather(0, document)


def scattered(table: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor) -> Tensor:
    document = torch.repeat_interleave(offsets.diff(), output_size=len(ids))
    return _sum_rows(table, _softmax(scores, document, len(offsets) - 1), offsets, ids)


def padded(table: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor) -> Tensor:
    """Only the scores are padded."""
    lengths = offsets.diff()
    longest = int(lengths.max())
    shift = torch.arange(len(lengths), device=ids.device) * longest - offsets[:-1]
    cells = shift.repeat_interleave(lengths, output_size=len(ids))
    cells += torch.arange(len(ids), device=ids.device)
    grid = scores.new_full((len(lengths) * longest,), -torch.inf).scatter(0, cells, scores)
    weights = grid.view(-1, longest).softmax(1).view(-1).gather(0, cells)
    return _sum_rows(table, weights, offsets, ids)


def forms(shape: Shape) -> list[Form]:
    return [scattered, padded]


def pad(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's token [docs,longest], and whether it is real."""
    lengths = offsets.diff()
    steps = torch.arange(int(lengths.max()), device=offsets.device)
    real = steps < lengths[:, None]
    return (offsets[:-1, None] + steps) * real, real


def masked_softmax(module: Any, hidden: Tensor, mask: Tensor) -> Tensor:
    """As `AttentionPool`, on hidden [texts,length,d]."""
    weights = (hidden @ module.weight).masked_fill(~mask, -torch.inf).softmax(1)
    return (weights[:, None] @ hidden)[:, 0]


def one_query(module: Any, hidden: Tensor, mask: Tensor) -> Tensor:
    """The same by PyTorch's fused attention, with the module's weight as the only query."""
    query, rows = module.weight.expand(len(hidden), 1, 1, -1), hidden[:, None]
    mixed = F.scaled_dot_product_attention(query, rows, rows, mask[:, None, None], scale=1.0)
    return mixed[:, 0, 0]
