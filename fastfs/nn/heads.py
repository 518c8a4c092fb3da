"""Few-shot heads: from labelled support rows and query rows to the queries' logits."""

import math

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.ops import distances, ridge_predict
from fastfs.ops.ragged import any_on_cpu
from fastfs.ops.ridge.arguments import broadcast
from fastfs.ops.tensors import as_result, cast, check_mask, common_dtype, compute_dtype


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
          a CPU, and makes its episode NaN on a GPU or in compiled code.

        A float16 result overflows at squared distances above 65,504. Under autocast it does not.
        """
        dtype = common_dtype(support=support, query=query)
        _check_episode(support, labels, query, query_mask)
        labels = cast(labels, torch.int64)
        if way is None:
            way = max(int(labels.max()) + 1, 0) if labels.numel() else 0
        unknown = labels >= way
        if any_on_cpu(unknown):
            raise ValueError(f"labels must be under way, which is {way}")
        members = labels[..., None] == torch.arange(way, device=labels.device)  # [...,n,way]
        # Where an error cannot be raised, an episode with an unknown label is NaN.
        gaps = torch.where(members.any(-2, keepdim=True), 0.0, -torch.inf)
        gaps = gaps.masked_fill(unknown.any(-1)[..., None, None], torch.nan)
        compute = compute_dtype(dtype)
        if query_mask is not None:
            query = torch.where(query_mask[..., None], query, 0.0)
        scores = self._scores_among(
            cast(support, compute), members, cast(query, compute), query_mask
        )
        if query_mask is not None:
            scores = torch.where(query_mask[..., None], scores, 0.0)
        return as_result(torch.addcmul(cast(gaps, compute), scores, self.scale), dtype)

    def _scores_among(
        self, support: Tensor, members: Tensor, query: Tensor, mask: Tensor | None
    ) -> Tensor:
        """For a head that must know which queries are real."""
        return self._scores(support, members, query)

    def _scores(self, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        """[..., q, way], finite for a class with no rows."""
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

    def _scores(self, support: Tensor, members: Tensor, query: Tensor) -> Tensor:
        return ridge_predict(support, members, query, self.lam, mask=members.any(-1))


class PrototypeHead(_Head):
    """A head whose logits are minus `scale` times the squared distance to each class's mean."""

    _scores = staticmethod(distances.to_prototypes)


class NearestNeighborHead(_Head):
    """A head whose logits are minus `scale` times the squared distance to a class's nearest row."""

    _scores = staticmethod(distances.to_nearest)


def _power_of_ten(name: str, value: float) -> nn.Parameter:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value}")
    return nn.Parameter(torch.tensor(math.log10(value)))


def _check_episode(support: Tensor, labels: Tensor, query: Tensor, mask: Tensor | None) -> None:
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
    broadcast(batches)
