"""The biLSTM scorer as a module."""

import torch
from torch import Tensor, nn

from fastfs.ops import bilstm_score


class BiLSTMScorer(nn.Module):
    """A score for each token of ragged documents: x [T, features], offsets [docs + 1] -> [T]."""

    def __init__(self, features: int, hidden: int, *, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.w_ih = nn.Parameter(torch.empty(2, 4 * hidden, features))
        self.w_hh = nn.Parameter(torch.empty(2, 4 * hidden, hidden))
        self.bias = nn.Parameter(torch.empty(2, 4 * hidden))
        self.v = nn.Parameter(torch.empty(2 * hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.w_hh.shape[2] ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return bilstm_score(x, offsets, self.w_ih, self.w_hh, self.bias, self.v, dropout=dropout)
