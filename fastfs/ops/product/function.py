"""A matrix product that autocast leaves alone, gradients included.

Turning autocast off around `@` is not enough: torch.compile traces the backward pass with it on.
"""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.product import reference
from fastfs.ops.tensors import check_device, compute_dtype, widen


def product(a: Tensor, b: Tensor) -> Tensor:
    """a [..., n, k] @ b [..., k, m]."""
    return reference.multiply(a, b) if library.transforming() else _op(a, b)


def _forward(a: Tensor, b: Tensor) -> Tensor:
    if not (a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0]):
        return reference.forward(a, b)
    check_device(a, b)
    kernel = implementation("product", a.device, compute_dtype(a.dtype), a.shape[1], *b.shape[1:])
    return kernel.forward(a, b)


def _empty_output(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return widen(a).new_empty(*batch, a.shape[-2], b.shape[-1])


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (a, b), (need_a, need_b) = ctx.saved_tensors, ctx.needs_input_grad
    return product(grad, b.mT) if need_a else None, product(a.mT, grad) if need_b else None


_op = library.define(
    "product(Tensor a, Tensor b) -> Tensor",
    _forward,
    _empty_output,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*map(library.savable, inputs)),
    backward=_gradients,
)
