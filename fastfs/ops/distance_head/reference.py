"""The distance heads in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import distances, library
from fastfs.ops.labels import class_members, to_logits, without_padding
from fastfs.ops.tensors import widen


def compute(
    support: Tensor,
    query: Tensor,
    log_scale: Tensor,
    labels: Tensor,
    real: Tensor | None,
    way: int,
    nearest: bool,
) -> Tensor:
    members = class_members(labels, way)
    score = distances.to_nearest if nearest else distances.to_prototypes
    scores = score(widen(support), members, widen(without_padding(query, real)))
    return to_logits(scores, log_scale, labels, members, real)


def forward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    out, scores, chosen = empty_outputs(*inputs)
    out.copy_(compute(*inputs[:-1]))
    support, query, _, labels, _, way, nearest, save = inputs
    if save:
        scores.copy_(out.masked_fill(out == -torch.inf, 0.0))
    if save and nearest:
        members = class_members(labels, way)
        chosen.copy_(distances.nearest_rows(widen(support), members, widen(query)).mT)
    return out, scores, chosen


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(compute, given[:7], given[-1], grad)


def empty_outputs(
    support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    (batch, q, _), (way, nearest, save), new = query.shape, rest[-3:], log_scale.new_empty
    saved = batch if save else 0
    chosen = new(saved, way if nearest else 0, q, dtype=torch.int32)
    return new(batch, q, way), new(saved, q, way), chosen
