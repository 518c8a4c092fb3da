"""The fused heads on episodes that are given as row numbers, and may be uneven."""

import torch
from torch import Tensor

from fastfs.ops import backends, native
from fastfs.ops.native import extension
from fastfs.ops.tensors import compute_dtype


def available(features: Tensor) -> bool:
    """Whether the C++ kernel would run. Elsewhere a caller gathers the rows for a head."""
    if torch._C._len_torch_dispatch_stack():  # a mode such as FlopCounterMode sees only operators
        return False
    kernel = backends.describe("episodes", features.device, features.dtype, 1, 1, 1)
    return kernel.startswith("cpu") and hasattr(extension, "choices_forward")


def choose(
    features: Tensor,
    support: Tensor,
    labels: Tensor,
    query: Tensor,
    head: str,
    lam: float,
    whole_logits: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each query's highest logit and its slot, both [B,q], from features [rows,d] read in place.

    support [B,n] and query [B,q] are rows, and labels [B,n] rise from 0 without a gap. All three
    are padded with -1 at the end, and so are the slots. The logit is NaN if any of the query's is.
    It is measured from the query's first logit, except for ridge with `whole_logits`.
    """
    backends.implementation("episodes", features.device, features.dtype)  # for `backends.watch`
    best = query.new_empty(query.shape, dtype=compute_dtype(features.dtype))
    chosen = query.new_empty(query.shape)
    given = map(native.stored_rows, (features, support, labels, query))
    kind = getattr(extension.Head, head)
    extension.choices_forward(
        *given, kind, lam, whole_logits, best, chosen, torch.get_num_threads()
    )
    return best, chosen
