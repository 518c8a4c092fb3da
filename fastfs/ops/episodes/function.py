"""The operator that draws, solves and scores episodes of fixed features."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.tensors import check_device

HEADS = ("ridge", "prototype", "nearest")


def _forward(features: Tensor, rows: Tensor, bounds: Tensor, start: Tensor, *rest: Any) -> Tensor:
    check_device(features, rows, bounds, start)
    way, shot = rest[2:4]
    kernel = implementation("episodes", rows.device, features.dtype, way, shot, features.shape[1])
    return kernel.forward(features, rows, bounds, start, *rest)


# The float32 accuracy [count] of each episode that `draw` gives for the same arguments, on
# features [rows,d], which may be half. Ties go to the first slot. An episode with a NaN logit,
# as one that cannot be solved has, is NaN.
score_episodes = library.define(
    "episodes(Tensor features, Tensor rows, Tensor bounds, Tensor start, SymInt seed,"
    " SymInt count, int way, int shot, int query, str head, float lam) -> Tensor",
    _forward,
    lambda features, rows, bounds, start, seed, count, *_: rows.new_empty(
        count, dtype=torch.float32
    ),
)
