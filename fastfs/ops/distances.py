"""The distance heads' arithmetic, which the references of their ops share.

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
    closeness, column = _to_rows(support, members, query)
    nearest = _by_class(closeness, column, members.shape[-1], "amax")[..., :-1]
    return torch.where(members.any(-2, keepdim=True), nearest, 0.0)


def nearest_rows(support: Tensor, members: Tensor, query: Tensor) -> Tensor:
    """The first of the rows that `to_nearest` measures to: [...,q,way]."""
    (closeness, column), (n, way) = _to_rows(support, members, query), members.shape[-2:]
    further = closeness < _by_class(closeness, column, way, "amax").gather(-1, column)
    rows = torch.where(further, n, torch.arange(n, device=support.device))
    return _by_class(rows, column, way, "amin")[..., :-1]


def _to_rows(support: Tensor, members: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """The closeness of each row [...,q,n], and its class in that shape. Padding's is `way`."""
    support, query = _centred(support, members, query)
    closeness, way = _closeness(query, support), members.shape[-1]
    column = way - (members * torch.arange(way, 0, -1, device=members.device)).sum(-1)
    return closeness, column[..., None, :].expand_as(closeness)


def _by_class(values: Tensor, column: Tensor, way: int, reduction: str) -> Tensor:
    room = values.new_full((*values.shape[:-1], way + 1), -torch.inf if reduction == "amax" else 0)
    return room.scatter_reduce(-1, column, values, reduction, include_self=reduction == "amax")


def _centred(support: Tensor, members: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """About the support's mean, so that an offset which all rows share costs no precision."""
    real = members.any(-1, keepdim=True)
    support = torch.where(real, support, 0.0)
    mean = support.detach().sum(-2, keepdim=True) / real.sum(-2, keepdim=True).clamp(min=1)
    return support - mean, query - mean


def _closeness(query: Tensor, points: Tensor) -> Tensor:
    norms = query.square().sum(-1)[..., None] + points.square().sum(-1)[..., None, :]
    return 2 * product(query, points.mT) - norms
