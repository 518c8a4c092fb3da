"""The compiled extension, and the form in which it takes tensors."""

import importlib
import importlib.util
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

import torch
from torch import Tensor

if TYPE_CHECKING:
    from fastfs import _native as extension
else:
    # After torch, so that both use torch's OpenMP runtime and one pool of threads.
    _found = importlib.util.find_spec("fastfs._native")
    extension = importlib.import_module("fastfs._native") if _found else None

if extension is not None and os.environ.get("FASTFS_ISA"):
    try:
        extension.set_isa(os.environ["FASTFS_ISA"])
    except ValueError as error:
        warnings.warn(f"FASTFS_ISA is ignored: {error}", stacklevel=1)


def has_cuda() -> bool:
    """Whether the extension was built with its CUDA sampler."""
    return extension is not None and hasattr(extension, "draw_cuda")


def empty_gradients(
    inputs: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """Room in `grad`'s dtype for each of the first inputs that needs a gradient, or None."""
    pairs = zip(inputs, needs, strict=False)
    return [_empty_like(each, grad) if need else None for each, need in pairs]


def _empty_like(tensor: Tensor, grad: Tensor) -> Tensor:
    usual = tensor.dtype == grad.dtype and tensor.is_contiguous()
    return torch.empty_like(tensor) if usual else grad.new_empty(tensor.shape)


@overload
def stored_rows(tensor: Tensor) -> Tensor: ...
@overload
def stored_rows(tensor: Tensor | None) -> Tensor | None: ...
def stored_rows(tensor: Tensor | None) -> Tensor | None:
    """`tensor` with a dense last dimension; other strides may be any."""
    return tensor if tensor is None or tensor.stride()[-1] == 1 else tensor.contiguous()


@overload
def rows(tensor: Tensor) -> Tensor: ...
@overload
def rows(tensor: Tensor | None) -> Tensor | None: ...
def rows(tensor: Tensor | None) -> Tensor | None:
    """`stored_rows`, for an argument that a kernel does not take in half precision."""
    if tensor is not None and tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    return stored_rows(tensor)
