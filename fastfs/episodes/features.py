"""Any head on fixed features: choosing it, and calling it on a batch of episodes."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.episodes.batches import Batch
from fastfs.episodes.samplers.base import Sampler
from fastfs.episodes.shuffling import shuffled_logits
from fastfs.episodes.stock import is_hooked, is_stock
from fastfs.errors import InputError, InputTypeError
from fastfs.nn import RidgeHead
from fastfs.nn.names import HEADS
from fastfs.ops import distances, ridge_predict
from fastfs.ops.episodes.function import HEADS as FUSED
from fastfs.ops.tensors import compute_dtype

Head = Callable[..., Tensor]  # head(support, labels, query, *, way) gives the queries' logits

_VALUES_A_CALL = 2**21  # gathered at once: they are still in a cache when the head reads them
_VALUES_A_GPU_CALL = 2**26


class FixedFeatures(NamedTuple):
    """Features [rows, d] and their head."""

    features: Tensor
    head: str | Head = "ridge"
    lam: float | None = None

    def checked(self, sampler: Sampler) -> "FixedFeatures":
        """Check the features and the head, and give them with a `head` that is a name only if the
        fused kernels have it."""
        features = _checked_features(self.features, sampler.row_count)
        head, lam = self.head, _as_penalty(self.lam)
        if isinstance(head, str):
            if head not in HEADS:
                raise InputError(f"unknown head {head!r}; choose from {', '.join(HEADS)}")
            if lam is not None and "lam" not in inspect.signature(HEADS[head]).parameters:
                raise InputError(f"the {head} head has no lam")
            if head in FUSED:
                return FixedFeatures(features, head, lam)
            made = HEADS[head]() if lam is None else HEADS[head](lam=lam)
            return FixedFeatures(features, made.to(features.device))
        if isinstance(head, type):
            raise InputTypeError(
                f"`head=` must be a name, a module or a function, not the class {head.__name__}"
            )
        if lam is not None:
            raise InputError(f"`lam=` is for a head given by name; set it in {name_of(head)}")
        plain = isinstance(head, torch.nn.Module) and is_stock(head) and not is_hooked(head)
        for name in FUSED:
            if plain and type(head) is HEADS[name]:
                lam = _as_penalty(head.lam) if isinstance(head, RidgeHead) else None
                return FixedFeatures(features, name, lam)
        return FixedFeatures(features, head)


def as_tensor(features: Tensor | np.ndarray) -> Tensor:
    """An array's memory is shared where it can be, so a memory map may be larger than memory."""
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


def head_batch_size(source: FixedFeatures, sampler: Sampler) -> int:
    """How many episodes to gather at once. A head may hold their Gram matrices."""
    supports, queries, features = sampler.supports, sampler.queries, source.features
    values = _VALUES_A_CALL if features.is_cpu else _VALUES_A_GPU_CALL
    columns = supports if isinstance(source.head, str) else supports + queries
    return max(1, values // ((supports + queries) * max(features.shape[1], columns, 16)))


def head_logits(source: FixedFeatures, batch: Batch, first: int, seed: int) -> Tensor:
    """Logits [count,q,way] of checked FixedFeatures, for the episodes from number `first`."""
    features, head, lam = source
    way, dtype = batch.classes.shape[1], compute_dtype(features.dtype)

    def vectors(rows: Tensor) -> Tensor:
        return F.embedding(rows.clamp(min=0), features).to(dtype)

    support, labels = vectors(batch.support), batch.labelled().support_labels
    if isinstance(head, str):  # these score each query alone, and their NaN is an unsolved episode
        members = labels[..., None] == torch.arange(way, device=labels.device)
        if head == "ridge":
            real = labels >= 0 if batch.padded else None
            return ridge_predict(support, members, vectors(batch.query), lam or 1.0, mask=real)
        score = distances.to_prototypes if head == "prototype" else distances.to_nearest
        return score(support, members, vectors(batch.query))
    if batch.padded:
        support[labels < 0] = 0
    name = f"the head {name_of(head)}"
    logits = shuffled_logits(
        name, lambda handed: head(support, labels, vectors(handed.query), way=way), batch, seed
    )
    spoiled = (logits.isnan().any(1) & (batch.classes >= 0)).any(1)
    if spoiled.any() and not isinstance(head, RidgeHead):
        read = torch.cat([batch.support, batch.query], 1)
        finite = (features[read].isfinite().all(2) | (read < 0)).all(1)
        if (blamed := (spoiled & finite).nonzero()).numel():
            raise InputError(
                f"{name} gave NaN in episode {first + int(blamed[0])}, whose features are finite"
            )
    return logits


def _checked_features(given: Tensor, rows: int) -> Tensor:
    if not given.is_floating_point():
        raise _not_floating(given)
    if given.dim() != 2 or len(given) != rows:
        raise InputError(
            f"features must be [{rows}, d], a row for each label; got {list(given.shape)}"
        )
    return given.detach()


def _not_floating(given: Tensor | np.ndarray) -> InputTypeError:
    return InputTypeError(f"features must be floating-point numbers, not {given.dtype}")


def _as_penalty(lam: Any) -> float | None:
    if lam is None:
        return None
    try:
        penalty = float(lam.detach() if isinstance(lam, Tensor) else lam)
    except (TypeError, ValueError, RuntimeError):
        raise InputTypeError(f"lam must be a positive number, not {type(lam).__name__}") from None
    if not 0 < penalty < math.inf:
        raise InputError(f"lam must be a positive number; got {lam!r}")
    return penalty
