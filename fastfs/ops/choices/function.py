"""The operator that classifies the queries of given episodes, reading their features in place."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import backends, library
from fastfs.ops.choices.reference import empty_outputs


def available(features: Tensor) -> bool:
    """Whether the C++ kernel would run. Elsewhere a caller gathers the rows for a head."""
    if torch._C._len_torch_dispatch_stack():  # FlopCounterMode can count a head, but not this
        return False
    return backends.describe("choices", features.device, features.dtype).startswith("cpu")


def _forward(features: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    kernel = backends.implementation("choices", features.device, features.dtype)
    return kernel.forward(features, *rest)


# Each query's highest logit and its slot, both [B,q], from features [rows,d]. support [B,n] and
# query [B,q] are rows, and labels [B,n] rise from 0 without a gap. All three are padded with -1 at
# the end, and so are the slots. The logit is NaN if any of the query's is. It is measured from the
# query's first logit, except for ridge with `whole_logits`.
choose = library.define(
    "choices(Tensor features, Tensor support, Tensor labels, Tensor query, str head, float lam,"
    " bool whole_logits) -> (Tensor, Tensor)",
    _forward,
    lambda features, support, labels, query, *_: empty_outputs(features, query),
)
