"""Attention pooling in plain PyTorch. Tokens outside every document go to a spare last one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.ragged import locate, look_up
from fastfs.ops.tensors import widen


def pool(values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None) -> Tensor:
    """Differentiable to any order."""
    # Widened before the look-up, or a half table's gradient would be summed in half.
    return forward(widen(values), widen(scores), offsets, ids)[0]


def forward(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    document, bad = locate(offsets, scores.shape[0])
    documents = bad.shape[0]
    used = document < documents
    scores = torch.where(used, scores, -torch.inf)
    floor = scores.new_full((documents + 1,), torch.finfo(scores.dtype).min)
    top = floor.scatter_reduce(0, document, scores.detach(), "amax")
    weights = (scores - top[document]).exp()
    total = torch.zeros_like(top).index_add(0, document, weights)
    weights = weights / torch.where(total == 0, 1.0, total)[document]
    terms = weights[:, None] * _rows(values, weights, ids, used)
    out = terms.new_zeros(documents + 1, values.shape[1]).index_add(0, document, terms)
    return torch.where(bad[:, None], torch.nan, out[:-1]), weights


def backward(
    grad: Tensor,
    values: Tensor,
    weights: Tensor,
    offsets: Tensor,
    ids: Tensor | None,
    need_values: bool,
    need_scores: bool,
) -> tuple[Tensor, Tensor]:
    grad_values, grad_scores = empty_gradients(values, weights, False, False)
    document, _ = locate(offsets, weights.shape[0])
    spread = F.pad(grad, (0, 0, 0, 1))[document]  # [T,d]
    if need_scores:
        pull = weights * (spread * _rows(values, weights, ids, document < grad.shape[0])).sum(1)
        mean = pull.new_zeros(offsets.shape).index_add(0, document, pull)
        grad_scores = pull - weights * mean[document]
    if need_values:
        grad_values = weights[:, None] * spread
        if ids is not None:
            spare = grad.new_zeros(values.shape[0] + 1, values.shape[1])
            place = torch.where(ids < 0, values.shape[0], ids.clamp(max=values.shape[0]))
            grad_values = spare.index_add_(0, place, grad_values)[:-1]
    return grad_values.to(values.dtype), grad_scores


def empty_outputs(values: Tensor, scores: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    return scores.new_empty(offsets.shape[0] - 1, values.shape[1]), scores.new_empty(scores.shape)


def empty_gradients(
    values: Tensor, weights: Tensor, need_values: bool, need_scores: bool
) -> tuple[Tensor, Tensor]:
    return (
        values.new_empty(values.shape if need_values else (0, 0)),
        weights.new_empty(weights.shape if need_scores else (0,)),
    )


def _rows(values: Tensor, weights: Tensor, ids: Tensor | None, used: Tensor) -> Tensor:
    rows = values if ids is None else look_up(values, ids, used)
    return torch.where(weights[:, None] == 0, 0.0, rows.to(weights.dtype))
