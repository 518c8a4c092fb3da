"""Attention pooling's public function and its operators.

    pool(values [T,d] or a table, scores [T], offsets [docs+1], ids [T]?)
        -> out [docs,d], weights [T]: the softmax, zero outside every document

`values` may be half; all else has the compute dtype. A token of weight zero is not read.
Gradients have their input's dtype, and no rows if unwanted.
"""

from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.pool import reference
from fastfs.ops.ragged import check_offsets_shape
from fastfs.ops.tensors import (
    as_indices,
    as_result,
    as_stored,
    cast,
    check_device,
    check_tensors,
    common_dtype,
    compute_dtype,
    widen,
)


def attention_pool(
    values: Tensor, scores: Tensor, offsets: Tensor, *, ids: Tensor | None = None
) -> Tensor:
    """Each ragged document's weighted sum of its tokens' rows: [docs, d].

    The weights are the softmax of `scores` [T] within each document, which `offsets` [docs + 1]
    mark. The rows are `values` [T, d]. With `ids` [T], `values` is a table [rows, d] and the rows
    are `values[ids]`. A score of `-inf` leaves its token out, and a document with no token left
    gives zeros.
    """
    check_tensors(values=values, scores=scores)
    dtype = common_dtype(values=values, scores=scores)
    compute = compute_dtype(dtype)
    offsets = as_indices("offsets", offsets)
    ids = None if ids is None else as_indices("ids", ids)
    check_offsets_shape(offsets)
    if values.dim() != 2:
        raise ValueError(f"values must have shape [rows, d]; got {list(values.shape)}")
    name, tokens = ("values", values.shape[:1]) if ids is None else ("ids", ids.shape)
    if scores.dim() != 1 or scores.shape != tokens:
        raise ValueError(
            f"scores and {name} must have one entry per token; "
            f"got {list(scores.shape)} and {list(tokens)}"
        )
    inputs = (as_stored(values, compute), cast(scores, compute), offsets, ids)
    out = reference.pool(*inputs) if library.transforming() else _forward_op(*inputs)[0]
    return as_result(out, dtype)


def _forward(
    values: Tensor, scores: Tensor, offsets: Tensor, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    check_device(values, scores, offsets, ids)
    scores = widen(scores)
    return implementation("pool", values.device, scores.dtype).forward(values, scores, offsets, ids)


def _backward(grad: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return implementation("pool", grad.device, grad.dtype).backward(grad, *rest)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 4
    values, scores, offsets, ids, weights = ctx.saved_tensors
    needs = (*ctx.needs_input_grad[:2], False, False)
    if library.needs_recomputing():
        inputs = (values, scores, offsets, ids)
        return library.recompute_gradients(reference.pool, inputs, needs, grad)
    grad_values, grad_scores = _backward_op(grad, values, weights, offsets, ids, *needs[:2])
    return grad_values if needs[0] else None, grad_scores if needs[1] else None, None, None


_forward_op = library.define(
    "pool(Tensor values, Tensor scores, Tensor offsets, Tensor? ids) -> (Tensor, Tensor)",
    _forward,
    lambda values, scores, offsets, ids: reference.empty_outputs(values, widen(scores), offsets),
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    "pool_backward(Tensor grad, Tensor values, Tensor weights, Tensor offsets, Tensor? ids,"
    " bool need_values, bool need_scores) -> (Tensor, Tensor)",
    _backward,
    lambda grad, values, weights, *rest: reference.empty_gradients(values, weights, *rest[-2:]),
)
