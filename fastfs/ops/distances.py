"""The distance heads' arithmetic, which fastfs.nn and the fused op's reference share.

Each maps support [...,n,d], its classes as bool `members` [...,n,way] and query [...,q,d] to minus
squared distances [...,q,way]. A row of no class is padding, and a class of no rows is finite.
"""

import torch
from torch import Tensor

from fastfs.ops.product import product


def to_prototypes(support: Tensor, members: Tensor, query: Tensor) -> Tensor:
    support, query = _centred(support, members, query)
    shares = members.to(support.dtype) / members.sum(-2, keepdim=True).clamp(min=1)
    return _closeness(query, product(shares.mT, support))


def to_nearest(support: Tensor, members: Tensor, query: Tensor) -> Tensor:
    support, query = _centred(support, members, query)
    closeness = _closeness(query, support)  # [...,q,n]
    way = members.shape[-1]
    # Padding goes to a spare column.
    column = way - (members * torch.arange(way, 0, -1, device=members.device)).sum(-1)
    column = column[..., None, :].expand_as(closeness)
    nearest = closeness.new_full((*closeness.shape[:-1], way + 1), -torch.inf)
    nearest = nearest.scatter_reduce(-1, column, closeness, "amax")[..., :-1]
    return torch.where(members.any(-2, keepdim=True), nearest, 0.0)


def _centred(support: Tensor, members: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """About the support's mean, so that an offset which all rows share costs no precision."""
    real = members.any(-1, keepdim=True)
    support = torch.where(real, support, 0.0)
    mean = support.detach().sum(-2, keepdim=True) / real.sum(-2, keepdim=True).clamp(min=1)
    return support - mean, query - mean


def _closeness(query: Tensor, points: Tensor) -> Tensor:
    norms = query.square().sum(-1)[..., None] + points.square().sum(-1)[..., None, :]
    return 2 * product(query, points.mT) - norms
