"""Row weights and an intercept, as plain ridge on other rows, so that every kernel has them.

Each row is scaled by the root of its weight. For an intercept the rows are first centred on their
weighted mean. That leaves the dual system singular but for lam, so x also gains a constant column:
its weights come out as zeros, and it fills the missing direction.
"""

import torch
from torch import Tensor

from fastfs.ops.product import product
from fastfs.ops.ragged import any_on_cpu
from fastfs.ops.tensors import cast


class Weighted:
    """From x [B,n,d], y [B,n,c] in the compute dtype, weight [B,n]? and mask [B,n]?."""

    def __init__(
        self, x: Tensor, y: Tensor, weight: Tensor | None, mask: Tensor | None, intercept: bool
    ) -> None:
        x = cast(x, y.dtype)
        weight = y.new_ones(y.shape[:2]) if weight is None else cast(weight, y.dtype)
        weight = weight[..., None]
        if mask is not None:
            x, y, weight = (torch.where(mask[..., None], part, 0.0) for part in (x, y, weight))
        if any_on_cpu(weight < 0):
            raise ValueError("weight must not be negative")
        # Too small to change a result, but a root of zero would have no derivative.
        tiny = torch.finfo(y.dtype).tiny ** 0.5
        weight = weight + tiny
        self.root = weight.sqrt()  # [B,n,1]
        if intercept:
            total = weight.sum(1, keepdim=True) + tiny
            self.shares = weight / total
            self.x_mean, self.y_mean = product(self.shares.mT, x), product(self.shares.mT, y)
            x, y = x - self.x_mean, y - self.y_mean
            # The constant column's eigenvalue [B,1,1] is about the mean of the others.
            rank = torch.sym_max(torch.sym_min(*x.shape[1:]), 1)
            squares = torch.linalg.vector_norm(x.detach(), dim=2, keepdim=True).square()
            level = ((self.shares.detach() * squares).sum(1, keepdim=True) / rank).sqrt()
            self.eigenvalue = level.square() * total
            x = torch.cat([x, level.expand_as(weight)], 2)
        self.unscaled_x, self.unscaled_y = x, y
        self.x, self.y = x * self.root, y * self.root

    def with_intercept(self, weights: Tensor, query: Tensor | None, copies: int = 1) -> Tensor:
        """From plain ridge's weights [B,d+1,copies*c]: W above b, or query @ W + b."""
        weights = weights[:, :-1]
        intercept = self.y_mean.repeat(1, 1, copies) - product(self.x_mean, weights)
        if query is None:
            return torch.cat([weights, intercept], 1)
        return product(query, weights) + intercept

    def missing_leverage(self, lams: Tensor) -> Tensor:
        """What the penalty on the constant column takes from each leverage, over lam: [B,n,L]."""
        return self.shares / (self.eigenvalue + lams[:, None])
