"""The operators behind the fused heads of fastfs.nn, which checks their arguments.

Each takes support [B,n,d], its classes as bool members [B,n,way], query [B,q,d] and bool real
[B,q], then its settings, and gives logits [B,q,way]. Those of a padded query, or of a class with no
rows, mean nothing. The kernels have no backward pass, so derivatives go through the reference.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.heads import reference
from fastfs.ops.tensors import check_device


def _define(plain: Callable[..., Tensor], settings: str) -> Callable[..., Tensor]:
    name = plain.__name__

    def forward(support: Tensor, members: Tensor, query: Tensor, *rest: Any) -> Tensor:
        check_device(support, members, query, rest[0])
        documents = support.shape[1] + query.shape[1]
        kernels = implementation("heads", support.device, support.dtype, documents)
        return getattr(kernels, name)(support, members, query, *rest).contiguous()

    op = library.define(
        f"{name}(Tensor support, Tensor members, Tensor query, Tensor real, {settings}) -> Tensor",
        forward,
        lambda support, members, query, real, *_: support.new_empty(*real.shape, members.shape[2]),
    )

    def call(support: Tensor, members: Tensor, query: Tensor, *rest: Any) -> Tensor:
        learns = torch.is_grad_enabled() and (support.requires_grad or query.requires_grad)
        run = plain if learns or library.transforming() else op
        return run(support, members, query, *rest)

    return call


logistic = _define(reference.logistic, "float lam, int steps, float tolerance")
soft_kmeans = _define(
    reference.soft_kmeans,
    "bool center, bool normalize, int steps, float temperature, float penalty",
)
# With `alpha` [B] the queries' entropies are Tsallis's, and without it Shannon's.
tim = _define(
    reference.tim,
    "Tensor? alpha, bool center, bool normalize, bool cosine, int steps, float temperature,"
    " float rate, float support_weight, float marginal_weight, float conditional_weight",
)
bd_cspn = _define(reference.bd_cspn, "bool center, bool normalize, float temperature")
# A query has the votes of its `places` nearest others.
laplacian_shot = _define(
    reference.laplacian_shot,
    "bool center, bool normalize, bool rectify, int places, int steps, float weight",
)
