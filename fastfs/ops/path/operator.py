"""The operator that solves one system for many penalties. reference.py gives the shapes."""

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
    few = 1 if torch.compiler.is_compiling() else _FEW_PENALTIES  # one graph for every count
    if library.transforming() or lams.shape[1] <= few:
        return reference.by_factors(system, rhs, lams, probes, forms)
    return _op(system, rhs, lams, probes, forms)[:3]


def _forward(system: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    with no_autocast(system):
        return tuple(out.contiguous() for out in reference.by_spectrum(system, *rest))


def _empty_outputs(
    system: Tensor, rhs: Tensor, lams: Tensor, probes: Tensor | None, forms: bool
) -> tuple[Tensor, ...]:
    (batch, order, columns), count = rhs.shape, lams.shape[1]
    rows = (system if probes is None else probes).shape[1] if forms else 0
    shapes = [(order, count, columns), (rows, count), (count,), (order, order), (order, count)]
    return tuple(rhs.new_empty(batch, *shape) for shape in shapes)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.forms = inputs
    ctx.save_for_backward(*tensors, output[0], *output[3:])
    ctx.mark_non_differentiable(*output[2:])


def _gradients(ctx: Any, grad: Tensor, grad_forms: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    system, rhs, lams, probes, solution, vectors, inverse = ctx.saved_tensors
    with no_autocast(system):
        if library.needs_recomputing():
            return library.recompute_gradients(
                lambda *inputs: reference.by_factors(*inputs)[:2],
                (system, rhs, lams, probes, ctx.forms),
                (*ctx.needs_input_grad[:4], False),
                (grad, grad_forms),
            )
        grad_system, grad_rhs, grad_lams = reference.solution_gradients(
            grad, solution, vectors, inverse
        )
        if not ctx.forms:
            return grad_system, grad_rhs, grad_lams, None, None
        more_system, more_lams, grad_probes = reference.form_gradients(
            grad_forms, probes, vectors, inverse
        )
    return grad_system + more_system, grad_rhs, grad_lams + more_lams, grad_probes, None


_op = library.define(
    "path(Tensor system, Tensor rhs, Tensor lams, Tensor? probes, bool forms)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _empty_outputs,
    setup_context=_setup_context,
    backward=_gradients,
)
