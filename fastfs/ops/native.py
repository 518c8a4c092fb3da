"""The compiled extension, and the form in which it takes tensors."""

import importlib
import importlib.util
import os
import warnings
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


@overload
def rows(tensor: Tensor) -> Tensor: ...
@overload
def rows(tensor: Tensor | None) -> Tensor | None: ...
def rows(tensor: Tensor | None) -> Tensor | None:
    """`tensor` with a dense last dimension and no half precision; other strides may be any."""
    if tensor is None:
        return None
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def table_rows(table: Tensor, ids: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """`rows` of both. Of a large table in half precision, only the rows in use are widened."""
    if ids is not None and table.itemsize == 2 and 0 < len(ids) < len(table):
        least, most = ids.aminmax()
        if least >= 0 and most < len(table):  # else the kernel finds out which ids count
            return table[ids].float(), torch.arange(len(ids))
    return rows(table), rows(ids)
