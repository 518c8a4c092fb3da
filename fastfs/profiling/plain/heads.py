"""The ridge, prototype and nearest-neighbour heads.

The arguments are those of the iterative heads' forms. A head's default `scale` is one, so it is
applied only while it is being learned.
"""

from typing import Any

import torch
from torch import Tensor

from fastfs.profiling.plain import Form, ridge

_LAM = 0.1  # RidgeHead's default


def _scaled(logits: Tensor, head: Any) -> Tensor:
    return logits * head.scale if head.log_scale.requires_grad else logits


def _ridge_by(predict: Form) -> Form:
    def form(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
        lam = head.lam if head.log_lam.requires_grad else _LAM
        return _scaled(predict(support, targets.T.expand(len(support), -1, -1), query, lam), head)

    form.__name__ = predict.__name__
    return form


def products(rows: Tensor, query: Tensor) -> Tensor:
    """Minus the squared distances [B,m,q]. With the few rows first, BLAS is faster."""
    squares = [torch.linalg.vector_norm(each, dim=2).square() for each in (rows, query)]
    both = squares[0][..., None] + squares[1][:, None]
    return torch.baddbmm(both, rows, query.mT, beta=-1, alpha=2)


def squared_sums(rows: Tensor, query: Tensor) -> Tensor:
    both = rows.square().sum(2, keepdim=True) + query.square().sum(2)[:, None]
    return torch.baddbmm(both, rows, query.mT, beta=-1, alpha=2)


def cdist(rows: Tensor, query: Tensor) -> Tensor:
    return -torch.cdist(rows, query).square()


def _prototype_by(closeness: Form) -> Form:
    def form(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
        return _scaled(closeness(support.unflatten(1, (len(targets), -1)).mean(2), query).mT, head)

    form.__name__ = closeness.__name__
    return form


def _nearest_by(closeness: Form) -> Form:
    def form(support: Tensor, targets: Tensor, query: Tensor, head: Any) -> Tensor:
        return _scaled(closeness(support, query).unflatten(1, (len(targets), -1)).amax(2).mT, head)

    form.__name__ = closeness.__name__
    return form


FORMS: dict[str, list[Form]] = {
    "ridge": [_ridge_by(each) for each in (ridge.predict, ridge.query_first, ridge.cholesky)],
    "prototype": [_prototype_by(each) for each in (products, squared_sums, cdist)],
    "nearest": [_nearest_by(each) for each in (products, squared_sums, cdist)],
}
