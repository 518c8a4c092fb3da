"""The fused heads on the C++ kernels."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows

_MOST_ROWS = 1024  # beyond this a Gram matrix leaves the cache, and BLAS on the features wins


def supports(dtype: torch.dtype, documents: int) -> bool:
    return dtype == torch.float32 and documents <= _MOST_ROWS


def logistic(*arguments: Any) -> Tensor:
    return _launch(extension.logistic_forward, *arguments)


def soft_kmeans(*arguments: Any) -> Tensor:
    return _launch(extension.soft_kmeans_forward, *arguments)


def tim(*arguments: Any) -> Tensor:
    return _launch(extension.tim_forward, *arguments)


def bd_cspn(*arguments: Any) -> Tensor:
    return _launch(extension.bd_cspn_forward, *arguments)


def laplacian_shot(*arguments: Any) -> Tensor:
    return _launch(extension.laplacian_shot_forward, *arguments)


def _launch(kernel: Any, support: Tensor, members: Tensor, query: Tensor, *rest: Any) -> Tensor:
    out = support.new_empty(*query.shape[:2], members.shape[2])
    kernel(*map(rows, (support, members, query, rest[0])), *rest[1:], out, torch.get_num_threads())
    return out
