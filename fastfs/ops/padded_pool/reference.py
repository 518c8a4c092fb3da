"""Attention pooling of padded texts in plain PyTorch. It has no `@`, which autocast narrows."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.tensors import widen


def compute(hidden: Tensor, weight: Tensor, scores: Tensor | None, mask: Tensor | None) -> Tensor:
    return _pool(hidden, weight, scores, mask)[0]


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    (out, weights), found = empty_outputs(*inputs), _pool(*inputs[:-1])
    return out.copy_(found[0]), weights.copy_(found[1]) if inputs[-1] else weights


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(compute, given[:4], given[-1], grad)


def empty_outputs(
    hidden: Tensor, weight: Tensor, scores: Tensor | None, mask: Tensor | None, save: bool
) -> tuple[Tensor, Tensor]:
    texts, length, d = hidden.shape
    return weight.new_empty(texts, d), weight.new_empty(texts if save else 0, length)


def _pool(
    hidden: Tensor, weight: Tensor, scores: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    scores = weight.new_zeros(hidden.shape[:2]) if scores is None else widen(scores)
    real = scores != -torch.inf if mask is None else mask & (scores != -torch.inf)
    hidden = torch.where(real[..., None], widen(hidden), 0.0)
    logits = torch.where(real, (hidden * weight).sum(2) + scores, torch.finfo(weight.dtype).min)
    weights = torch.where(real, logits.softmax(1), 0.0)
    return (weights[..., None] * hidden).sum(1), weights
