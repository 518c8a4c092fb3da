"""The fused heads on the C++ kernels."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows

_MOST_ROWS = 1024  # beyond this a Gram matrix leaves the cache, and BLAS on the features wins


def supports(dtype: torch.dtype, documents: int) -> bool:
    return dtype == torch.float32 and documents <= _MOST_ROWS


def _launcher(kernel: str) -> Any:
    def launch(support: Tensor, members: Tensor, query: Tensor, real: Tensor, *rest: Any) -> Tensor:
        out = support.new_empty(*real.shape, members.shape[2])
        episodes = map(rows, (support, members, query, real))
        getattr(extension, kernel)(*episodes, *rest, out, torch.get_num_threads())
        return out

    return launch


logistic = _launcher("logistic_forward")
soft_kmeans = _launcher("soft_kmeans_forward")
tim = _launcher("tim_forward")
