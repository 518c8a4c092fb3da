"""The product in PyTorch."""

from torch import Tensor

from fastfs.ops.precision import full_precision
from fastfs.ops.tensors import no_autocast, widen


@full_precision
def multiply(a: Tensor, b: Tensor) -> Tensor:
    """Differentiable to any order."""
    return widen(a) @ widen(b)


def forward(a: Tensor, b: Tensor) -> Tensor:
    with no_autocast(a):
        return multiply(a, b).contiguous()
