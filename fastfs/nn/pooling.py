"""Attention pooling of a padded batch."""

import math

import torch
from torch import Tensor, nn

from fastfs.ops import attention_pool
from fastfs.ops.tensors import as_result, cast, common_dtype, compute_dtype


class AttentionPool(nn.Module):
    """Pools a padded batch of texts by a softmax over each text's tokens.

    One learned vector, `weight` [features], scores the tokens. It starts at zero, which gives their
    mean.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(features))

    def forward(
        self, hidden: Tensor, mask: Tensor | None = None, *, scores: Tensor | None = None
    ) -> Tensor:
        """The pooled vectors [..., features] of `hidden` [..., length, features].

        `mask` [..., length] has any dtype and is nonzero for real tokens, as a tokenizer's
        `attention_mask` is. Padding may lie anywhere and hold NaN, and a text with no tokens gives
        zeros. `scores` [..., length] are added to the learned ones. These three shapes must agree
        exactly, and do not broadcast.
        """
        features = self.weight.shape[0]
        if hidden.dim() < 2 or hidden.shape[-1] != features:
            raise ValueError(f"hidden must be [..., length, {features}]; got {list(hidden.shape)}")
        for name, given in (("mask", mask), ("scores", scores)):
            if given is not None and given.shape != hidden.shape[:-1]:
                raise ValueError(
                    f"{name} must be {list(hidden.shape[:-1])}, one entry per token; "
                    f"got {list(given.shape)}"
                )
        dtype = common_dtype(hidden=hidden)
        hidden = cast(hidden, compute_dtype(dtype))
        if mask is not None:
            hidden = torch.where(mask[..., None] != 0, hidden, 0.0)  # or NaN reaches the weight
        logits = (hidden * self.weight).sum(-1)  # not `@`, which autocast would narrow
        logits = logits if scores is None else logits + scores
        if mask is not None:
            logits = logits.masked_fill(mask == 0, -torch.inf)
        *batch, length, _ = hidden.shape
        offsets = torch.arange(math.prod(batch) + 1, device=hidden.device) * length
        pooled = attention_pool(hidden.flatten(0, -2), logits.flatten(), offsets)
        return as_result(pooled.view(*batch, features), dtype)

    def extra_repr(self) -> str:
        return f"features={self.weight.shape[0]}"
