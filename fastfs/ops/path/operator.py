"""The operators that solve one system for many penalties. reference.py gives the shapes.

The choice of method is made inside them, so that one compiled graph serves any number.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.path import cpu, reference
from fastfs.ops.tensors import check_device, no_autocast

# An eigensystem costs more than this many factorisations.
_FEW_PENALTIES = 2


def resolve(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool, factors: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`factors` rules out an eigensystem, which resolves no row far smaller than the others."""
    inputs = (system, rhs, lams, probes, forms)
    if library.transforming():
        return reference.by_factors(*inputs)
    # Autograd keeps PyTorch's factors, which the operator would have to make again.
    eager = not torch.compiler.is_compiling()
    if eager and (factors or _few(lams)) and _kernel(system, rhs, lams, probes) is reference:
        return reference.by_factors(*inputs)
    return _forward_op(*inputs, factors)[:3]


def _few(lams: Tensor) -> bool:
    return lams.shape[1] <= _FEW_PENALTIES


def _sizes(rhs: Tensor, lams: Tensor, probes: Tensor | None) -> tuple[int, int, int]:
    return rhs.shape[1], lams.shape[1], max(rhs.shape[2], 0 if probes is None else probes.shape[1])


def _kernel(system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None) -> ModuleType:
    return implementation("path", system.device, system.dtype, *_sizes(rhs, lams, probes))


def _forward(
    system: Tensor,
    rhs: Tensor,
    lams: Tensor,
    probes: Tensor | None,
    forms: bool,
    factors: bool = False,
) -> tuple[Tensor, ...]:
    check_device(system, rhs, lams, probes)
    inputs, kernel = (system, rhs, lams, probes, forms), _kernel(system, rhs, lams, probes)
    found: tuple[Tensor, ...]
    if kernel is reference:
        with no_autocast(system):
            solve = reference.by_factors if factors or _few(lams) else reference.by_spectrum
            found = tuple(map(_dense, solve(*inputs)))
    else:
        found = kernel.by_factors(*inputs)
    return *found, *(rhs.new_zeros(shape) for shape in _shapes(*inputs)[len(found) :])


def _backward(
    grad: Tensor,
    grad_forms: Tensor,
    system: Tensor,
    rhs: Tensor,
    lams: Tensor,
    probes: Tensor | None,
    forms: bool,
    solution: Tensor,
    vectors: Tensor,
    inverse: Tensor,
    factors: bool = False,
) -> tuple[Tensor, ...]:
    kernel, wanted = _kernel(system, rhs, lams, probes), grad_forms if forms else None
    # The forward pass may have run on the C++ kernel, which saves no eigensystem.
    small = system.is_cpu and cpu.supports(system.dtype, *_sizes(rhs, lams, probes))
    with no_autocast(system):
        if kernel is not reference:
            found = kernel.gradients(grad, wanted, system, lams, probes, solution)
        elif factors or small or _few(lams):
            needs = (True, True, True, probes is not None)
            found = _recompute((system, rhs, lams, probes, forms), needs, grad, grad_forms)[:4]
        else:
            found = reference.gradients(grad, wanted, probes, solution, vectors, inverse)
    return tuple(rhs.new_empty(0) if tensor is None else _dense(tensor) for tensor in found)


def _recompute(
    inputs: tuple[Any, ...], needs: tuple[bool, ...], *grads: Tensor
) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(
        lambda *given: reference.by_factors(*given)[:2], inputs, (*needs, False), grads
    )


def _dense(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _shapes(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> list[tuple[int, ...]]:
    (batch, order, columns), count = rhs.shape, lams.shape[1]
    rows = (system if probes is None else probes).shape[1] if forms else 0
    shapes = [(order, count, columns), (rows, count), (count,), (order, order), (order, count)]
    return [(batch, *shape) for shape in shapes]


def _empty_outputs(system: Tensor, rhs: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(rhs.new_empty(shape) for shape in _shapes(system, rhs, *rest[:3]))


def _empty_gradients(grad: Tensor, grad_forms: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(0 if tensor is None else tensor.shape) for tensor in inputs[:4])


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.forms, ctx.factors = inputs
    ctx.save_for_backward(*map(library.savable, tensors), output[0], *output[3:])
    ctx.mark_non_differentiable(*output[2:])


def _gradients(ctx: Any, grad: Tensor, grad_forms: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    system, rhs, lams, probes, *saved = ctx.saved_tensors
    inputs, needs = (system, rhs, lams, probes, ctx.forms), ctx.needs_input_grad[:4]
    if library.needs_recomputing():
        return *_recompute(inputs, needs, grad, grad_forms), None
    found = _backward_op(grad, grad_forms, *inputs, *saved, ctx.factors)
    return (*(g if need else None for g, need in zip(found, needs, strict=True)), None, None)


_ARGUMENTS = "Tensor system, Tensor rhs, Tensor lams, Tensor? probes, bool forms"
_forward_op = library.define(
    f"path({_ARGUMENTS}, bool factors=False) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _empty_outputs,
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    f"path_backward(Tensor grad, Tensor grad_forms, {_ARGUMENTS}, Tensor solution, Tensor vectors,"
    " Tensor inverse, bool factors=False) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _empty_gradients,
)
