"""Few-shot heads: from labelled support rows and query rows to the queries' logits."""

import math
import operator
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.ops.distance_head.function import distance_head
from fastfs.ops.ridge.arguments import broadcast, flatten
from fastfs.ops.ridge_head.function import ridge_head
from fastfs.ops.tensors import as_result, as_stored, cast, check_mask, common_dtype, compute_dtype


class _Head(nn.Module):
    """The call that all heads share. `scale` multiplies the logits."""

    transductive = False  # whether a query's logits depend on the other queries

    @checks_types
    def __init__(self, *, scale: float = 1.0) -> None:
        super().__init__()
        self.log_scale = _power_of_ten("scale", scale)

    @property
    def scale(self) -> Tensor:
        """The logits' positive factor, a tensor []. It is learned as `log_scale`, in base 10."""
        return 10**self.log_scale

    def forward(
        self,
        support: Tensor,
        labels: Tensor,
        query: Tensor,
        *,
        way: int | None = None,
        query_mask: Tensor | None = None,
    ) -> Tensor:
        """The logits [..., q, way] of `query` [..., q, d], given `support` [..., n, d].

        - `labels` [..., n] are integers, in any order. Column `k` of the result is label `k`, and
          is `-inf` in an episode that has no row of that label.
        - A negative label marks a padding row, which may hold NaN. So does False in the bool
          `query_mask` [..., q], for a query.
        - `way` defaults to the largest label plus one, which the host has to read. Pass it under
          compile, export and `vmap`, and on a GPU. A label of `way` or more raises `ValueError` on
          a CPU. On a GPU it makes its episode NaN, as it may in compiled code.

        A float16 result overflows at squared distances above 65,504. Under autocast it does not.
        """
        dtype = common_dtype(support=support, query=query)
        compute, batch = compute_dtype(dtype), _check_episode(support, labels, query, query_mask)
        labels = cast(labels, torch.int64)
        if way is None:
            way = max(int(labels.max()) + 1, 0) if labels.numel() else 0
        way = way if isinstance(way, (int, torch.SymInt)) else operator.index(way)
        support, query = as_stored(support, compute), as_stored(query, compute)
        # The kernels apply one number. A subclass's own `scale`, or any other shape, comes after.
        log_scale = _beside(self.log_scale, support, compute)
        fused = type(self).scale is _Head.scale and log_scale.dim() == 0
        log_scale = log_scale if fused else log_scale.new_zeros(())
        shares = support.shape[:-2] != batch and not self.transductive
        classify = self._for_shared_support if shares else self._for_batch
        logits = classify(batch, support, query, log_scale, labels, query_mask, way)
        if not fused:
            absent = logits == -torch.inf
            logits = (logits.masked_fill(absent, 0.0) * self.scale).masked_fill(absent, -torch.inf)
        return as_result(logits, dtype)

    def _for_batch(self, batch: torch.Size, support: Tensor, query: Tensor, *rest: Any) -> Tensor:
        """`_classify`, for arguments that broadcast to any `batch` shape."""
        log_scale, labels, real, way = rest
        logits = self._classify(
            flatten(support, batch, 2),
            flatten(query, batch, 2),
            log_scale,
            flatten(labels, batch, 1),
            None if real is None else flatten(real, batch, 1),
            way,
        )
        return logits if len(batch) == 1 else logits.view(*batch, *logits.shape[1:])

    def _for_shared_support(
        self, batch: torch.Size, support: Tensor, query: Tensor, *rest: Any
    ) -> Tensor:
        """`_for_batch`, with the queries of episodes that share a support set as one episode."""
        log_scale, labels, real, way = rest
        own = broadcast([support.shape[:-2], labels.shape[:-1], torch.Size([1] * len(batch))])
        shared = [place for place, size in enumerate(own) if size == 1]
        last = list(range(len(batch) - len(shared), len(batch)))
        query = query.expand(*batch, -1, -1).movedim(shared, last)
        rows, count = query.shape[:-1], math.prod(query.shape[-len(shared) - 2 : -1])
        if real is not None:
            real = real.expand(*batch, -1).movedim(shared, last).reshape(*own, count)
        query = query.reshape(*own, count, query.shape[-1])
        logits = self._for_batch(own, support, query, log_scale, labels, real, way)
        return logits.view(*rows, logits.shape[-1]).movedim(last, shared).contiguous()

    def _classify(
        self,
        support: Tensor,
        query: Tensor,
        log_scale: Tensor,
        labels: Tensor,
        real: Tensor | None,
        way: int,
    ) -> Tensor:
        """The logits [B,q,way] of one batch, in log_scale's dtype. The rows may be half."""
        raise NotImplementedError


class RidgeHead(_Head):
    """A head whose logits are `scale` times a ridge regression on the one-hot labels."""

    @checks_types
    def __init__(self, *, lam: float = 0.1, scale: float = 1.0) -> None:
        super().__init__(scale=scale)
        self.log_lam = _power_of_ten("lam", lam)

    @property
    def lam(self) -> Tensor:
        """The positive penalty, a tensor []. It is learned as `log_lam`, in base 10."""
        return 10**self.log_lam

    def _classify(self, support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any) -> Tensor:
        log_lam: Tensor = self.log_lam
        if type(self).lam is not RidgeHead.lam:  # a subclass's own
            log_lam = torch.as_tensor(self.lam, dtype=log_scale.dtype).log10()
        log_lam = _beside(
            log_lam.reshape(()) if log_lam.dim() else log_lam, support, log_scale.dtype
        )
        return ridge_head(support, query, log_scale, log_lam, *rest)


class PrototypeHead(_Head):
    """A head whose logits are minus `scale` times the squared distance to each class's mean."""

    def _classify(self, *episodes: Any) -> Tensor:
        return distance_head(*episodes, False)


class NearestNeighborHead(_Head):
    """A head whose logits are minus `scale` times the squared distance to a class's nearest row."""

    def _classify(self, *episodes: Any) -> Tensor:
        return distance_head(*episodes, True)


def _power_of_ten(name: str, value: float) -> nn.Parameter:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value}")
    return nn.Parameter(torch.tensor(math.log10(value)))


def _beside(parameter: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
    """A head that was left on the CPU, or in float32, still takes any rows."""
    if parameter.dtype == dtype and parameter.device == rows.device:
        return parameter
    return parameter.to(rows.device, dtype)


def _check_episode(
    support: Tensor, labels: Tensor, query: Tensor, mask: Tensor | None
) -> torch.Size:
    """Gives the batch shape that they broadcast to."""
    if not isinstance(labels, Tensor) or labels.is_floating_point():
        found = labels.dtype if isinstance(labels, Tensor) else type(labels).__name__
        raise TypeError(f"labels must be an integer tensor, not {found}")
    if (
        min(support.dim(), query.dim()) < 2
        or labels.shape[-1:] != support.shape[-2:-1]
        or query.shape[-1] != support.shape[-1]
    ):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (support, labels, query))
        raise ValueError(
            f"expected support [..., n, d], labels [..., n] and query [..., q, d]; got {shapes}"
        )
    batches = [support.shape[:-2], labels.shape[:-1], query.shape[:-2]]
    if mask is not None:
        check_mask(mask)
        if mask.shape[-1:] != query.shape[-2:-1]:
            raise ValueError(f"query_mask must be [..., {query.shape[-2]}]; got {list(mask.shape)}")
        batches.append(mask.shape[:-1])
    return broadcast(batches)
