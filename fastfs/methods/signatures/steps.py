"""Many training steps of the signature model in one call of the C++ extension.

`training_step` on the module takes the same steps, and is what the tests compare these with.
"""

import torch
from torch import Tensor

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.training.adam import Adam
from fastfs.nn import BiLSTMScorer, RidgeHead
from fastfs.ops.signatures.function import signature_steps


def learned_weights(scorer: BiLSTMScorer, head: RidgeHead) -> list[Tensor]:
    """In the kernel's order."""
    return [scorer.w_ih, scorer.w_hh, scorer.bias, scorer.v, head.log_scale, head.log_lam]


def take_steps(
    table: Tensor,
    tokens: tuple[Tensor, Tensor, Tensor],
    batch: EpisodeBatch,
    steps: int,
    layers: tuple[BiLSTMScorer, RidgeHead],
    optimizer: Adam,
) -> Tensor | None:
    """Deal `batch` into `steps` steps, and give their losses. If they meet a NaN, take none.

    `tokens` are the ids [T], offsets and scorer's input [T,features] of the batch's documents.
    """
    (ids, offsets, x), (scorer, head) = tokens, layers
    count, way = batch.classes.shape
    sizes = (count // steps, way, batch.support.shape[1] // way, batch.query.shape[1] // way)
    parameters = learned_weights(scorer, head)
    moments = [optimizer.moments[parameter] for parameter in parameters]
    parts = [parameter.detach() for parameter in parameters]
    parts += [held[name] for name in ("exp_avg", "exp_avg_sq") for held in moments]
    state, losses = signature_steps(
        *(torch.cat([part.flatten() for part in parts]).view(3, -1), table, ids, x, offsets),
        torch.randint(2**62, (steps,), device="cpu"),  # the seeds that the scorer would draw
        *((*sizes, scorer.w_hh.shape[2]), scorer.dropout),
        *((optimizer.rate, *optimizer.betas, optimizer.eps), int(moments[0]["step"])),
    )
    if not (state.isfinite().all() and losses.isfinite().all()):
        return None
    for part, values in zip(
        parts, state.flatten().split([part.numel() for part in parts]), strict=True
    ):
        part.copy_(values.view_as(part))
    for held in moments:
        held["step"] += steps
    return losses
