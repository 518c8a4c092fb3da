"""The operators that solve one system for many penalties. reference.py gives the shapes.

The choice of method is made inside them, so that one compiled graph serves any number.
"""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.path import reference
from fastfs.ops.tensors import no_autocast

# An eigensystem costs more than this many factorisations.
_FEW_PENALTIES = 2


def resolve(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, Tensor, Tensor]:
    # Autograd keeps the factors, which the operator would have to make again.
    if library.transforming() or (not torch.compiler.is_compiling() and _few(lams)):
        return reference.by_factors(system, rhs, lams, probes, forms)
    return _forward_op(system, rhs, lams, probes, forms)[:3]


def _few(lams: Tensor) -> bool:
    return lams.shape[1] <= _FEW_PENALTIES


def _forward(system: Tensor, rhs: Tensor, lams: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    with no_autocast(system):
        if _few(lams):
            unused = [t.zero_() for t in _empty_outputs(system, rhs, lams, *rest)[3:]]
            found = (*reference.by_factors(system, rhs, lams, *rest), *unused)
        else:
            found = reference.by_spectrum(system, rhs, lams, *rest)
    return tuple(_dense(tensor) for tensor in found)


def _backward(
    grad: Tensor,
    grad_forms: Tensor,
    system: Tensor,
    rhs: Tensor,
    lams: Tensor,
    probes: Tensor | None,
    forms: bool,
    solution: Tensor,
    *spectrum: Tensor,
) -> tuple[Tensor, ...]:
    with no_autocast(system):
        if _few(lams):
            needs = (True, True, True, probes is not None)
            found = _recompute((system, rhs, lams, probes, forms), needs, grad, grad_forms)[:4]
        else:
            found = reference.gradients(
                grad, grad_forms if forms else None, probes, solution, *spectrum
            )
    return tuple(rhs.new_empty(0) if tensor is None else _dense(tensor) for tensor in found)


def _recompute(
    inputs: tuple[Any, ...], needs: tuple[bool, ...], *grads: Tensor
) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(
        lambda *given: reference.by_factors(*given)[:2], inputs, (*needs, False), grads
    )


def _dense(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _empty_outputs(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, ...]:
    (batch, order, columns), count = rhs.shape, lams.shape[1]
    rows = (system if probes is None else probes).shape[1] if forms else 0
    shapes = [(order, count, columns), (rows, count), (count,), (order, order), (order, count)]
    return tuple(rhs.new_empty(batch, *shape) for shape in shapes)


def _empty_gradients(grad: Tensor, grad_forms: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(0 if tensor is None else tensor.shape) for tensor in inputs[:4])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.forms = inputs
    ctx.save_for_backward(*tensors, output[0], *output[3:])
    ctx.mark_non_differentiable(*output[2:])


def _gradients(ctx: Any, grad: Tensor, grad_forms: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    system, rhs, lams, probes, *saved = ctx.saved_tensors
    inputs, needs = (system, rhs, lams, probes, ctx.forms), ctx.needs_input_grad[:4]
    if library.needs_recomputing():
        return _recompute(inputs, needs, grad, grad_forms)
    found = _backward_op(grad, grad_forms, *inputs, *saved)
    return (*(g if need else None for g, need in zip(found, needs, strict=True)), None)


_ARGUMENTS = "Tensor system, Tensor rhs, Tensor lams, Tensor? probes, bool forms"
_forward_op = library.define(
    f"path({_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _empty_outputs,
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    f"path_backward(Tensor grad, Tensor grad_forms, {_ARGUMENTS}, Tensor solution, Tensor vectors,"
    " Tensor inverse) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _empty_gradients,
)
