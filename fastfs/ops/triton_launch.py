"""Declaring and launching Triton kernels, so that a new size or view does not compile anew."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from fastfs.ops.fallback import KernelError

# As `maxnreg`. Without it, ptxas may spill a few registers to fit one more program.
ALL_REGISTERS = 255


def kernel(*specialised: str) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit` that specialises only on constants and on the arguments named.

    Left alone, Triton compiles a variant for each integer that is 1 or a multiple of 16, and for
    each pointer by its alignment. Wide loads need that of their pointer and of its last stride.
    """

    def declare(function: Callable[..., None]) -> Any:
        kinds = inspect.get_annotations(function)
        variable = [name for name, kind in kinds.items() if kind not in (tl.constexpr, None)]
        return triton.jit(function, do_not_specialize=sorted(set(variable) - set(specialised)))

    return declare


def launch(kernel: Any, programs: int, *arguments: Any, warps: int = 1, **constants: Any) -> None:
    """Run `programs` programs on the device of the first argument, in its current stream."""
    if programs == 0:
        return
    device = arguments[0].device
    # Triton launches on the current device. Its interpreter is NumPy, which warns of every NaN.
    with torch.cuda.device(device.index) if device.type == "cuda" else np.errstate(all="ignore"):
        try:
            kernel[(programs,)](*arguments, num_warps=warps, enable_fp_fusion=True, **constants)
        except Exception as error:  # from Triton, ptxas or the C compiler, with no class in common
            cause = str(error).strip().rpartition("\n")[2]  # after any quoted source
            raise KernelError(f"{kernel.fn.__name__}: {type(error).__name__}: {cause}") from error


def strided(tensor: Tensor | None, dimensions: int) -> tuple[Any, ...]:
    """A tensor and its strides as kernel arguments, so that no view has to be copied."""
    return (None, *[0] * dimensions) if tensor is None else (tensor, *tensor.stride())


def alignment(*tensors: Tensor | None) -> int:
    """A number of elements, 8 at most, that divides the length and the offset of every row.

    Triton looks only for multiples of 16, and would read rows of 300 one number at a time.
    """
    found = 8
    for tensor in tensors:
        if tensor is not None:
            found = math.gcd(found, tensor.shape[-1], *tensor.stride()[:-1])
    return found


def block(size: int, least: int, most: int) -> int:
    """The smallest power of two that holds `size`, kept within bounds."""
    return max(least, min(most, 1 << (size - 1).bit_length()))


def blocks(size: int, each: int) -> int:
    return -(-size // each)


@triton.jit
def aligned(stride: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    """`stride` unchanged, in a form that shows the compiler its `alignment`."""
    return stride // ALIGN * ALIGN


@triton.jit
def program() -> tl.tensor:
    """The program's number in 64 bits, so that offsets made from it do not overflow."""
    return tl.program_id(0).to(tl.int64)
