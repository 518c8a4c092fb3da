"""Batches of small products on the C++ kernel."""

import torch
from torch import Tensor

from fastfs.ops.native import extension, rows
from fastfs.ops.tensors import widen

_MOST_MULTIPLY_ADDS = 2**21  # in one product; BLAS wins beyond, and against the baseline build


def supports(dtype: torch.dtype, n: int, k: int, m: int) -> bool:
    return n * k * m <= _MOST_MULTIPLY_ADDS and extension.current_isa() != "baseline"


def forward(a: Tensor, b: Tensor) -> Tensor:
    """a [B,n,k] @ b [B,k,m]."""
    a, b = widen(a), widen(b)
    _, depth, columns = b.shape
    if a.stride(2) == 1 and depth > 1 and (b.stride(1) == 1 or columns < min(8, depth // 8)):
        b = rows(b.mT).mT  # a few long columns would leave most of a vector idle
    else:
        b = rows(b)
    out = a.new_empty(*a.shape[:2], columns)
    extension.product_forward(a, b, out, torch.get_num_threads())
    return out
