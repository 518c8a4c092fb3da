"""A small BiLSTM-CRF on frozen vectors. A batch holds sentences of one length, so has no mask."""

import torch
from torch import Tensor, nn


class CRF(nn.Module):
    def __init__(self, tags: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(tags))
        self.transitions = nn.Parameter(torch.zeros(tags, tags))  # [from, to]

    def loss(self, scores: Tensor, tags: Tensor) -> Tensor:
        """The summed negative log-likelihood of `tags` [batch, length]; scores add an axis."""
        scores = scores.log_softmax(2)  # a shift that cancels, and keeps exp in range
        gold = scores.gather(2, tags[..., None]).sum() + self.start[tags[:, 0]].sum()
        gold = gold + self.transitions[tags[:, :-1], tags[:, 1:]].sum()
        # The forward algorithm on probabilities, rescaled at each token.
        reach, moves, totals = self.start.exp(), self.transitions.exp(), []
        for emission in scores.exp().unbind(1):
            weights = reach * emission
            totals.append(weights.sum(1, keepdim=True))
            reach = (weights / totals[-1]) @ moves
        return torch.cat(totals).log().sum() - gold

    def decode(self, scores: Tensor) -> Tensor:
        """The most likely tags [batch, length], by Viterbi."""
        best, pointers = self.start + scores[:, 0], []
        for emission in scores.unbind(1)[1:]:
            best, previous = (best[:, :, None] + self.transitions).max(1)
            best = best + emission
            pointers.append(previous)
        path = [best.argmax(1, keepdim=True)]
        for previous in reversed(pointers):
            path.append(previous.gather(1, path[-1]))
        return torch.cat(path[::-1], 1)


class Tagger(nn.Module):
    def __init__(self, dim: int, tags: int, hidden: int = 64, dropout: float = 0.2) -> None:
        super().__init__()
        self.lstm = nn.LSTM(dim, hidden, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.out, self.crf = nn.Linear(2 * hidden, tags), CRF(tags)

    def forward(self, vectors: Tensor) -> Tensor:
        """[batch, length, dim] -> each tag's score, [batch, length, tags]."""
        return self.out(self.dropout(self.lstm(self.dropout(vectors))[0]))
