"""Given episodes in plain PyTorch, one at a time."""

import torch
from torch import Tensor

from fastfs.ops.distances import to_prototypes
from fastfs.ops.ridge.function import ridge_predict
from fastfs.ops.tensors import compute_dtype, widen


def forward(
    features: Tensor,
    support: Tensor,
    labels: Tensor,
    query: Tensor,
    head: str,
    lam: float,
    whole_logits: bool,
) -> tuple[Tensor, Tensor]:
    best, chosen = empty_outputs(features, query)
    best.zero_(), chosen.fill_(-1)
    for i, real in enumerate(support >= 0):
        x, z = widen(features[support[i, real]]), widen(features[query[i, query[i] >= 0]])
        slots = labels[i, real] if head == "nearest" else labels[i, real].unique()
        members = labels[i, real, None] == slots
        if head == "nearest":  # each row is a class of its own
            members = torch.eye(len(x), dtype=torch.bool, device=x.device)
        ridge = head == "ridge"
        logits = ridge_predict(x, members, z, lam) if ridge else to_prototypes(x, members, z) / 2
        top = (logits if ridge and whole_logits else logits - logits[:, :1]).max(1)
        best[i, : len(z)], chosen[i, : len(z)] = top.values, slots[top.indices]
    return best, chosen


def empty_outputs(features: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    best = query.new_empty(query.shape, dtype=compute_dtype(features.dtype))
    return best, query.new_empty(query.shape)
