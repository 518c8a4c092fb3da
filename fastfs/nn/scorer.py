"""The biLSTM scorer as a module."""

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.ops import bilstm_score


class BiLSTMScorer(nn.Module):
    """Holds the weights of `ops.bilstm_score`, for `hidden` units in each direction."""

    @checks_types
    def __init__(self, features: int, hidden: int, *, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.w_ih = nn.Parameter(torch.empty(2, 4 * hidden, features))
        self.w_hh = nn.Parameter(torch.empty(2, 4 * hidden, hidden))
        self.bias = nn.Parameter(torch.empty(2, 4 * hidden))
        self.v = nn.Parameter(torch.empty(2 * hidden))
        self.reset_parameters()

    @classmethod
    def from_lstm(
        cls, lstm: nn.LSTM, readout: nn.Linear | Tensor, *, dropout: float = 0.0
    ) -> "BiLSTMScorer":
        """A copy of a one-layer bidirectional `lstm` and the `readout` of its states.

        Any other `torch.nn.LSTM`, or one with a projection, raises `ValueError`. `readout` is a
        vector [2 * hidden] or a `torch.nn.Linear` with one output. That layer's bias is left out:
        it moves every score alike, which a softmax ignores.
        """
        if lstm.num_layers != 1 or not lstm.bidirectional or lstm.proj_size:
            raise ValueError(f"lstm must be bidirectional, of one layer, unprojected; got {lstm}")
        v = readout.weight if isinstance(readout, nn.Linear) else readout
        width = 2 * lstm.hidden_size
        if v.shape not in ((width,), (1, width)):
            raise ValueError(f"readout must map {width} units to one score; got {list(v.shape)}")

        def both_ways(name: str) -> Tensor:
            return torch.stack([getattr(lstm, f"{name}_l0{way}") for way in ("", "_reverse")])

        w_ih = both_ways("weight_ih")
        scorer = cls(lstm.input_size, lstm.hidden_size, dropout=dropout).to(w_ih.device, w_ih.dtype)
        with torch.no_grad():
            scorer.w_ih.copy_(w_ih)
            scorer.w_hh.copy_(both_ways("weight_hh"))
            scorer.bias.zero_()
            if lstm.bias:
                scorer.bias.add_(both_ways("bias_ih") + both_ways("bias_hh"))
            scorer.v.copy_(v.flatten())
        return scorer.train(lstm.training)

    def reset_parameters(self) -> None:
        """Draws every weight anew, as `torch.nn.LSTM` does."""
        bound = self.w_hh.shape[2] ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """A score [T] for each token of `x` [T, features], in documents with `offsets` [docs + 1].

        Dropout applies in training mode only.
        """
        dropout = self.dropout if self.training else 0.0
        return bilstm_score(x, offsets, self.w_ih, self.w_hh, self.bias, self.v, dropout=dropout)

    def extra_repr(self) -> str:
        return f"features={self.w_ih.shape[2]}, hidden={self.w_hh.shape[2]}, dropout={self.dropout}"
