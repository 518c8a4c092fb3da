"""Many training steps of the signature model in one call of the C++ extension.

`training_step` on the module takes the same steps, and is what the tests compare these with.
"""

from typing import Any

import torch
from torch import Tensor

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.model import FusedSteps
from fastfs.episodes.training.optimizers import Adam
from fastfs.ops.signatures.function import signature_steps


def fused_steps(model: Any, optimizer: Adam) -> FusedSteps | None:
    """The kernel's steps for a Signatures `model`, if its biLSTM and ridge are all that learn."""
    table, scorer, head = model.word_table, model.scorer, model.head
    learned = [scorer.w_ih, scorer.w_hh, scorer.bias, scorer.v, head.log_scale, head.log_lam]
    learning = {each for each in optimizer.moments if each.requires_grad}
    if learning != set(learned) or len(learning) < len(learned):  # frozen, added or tied
        return None
    moments = [optimizer.moments[each] for each in learned]
    # The kernel counts steps once for all weights, and it does not check the dropout.
    if len({int(held["step"]) for held in moments}) > 1 or not 0 <= scorer.dropout < 1:
        return None
    parts = [each.detach() for each in learned]  # in the kernel's order
    parts += [held[name] for name in ("exp_avg", "exp_avg_sq") for held in moments]

    def take(batch: EpisodeBatch, steps: int) -> Tensor | None:
        (ids, offsets, x), (count, way) = model.tokens(batch), batch.classes.shape
        sizes = (count // steps, way, batch.support.shape[1] // way, batch.query.shape[1] // way)
        state, losses = signature_steps(
            *(torch.cat([part.flatten() for part in parts]).view(3, -1), table, ids, x, offsets),
            torch.randint(2**62, (steps,), device="cpu"),  # the seeds that the scorer would draw
            *((*sizes, scorer.w_hh.shape[2]), scorer.dropout),
            *((optimizer.rate, *optimizer.betas, optimizer.eps), int(moments[0]["step"])),
        )
        if not (state.isfinite().all() and losses.isfinite().all()):
            return None
        values = state.flatten().split([part.numel() for part in parts])
        for part, value in zip(parts, values, strict=True):
            part.copy_(value.view_as(part))
        for held in moments:
            held["step"] += steps
        return losses

    return take
