"""Adam with its moments in plain view, for steps that run outside PyTorch or in a CUDA graph."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from fastfs.episodes.training.loop import Moments
from fastfs.errors import InputError


class Adam:
    """The arithmetic of `torch.optim.Adam(fused=True)`, whose class takes seconds to import.

    A parameter's moments exist before its first step and never move, as a captured step needs.
    """

    betas, eps = (0.9, 0.999), 1e-8

    def __init__(self, model: nn.Module, rate: float) -> None:
        self.parameters, self.rate = list(model.parameters()), float(rate)
        self.param_groups = [{"params": self.parameters}]
        self.moments: dict[Tensor, dict[str, Tensor]] = {}
        self.admit()
        if not self.moments:
            raise InputError("the model has no parameters to train")

    def admit(self) -> None:
        """Give moments to each parameter that learns, such as one that was frozen at the start."""
        for parameter in self.parameters:
            if parameter.requires_grad and parameter not in self.moments:
                self.moments[parameter] = _no_moments(parameter)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        self.admit()
        grads = {p: p.grad.to_dense() for p in self.moments if p.grad is not None}
        means, squares, steps = (
            [self.moments[parameter][name] for parameter in grads]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            *([*grads], [*grads.values()], means, squares, [], steps),
            fused=True,
            lr=self.rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            eps=self.eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        return [each for p, held in self.moments.items() for each in (p.detach(), *held.values())]

    def state(self) -> Moments:
        """The moments, by each parameter's place in the model."""
        return {i: self.moments[p] for i, p in enumerate(self.parameters) if p in self.moments}

    def load(self, moments: Moments) -> None:
        for place, parameter in enumerate(self.parameters):
            if saved := moments.get(str(place)):
                held = self.moments.setdefault(parameter, _no_moments(parameter))
                for name, value in saved.items():
                    held[name].copy_(value)


def _no_moments(parameter: Tensor) -> dict[str, Tensor]:
    return {
        "exp_avg": torch.zeros_like(parameter),
        "exp_avg_sq": torch.zeros_like(parameter),
        "step": parameter.new_zeros((), dtype=torch.float32),
    }
