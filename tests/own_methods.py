"""A head, a representation and a whole model, as a user would write them."""

import torch
import torch.nn.functional as F
from torch import nn


def cosine(support, labels, query, *, way, power=1.0):
    """It would fail on padding."""
    cosines = F.normalize(query, dim=2) @ F.normalize(support, dim=2).mT
    members = F.one_hot(labels, way).float()
    return cosines.relu() ** power @ (members / members.sum(1, keepdim=True))


class Weighted(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.register_buffer("means", parts.inputs.corpus.means(), persistent=False)
        self.weight = nn.Parameter(1 + torch.randn(self.means.shape[1]) / 10)

    def forward(self, rows):
        return F.dropout(self.means[rows], 0.1, self.training) * self.weight


class Whole(nn.Module):
    kind, transductive = "whole", True

    def __init__(self, parts, *, shift=1.0):
        super().__init__()
        self.embed, self.shift = Weighted(parts), shift

    def forward(self, batch):
        support, query = self.embed(batch.support), self.embed(batch.query)
        centre = self.shift * query.mean(1, keepdim=True)
        way = batch.classes.shape[1]
        return cosine(support - centre, batch.support_labels, query - centre, way=way)
