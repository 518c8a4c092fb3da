"""Any head on fixed features: choosing it, and calling it on a batch of episodes."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.episodes.batches import Batch
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.nans import with_nan
from fastfs.episodes.samplers.base import Sampler
from fastfs.episodes.shuffling import shuffled_logits
from fastfs.episodes.stock import is_ours
from fastfs.errors import InputError, InputTypeError
from fastfs.nn import RidgeHead
from fastfs.nn.names import HEADS
from fastfs.ops import distances, ridge_predict
from fastfs.ops.episodes.function import HEADS as FUSED
from fastfs.ops.native import stored_rows
from fastfs.ops.tensors import compute_dtype

Head = Callable[..., Tensor]  # head(support, labels, query, *, way) gives the queries' logits

_VALUES_A_CALL = 2**21  # gathered at once: they are still in a cache when the head reads them
_VALUES_A_GPU_CALL = 2**26


class FixedFeatures(EpisodeModel):
    """A head on `features` [rows, d], which have a row for each of the `sampler`'s labels.

    The attribute `head` is a name only if the fused kernels have that head.
    """

    shuffles_queries = True

    def __init__(
        self, features: Tensor, sampler: Sampler, head: str | Head, lam: float | None = None
    ) -> None:
        super().__init__()
        if not features.is_floating_point():
            raise _not_floating(features)
        if features.dim() != 2 or len(features) != sampler.row_count:
            raise InputError(
                f"features must be [{sampler.row_count}, d], a row for each label; "
                f"got {list(features.shape)}"
            )
        (self.head, self.lam), self.seed = _chosen(head, lam, features.device), sampler.seed
        features = features.detach()
        self.features = stored_rows(features) if isinstance(self.head, str) else features

    def episodes_per_batch(self, sampler: Sampler) -> int:
        """How many episodes to gather at once. A head may hold their Gram matrices."""
        rows = sampler.supports + sampler.queries
        values = _VALUES_A_CALL if self.features.is_cpu else _VALUES_A_GPU_CALL
        columns = sampler.supports if isinstance(self.head, str) else rows
        return max(1, values // (rows * max(self.features.shape[1], columns, 16)))

    def tested(self, batch: Batch, first: int) -> Tensor:
        features, head, way = self.features, self.head, batch.classes.shape[1]

        def vectors(rows: Tensor) -> Tensor:
            return F.embedding(rows.clamp(min=0), features).to(compute_dtype(features.dtype))

        support, labels = vectors(batch.support), batch.labelled().support_labels
        if isinstance(head, str):  # these score each query alone, and make no NaN of their own
            members = labels[..., None] == torch.arange(way, device=labels.device)
            if head == "ridge":
                real = labels >= 0 if batch.padded else None
                return ridge_predict(support, members, vectors(batch.query), self.lam, mask=real)
            score = distances.to_prototypes if head == "prototype" else distances.to_nearest
            return score(support, members, vectors(batch.query))
        if batch.padded:
            support[labels < 0] = 0
        name = f"the head {name_of(head)}"
        logits = shuffled_logits(
            name, lambda each: head(support, labels, vectors(each.query), way=way), batch, self.seed
        )
        for place in () if isinstance(head, RidgeHead) else with_nan(logits, batch):
            rows = torch.cat([batch.support[place], batch.query[place]])
            if features[rows[rows >= 0]].isfinite().all():
                raise InputError(
                    f"{name} gave NaN in episode {first + place}, whose features are finite"
                )
        return logits


def _chosen(head: str | Head, lam: Any, device: torch.device) -> tuple[str | Head, float]:
    """Check a head. Gives its name and penalty if it is a fused one, or else what to call."""
    penalty = 1.0 if lam is None else _as_penalty(lam)
    if isinstance(head, str):
        if head not in HEADS:
            raise InputError(f"unknown head {head!r}; choose from {', '.join(HEADS)}")
        if lam is not None and "lam" not in inspect.signature(HEADS[head]).parameters:
            raise InputError(f"the {head} head has no lam")
        settings = {} if lam is None else {"lam": penalty}
        return head if head in FUSED else HEADS[head](**settings).to(device), penalty
    if isinstance(head, type):
        raise InputTypeError(
            f"`head=` must be a name, a module or a function, not the class {head.__name__}"
        )
    if lam is not None:
        raise InputError(f"`lam=` is for a head given by name; set it in {name_of(head)}")
    for name in FUSED:
        if type(head) is HEADS[name] and is_ours(head):
            return name, _as_penalty(head.lam) if isinstance(head, RidgeHead) else penalty
    return head, penalty


def as_tensor(features: Tensor | np.ndarray) -> Tensor:
    """`features` as a tensor that shares their memory where it can, so a map is not read in."""
    if isinstance(features, Tensor):
        return features
    if features.dtype.char not in "efd":
        raise _not_floating(features)
    if not features.dtype.isnative or min(features.strides, default=0) < 0:
        features = features.astype(features.dtype.char)
    with warnings.catch_warnings():  # it is never written
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(features)


def name_of(head: str | Head) -> str:
    head = head.func if isinstance(head, partial) else head
    return head if isinstance(head, str) else getattr(head, "__name__", type(head).__name__)


def _not_floating(given: Tensor | np.ndarray) -> InputTypeError:
    return InputTypeError(f"features must be floating-point numbers, not {given.dtype}")


def _as_penalty(lam: float | Tensor) -> float:
    value = lam.item() if isinstance(lam, Tensor) and lam.numel() == 1 else lam
    if isinstance(value, Tensor) or not 0 < value < math.inf:
        raise InputError(f"lam must be a positive number; got {lam!r}")
    return float(value)
