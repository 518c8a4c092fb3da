"""Optimisers with their moments in plain view, for steps outside PyTorch or in a CUDA graph.

They have the arithmetic of the classes in `torch.optim`, which take seconds to import.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from fastfs.episodes.training.loop import Moments
from fastfs.episodes.training.schedule import Schedule
from fastfs.errors import InputError


class Optimizer(ABC):
    """Updates a model's parameters at `rate`, with the weight decay, clipping and head's rate of
    `schedule`.

    A parameter's moments exist before its first step and never move, as a captured step needs.
    """

    def __init__(self, model: nn.Module, rate: float, schedule: Schedule | None = None) -> None:
        self.parameters, self.rate = list(model.parameters()), float(rate)
        self.param_groups = [{"params": self.parameters}]
        self.schedule, self.rate_factor = schedule or Schedule(), 1.0
        # One of our models may have parts that learn more slowly than the rest.
        self.own_rates: dict[Tensor, float] = {}
        for part in model.modules():
            if pace := vars(part).get("_pace"):
                self.own_rates |= dict.fromkeys(part.parameters(), self.rate * pace)
        if (head_rate := self.schedule.head_learning_rate) is not None:
            self.own_rates |= dict.fromkeys(_head_parameters(model), head_rate)
        self.moments: dict[Tensor, dict[str, Tensor]] = {}
        self.admit()
        if not self.moments:
            raise InputError("the model has no parameters to train")

    @abstractmethod
    def _no_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        """A parameter's moments before its first step."""

    @abstractmethod
    def _update(self, grads: dict[Tensor, Tensor], rate: float) -> None:
        """Move these parameters, given the gradient of each."""

    def admit(self) -> None:
        """Give moments to each parameter that learns, such as one that was frozen at the start."""
        for parameter in self.parameters:
            if parameter.requires_grad and parameter not in self.moments:
                self.moments[parameter] = self._no_moments(parameter)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        self.admit()
        learning = (p for p in self.moments if self.own_rates.get(p) != 0)
        grads = {p: p.grad.to_dense() for p in learning if p.grad is not None}
        if self.schedule.clip and grads:
            norm = torch.stack([each.norm().float() for each in grads.values()]).norm()
            share = (self.schedule.clip / (norm + 1e-6)).clamp(max=1)
            grads = {p: grad * share for p, grad in grads.items()}
        by_rate: dict[float, dict[Tensor, Tensor]] = {}
        for parameter, grad in grads.items():
            rate = self.own_rates.get(parameter, self.rate) * self.rate_factor
            decay = self.schedule.weight_decay if parameter.numel() > 1 else 0
            if decay and self.schedule.optimizer == "adamw":
                parameter.mul_(1 - rate * decay)
            elif decay:
                grad = grad.add(parameter, alpha=decay)
            by_rate.setdefault(rate, {})[parameter] = grad
        for rate, group in by_rate.items():
            self._update(group, rate)

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        return [each for p, held in self.moments.items() for each in (p.detach(), *held.values())]

    def state(self) -> Moments:
        """The moments, by each parameter's place in the model."""
        return {i: self.moments[p] for i, p in enumerate(self.parameters) if p in self.moments}

    def load(self, moments: Moments) -> None:
        for place, parameter in enumerate(self.parameters):
            if saved := moments.get(str(place)):
                held = self.moments.setdefault(parameter, self._no_moments(parameter))
                if saved.keys() != held.keys():
                    raise InputError("the checkpoint is of another optimizer; give it a new key")
                for name, value in saved.items():
                    held[name].copy_(value)


class Adam(Optimizer):
    """`torch.optim.Adam(fused=True)`, or AdamW if the schedule says so."""

    betas, eps = (0.9, 0.999), 1e-8

    def _no_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        return {
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
            "step": parameter.new_zeros((), dtype=torch.float32),
        }

    def _update(self, grads: dict[Tensor, Tensor], rate: float) -> None:
        means, squares, steps = (
            [self.moments[parameter][name] for parameter in grads]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            *([*grads], [*grads.values()], means, squares, [], steps),
            fused=True,
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            eps=self.eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class SGD(Optimizer):
    """`torch.optim.SGD(momentum=0.9)`."""

    momentum = 0.9

    def _no_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(parameter)}

    def _update(self, grads: dict[Tensor, Tensor], rate: float) -> None:
        for parameter, grad in grads.items():
            parameter.sub_(
                self.moments[parameter]["velocity"].mul_(self.momentum).add_(grad) * rate
            )


def optimizer_of(model: nn.Module, schedule: Schedule) -> Optimizer:
    return (SGD if schedule.optimizer == "sgd" else Adam)(model, schedule.learning_rate, schedule)


def _head_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Those of the submodule called `head` that is nearest to the model's top, if it has one."""
    names = [name for name, _ in model.named_modules() if name.rpartition(".")[2] == "head"]
    if not names:
        raise InputError("head_learning_rate needs a model that has a submodule called `head`")
    return [*model.get_submodule(min(names, key=lambda name: name.count("."))).parameters()]
