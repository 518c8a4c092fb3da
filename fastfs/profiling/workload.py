"""A call to profile: a function with its inputs, its cost and its plain PyTorch forms."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastfs.profiling import costs
from fastfs.profiling.plain import Form

Call = Callable[[], tuple[Tensor, ...]]


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    inputs: tuple[Any, ...]  # a module is an input too, and stands for its parameters
    cost: Callable[[bool], costs.Cost] | None  # of a call without or with its backward pass
    learned: tuple[int, ...] = ()  # the inputs that have a gradient
    forms: Sequence[Form] = ()  # of `function`, in plain PyTorch
    forward_forms: Sequence[Form] = ()  # further ones, which have no sound gradient

    def call(self, backward: bool) -> Call:
        """A function that runs the op, and gives its outputs and then any gradients."""
        function, inputs = self.function, list(self.inputs)

        def forward() -> tuple[Tensor, ...]:
            out = function(*inputs)
            return (out,) if isinstance(out, Tensor) else out

        if not backward:
            return forward
        leaves: list[Tensor] = []
        for place in self.learned:
            if isinstance(inputs[place], Module):
                inputs[place] = deepcopy(inputs[place]).requires_grad_()
                leaves += inputs[place].parameters()
            else:
                inputs[place] = inputs[place].detach().requires_grad_()
                leaves.append(inputs[place])
        (first,) = forward()
        # Small whole numbers are the same in every dtype.
        upstream = (torch.arange(first.numel(), device=first.device) % 7 - 3).view(first.shape)
        upstream = upstream.to(first.dtype)

        def both() -> tuple[Tensor, ...]:
            out = function(*inputs)
            return out, *torch.autograd.grad(out, leaves, upstream)

        return both

    def plain_calls(self, backward: bool) -> dict[str, Call]:
        """`call` for each plain form, by its name."""
        forms = self.forms if backward else [*self.forms, *self.forward_forms]
        return {form.__name__: replace(self, function=form).call(backward) for form in forms}

    def in_dtype(self, dtype: torch.dtype) -> "Workload":
        """The same values, widened to `dtype`."""

        def widened(value: Any) -> Any:
            if isinstance(value, Module):
                return deepcopy(value).to(dtype)
            real = isinstance(value, Tensor) and value.is_floating_point()
            return value.to(dtype) if real else value

        return replace(self, inputs=tuple(map(widened, self.inputs)))
