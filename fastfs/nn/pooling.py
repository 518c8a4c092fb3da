"""Attention pooling of a padded batch."""

import torch
from torch import Tensor, nn

from fastfs.ops.padded_pool.function import padded_pool
from fastfs.ops.ridge.arguments import flatten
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
        weight = self.weight
        features = weight.shape[0]
        if hidden.dim() < 2 or hidden.shape[-1] != features:
            raise ValueError(f"hidden must be [..., length, {features}]; got {list(hidden.shape)}")
        for name, given in (("mask", mask), ("scores", scores)):
            if given is not None and given.shape != hidden.shape[:-1]:
                raise ValueError(
                    f"{name} must be {list(hidden.shape[:-1])}, one entry per token; "
                    f"got {list(given.shape)}"
                )
        dtype = common_dtype(hidden=hidden)
        compute, batch = compute_dtype(dtype), hidden.shape[:-2]
        if mask is not None:
            mask = flatten(mask if mask.dtype == torch.bool else mask != 0, batch, 1)
        if scores is not None:
            scores = flatten(cast(scores, compute), batch, 1)
        pooled = padded_pool(flatten(hidden, batch, 2), cast(weight, compute), scores, mask)
        return as_result(pooled if len(batch) == 1 else pooled.view(*batch, features), dtype)

    def extra_repr(self) -> str:
        return f"features={self.weight.shape[0]}"
