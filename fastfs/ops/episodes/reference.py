"""Evaluation of fixed features as separate steps: draw, gather, solve, score."""

import torch
from torch import Tensor

from fastfs.ops import distances
from fastfs.ops.draw.function import draw
from fastfs.ops.ridge.function import ridge_predict
from fastfs.ops.tensors import compute_dtype

_GATHERED_VALUES = {"cpu": 2**24, "cuda": 2**27}


def forward(
    features: Tensor,
    rows: Tensor,
    bounds: Tensor,
    start: Tensor,
    seed: int,
    count: int,
    way: int,
    shot: int,
    query: int,
    head: str,
    lam: float,
) -> Tensor:
    out = rows.new_empty(count, dtype=torch.float32)
    most = _GATHERED_VALUES["cuda" if features.is_cuda else "cpu"]
    step = max(1, most // (way * (shot + query) * max(features.shape[1], way * shot)))
    dtype = compute_dtype(features.dtype)
    for done in range(0, count, step):
        size = min(step, count - done)
        _, support, queries = draw(rows, bounds, start + done, seed, size, way, shot, query)
        x, z = features[support].to(dtype), features[queries].to(dtype)
        out[done : done + size] = accuracies(head_logits(x, z, way, head, lam))
    return out


def head_logits(support: Tensor, query: Tensor, way: int, head: str, lam: float) -> Tensor:
    """[B,q,way] from support [B,way*shot,d], class by class, and query [B,q,d]."""
    targets = one_hot_targets(way, support.shape[1] // way, support)
    if head == "ridge":
        return ridge_predict(support, targets, query, lam)
    score = distances.to_prototypes if head == "prototype" else distances.to_nearest
    return score(support, targets.bool(), query)


def one_hot_targets(way: int, shot: int, like: Tensor) -> Tensor:
    """[way*shot,way], for support rows that come class by class."""
    return torch.eye(way, dtype=like.dtype, device=like.device).repeat_interleave(shot, 0)


def accuracies(logits: Tensor) -> Tensor:
    """[B] from logits [B,way*query,way] of queries that come class by class."""
    _, queries, way = logits.shape
    truth = torch.arange(queries, device=logits.device) // (queries // way)
    best, chosen = logits.max(2)
    right = (chosen == truth).sum(1).float() / queries
    return torch.where(best.isnan().any(1), torch.nan, right)
