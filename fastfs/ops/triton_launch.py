"""Declaring and launching Triton kernels, so that a new size or view does not compile anew."""

import inspect
import math
import textwrap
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


class Kernel:
    """A Triton function, and the forms of it that have run on a GPU.

    Triton's own search for a form takes longer than most of these kernels do.
    """

    def __init__(self, function: Callable[..., None], specialised: tuple[str, ...]) -> None:
        kinds = inspect.get_annotations(function)
        names = list(inspect.signature(function).parameters)
        variable = [name for name in names if kinds[name] is not tl.constexpr]
        self.jit = triton.jit(function, do_not_specialize=sorted({*variable} - {*specialised}))
        self._constants = names[len(variable) :]
        # Of the arguments that can change the form. The others are numbers of a stated type.
        self._places = [
            place
            for place, name in enumerate(variable)
            if kinds[name] is tl.tensor or name in specialised
        ]
        self._forms: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}

    def start(self, programs: int, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        """On the current device, which must be the first argument's."""
        index, values = arguments[0].get_device(), list(arguments)
        traits: list[Any] = [index, *options.items()]
        for place in self._places:
            if isinstance(value := values[place], Tensor):
                values[place] = address = value.data_ptr()
                traits.append((value.dtype, value.is_cuda, address % 16 == 0))
            else:
                traits.append(value and (value == 1, value % 16 == 0, value < 2**31))
        if (found := self._forms.get(key := tuple(traits))) is not None:
            stream = torch._C._cuda_getCurrentRawStream(index)
            return found[0][programs, 1, 1](*values, *found[1], stream=stream)
        with np.errstate(all="ignore"):  # the interpreter is NumPy, which warns of every NaN
            form = self.jit[(programs,)](*arguments, enable_fp_fusion=True, **options)
        if arguments[0].is_cuda and form is not None:
            self._forms[key] = form, [options[name] for name in self._constants]


def kernel(*specialised: str) -> Callable[[Callable[..., None]], Kernel]:
    """`triton.jit` that specialises only on constants, which come last, and on the arguments named.

    Left alone, Triton compiles a variant for each integer that is 1 or a multiple of 16, and for
    each pointer by its alignment. Wide loads need that of their pointer and of its last stride.
    """
    return lambda function: Kernel(function, specialised)


def launch(kernel: Kernel, programs: int, *arguments: Any, warps: int = 1, **options: Any) -> None:
    """Run `programs` programs on the device of the first argument, in its current stream."""
    first = arguments[0]
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device(first.device):
            return launch(kernel, programs, *arguments, warps=warps, **options)
    options["num_warps"] = warps
    try:
        if programs:
            kernel.start(programs, arguments, options)
    except Exception as error:  # from Triton, ptxas or the C compiler, with no class in common
        raise KernelError(f"{kernel.jit.fn.__name__}: {_first_cause(error)}") from error


def _first_cause(error: BaseException) -> str:
    """Triton wraps an error once for each function on the way to it, and quotes their source."""
    if error.__cause__ is not None:
        return _first_cause(error.__cause__)
    message = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {textwrap.shorten(message, 300)}"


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
