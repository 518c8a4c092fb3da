"""Ragged attention's public function and its operators.

    attention(q, k, v [T,heads,d], offsets [docs+1]) -> out [T,heads,d]

All have the compute dtype. Backward needs only the inputs, and gives all three gradients.
"""

from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.attention import reference
from fastfs.ops.backends import implementation
from fastfs.ops.ragged import check_offsets_shape
from fastfs.ops.tensors import (
    as_indices,
    as_result,
    cast,
    check_device,
    check_tensors,
    common_dtype,
    compute_dtype,
    widen,
)


def ragged_attention(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    """Self-attention within each ragged document, `softmax(q k^T / sqrt(d)) v` for each head.

    `q`, `k`, `v` and the result are all [T, heads, d], and `offsets` [docs + 1] mark the documents.
    A token outside every document gets zeros. The kernels pad nothing. The reference backend, which
    also takes the second derivatives, pads each document to the longest.
    """
    check_tensors(q=q, k=k, v=v)
    dtype = common_dtype(q=q, k=k, v=v)
    offsets = as_indices("offsets", offsets)
    check_offsets_shape(offsets)
    if q.dim() != 3 or not q.shape == k.shape == v.shape:
        shapes = ", ".join(str(list(each.shape)) for each in (q, k, v))
        raise ValueError(f"q, k and v must all have one shape [tokens, heads, d]; got {shapes}")
    inputs = (*(cast(each, compute_dtype(dtype)) for each in (q, k, v)), offsets)
    return as_result((reference.forward if library.transforming() else _forward_op)(*inputs), dtype)


def _forward(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    check_device(q, k, v, offsets)
    q, k, v = map(widen, (q, k, v))
    return implementation("attention", q.device, q.dtype, q.shape[2]).forward(q, k, v, offsets)


def _backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    kernels = implementation("attention", grad.device, grad.dtype, q.shape[2])
    return kernels.backward(grad, *map(widen, (q, k, v)), offsets)


def _setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if library.needs_recomputing():
        needs = ctx.needs_input_grad
        return library.recompute_gradients(reference.forward, ctx.saved_tensors, needs, grad)
    return *_backward_op(grad, *ctx.saved_tensors), None


_forward_op = library.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor offsets) -> Tensor",
    _forward,
    lambda q, *_: widen(q).new_empty(q.shape),
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    "attention_backward(Tensor grad, Tensor q, Tensor k, Tensor v, Tensor offsets)"
    " -> (Tensor, Tensor, Tensor)",
    _backward,
    lambda grad, *_: reference.empty_gradients(grad),
)
