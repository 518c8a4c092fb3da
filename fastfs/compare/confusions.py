"""Which classes a model takes for which."""

from typing import Any

import torch
from torch import Tensor

from fastfs.episodes import EpisodeBatch, EpisodeSampler
from fastfs.episodes.evaluation import Model, model_batch_size
from fastfs.episodes.heads import FixedFeatures, shuffled_logits
from fastfs.ops.episodes.reference import head_logits
from fastfs.ops.tensors import compute_dtype

EPISODES = 500  # the fused kernel keeps no predictions, so these are scored a second time
_PAIRS = 10


@torch.no_grad()
def most_confused(
    source: FixedFeatures | Model, sampler: EpisodeSampler, episodes: int, names: list[str]
) -> list[dict[str, Any]]:
    """The commonest mistakes in the first episodes.

    `queries` counts those of the true class in episodes that also had the predicted class.
    """
    way, size, episodes = sampler.way, model_batch_size(source, sampler), min(episodes, EPISODES)
    others = ~torch.eye(way, dtype=torch.bool, device=sampler.device)
    pairs, mistakes = [], []
    for start in range(0, episodes, size):
        batch = sampler.sample(start, min(size, episodes - start))
        logits = _logits(source, sampler, start, batch)
        solved = ~logits.isnan().flatten(1).any(1)
        chosen, classes = logits[solved].argmax(2).unflatten(1, (way, -1)), batch.classes[solved]
        counts = chosen.new_zeros(len(chosen), way, way)
        mistakes.append(counts.scatter_add_(2, chosen, torch.ones_like(chosen))[:, others])
        pairs.append((classes[:, :, None] * len(names) + classes[:, None])[:, others])
    distinct, place, meetings = torch.cat(pairs).flatten().unique(True, True, True)
    totals = torch.zeros_like(distinct).index_add_(0, place, torch.cat(mistakes).flatten())
    top = totals.argsort(descending=True, stable=True)[:_PAIRS]
    return [
        {
            "true": names[pair // len(names)],
            "predicted": names[pair % len(names)],
            "mistakes": wrong,
            "queries": met * sampler.query,
        }
        for pair, wrong, met in torch.stack([distinct, totals, meetings], 1)[top].tolist()
        if wrong
    ]


def _logits(
    source: FixedFeatures | Model, sampler: EpisodeSampler, start: int, batch: EpisodeBatch
) -> Tensor:
    if not isinstance(source, FixedFeatures):
        return source(batch)
    features, head, lam = source
    if not isinstance(head, str):
        return shuffled_logits(features, head, sampler, start, batch)
    dtype = compute_dtype(features.dtype)
    support, query = (features[rows].to(dtype) for rows in batch[1:])
    return head_logits(support, query, sampler.way, head, lam or 1.0)
