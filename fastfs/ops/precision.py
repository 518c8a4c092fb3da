"""Keeping float32's precision where PyTorch would multiply with less.

Autocast reaches any derivative that is taken inside it, and `set_float32_matmul_precision` every
product. A solve magnifies their rounding by its condition number. Neither touches float64.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

# A float32 pivot under this many times eps times the largest diagonal entry is not trusted, since
# the solution could then be over a few parts in a thousand off. csrc/cpu/cholesky.h has the same.
PIVOT_MARGIN = 2048

Function = TypeVar("Function", bound=Callable[..., Any])


def full_precision(function: Function) -> Function:
    """Run `function` in float64 while either is on, and give its results as float32."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        first = arguments[0]
        if first.dtype == torch.float64 or not _products_are_narrowed(first.device.type):
            return function(*arguments)
        found = function(*(_as(argument, torch.float64) for argument in arguments))
        if isinstance(found, Tensor):
            return _as(found, torch.float32)
        return tuple(_as(result, torch.float32) for result in found)

    return run  # type: ignore[return-value]


def widest_dtype(tensor: Tensor) -> torch.dtype:
    """float64, except on a device that may not have it."""
    return torch.float64 if tensor.device.type in ("cpu", "cuda", "meta") else torch.float32


def _products_are_narrowed(device: str) -> bool:
    if device not in ("cpu", "cuda"):  # others may have no float64
        return False
    if torch.is_autocast_enabled(device):
        return True
    if torch.compiler.is_compiling():  # it cannot trace the setting; operators read it as they run
        return False
    library: Any = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    return library.matmul.fp32_precision in ("tf32", "bf16")


def _as(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value
