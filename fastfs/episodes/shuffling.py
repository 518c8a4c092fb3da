"""The shuffled order in which code that is not ours gets an episode's queries.

A sampler lists them class by class, so a model could score 100% from their positions alone.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastfs.episodes.batches import PADDING, Batch
from fastfs.errors import InputError
from fastfs.ops.bits import derive


def shuffled_logits(
    name: str, model: Callable[[Any], Tensor], batch: Batch, seed: int = 0
) -> Tensor:
    """The logits [count,q,way] of a `model` that sees neither the queries' order nor their labels.

    They come back in the order of `batch`. `name` is what an error calls the model.
    """
    order = _order(batch, seed)
    logits = model(batch.with_queries(batch.query.gather(1, order)))
    check_logits(name, logits, [*order.shape, batch.classes.shape[1]])
    return logits.to(order.device).gather(1, order.argsort(1)[..., None].expand_as(logits))


def shuffled_with_labels(batch: Batch) -> Batch:
    """The batch that a `training_loss` gets: its queries shuffled, and their `query_labels`."""
    order, labels = _order(batch, 0), batch.labelled().query_labels
    return batch.with_queries(batch.query.gather(1, order), labels.gather(1, order))


def check_logits(source: str, logits: Any, shape: list[int]) -> None:
    if not isinstance(logits, Tensor) or list(logits.shape) != shape:
        got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"{source} must give logits of shape {shape}, a tensor of episodes by queries by "
            f"classes; got {got}"
        )


def _order(batch: Batch, seed: int) -> Tensor:
    """A permutation [count,q] that depends only on `seed` and the episode's rows.

    Padding does not count, and stays at the end.
    """
    places = torch.arange(batch.query.shape[1], device=batch.query.device)
    padding = batch.query == PADDING
    of_support = derive(batch.support, 0).masked_fill(batch.support == PADDING, 0).sum(1)
    of_query = derive(derive(batch.query, 1), places).masked_fill(padding, 0).sum(1)
    ranks = derive((of_support + of_query + seed % 2**63)[:, None], places)
    return ranks.masked_fill(padding, 2**63 - 1).argsort(1)
