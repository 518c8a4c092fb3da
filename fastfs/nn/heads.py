"""Few-shot heads: from labelled support rows and query rows to the queries' logits."""

import math

import torch
from torch import Tensor, nn

from fastfs.ops import ridge_predict


class RidgeHead(nn.Module):
    """Ridge on one-hot labels. `lam` and `scale` are learned as powers of ten."""

    def __init__(self, *, lam: float = 0.1, scale: float = 1.0) -> None:
        super().__init__()
        self.log_lam = nn.Parameter(torch.tensor(math.log10(lam)))
        self.log_scale = nn.Parameter(torch.tensor(math.log10(scale)))

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        """support [..., n, d], integer labels [..., n], query [..., q, d] -> [..., q, way]."""
        targets = labels[..., None] == torch.arange(way, device=labels.device)
        return ridge_predict(support, targets, query, 10**self.log_lam) * 10**self.log_scale
