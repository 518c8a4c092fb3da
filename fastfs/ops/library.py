"""Registration of the `torch.ops.fastfs` operators, and their way into autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastfs.ops import flops

_LIBRARY = torch.library.Library("fastfs", "DEF")


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register an operator for every device; `fake` gives its outputs' shapes to compilers."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    checked = run if backward is None else _refusing_tangents(run)
    _LIBRARY.impl(name, checked, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fastfs::{name}", fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(
            f"fastfs::{name}", backward, setup_context=setup_context, lib=_LIBRARY
        )
    flops.declare(name)
    return getattr(torch.ops.fastfs, name).default


def _refusing_tangents(run: Callable[..., Any]) -> Callable[..., Any]:
    """An operator would drop them silently. The public functions never bring it any."""

    def checked(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            raise RuntimeError(
                "torch.ops.fastfs, which an exported program calls, has no forward-mode "
                "derivatives; differentiate the original module or the functions of fastfs.ops"
            )
        return run(*arguments)

    return checked


def transforming() -> bool:
    """Whether a torch.func transform or forward-mode AD is on: those need the reference."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def needs_recomputing() -> bool:
    """Whether this backward pass is itself being differentiated or transformed."""
    return torch.is_grad_enabled() or transforming()


def recompute_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    needs: Sequence[bool],
    grad: Tensor | tuple[Tensor, ...],
) -> tuple[Tensor | None, ...]:
    """Gradients of a PyTorch `function` for the inputs that need one, differentiable in turn."""
    create_graph = torch.is_grad_enabled()
    # Leaving inference mode also turns autograd back on inside an operator.
    with torch.inference_mode(False), torch.enable_grad():
        # Aliases, or an input that was computed from another would be counted twice.
        inputs = [
            _alias(value) if need else value for value, need in zip(inputs, needs, strict=True)
        ]
        wanted = [value for value, need in zip(inputs, needs, strict=True) if need]
        outputs = function(*inputs)
        if isinstance(grad, tuple):  # some outputs may not depend on what is wanted
            pairs = [pair for pair in zip(outputs, grad, strict=True) if pair[0].requires_grad]
            outputs, grad = zip(*pairs, strict=True)
        found = iter(
            torch.autograd.grad(
                outputs, wanted, grad, create_graph=create_graph, materialize_grads=True
            )
        )
    return tuple(next(found) if need else None for need in needs)


def _alias(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
