"""The optimiser: Muon for the weight matrices, and Adam for the other parameters."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes.training.loop import Moments

MOMENTUM, DECAY = 0.95, 0.05
NEGLIGIBLE = 1e-10  # in a matrix of norm 1; the product of two larger entries is never subnormal
TABLES = ("position_code", "characters.weight")  # rows that are looked up, not multiplied


def orthogonalise(matrices: Tensor) -> Tensor:
    """Singular values of [count, rows, columns] pushed toward 1, by five Newton-Schulz steps."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    # An idle unit's momentum decays into subnormals, which Intel CPUs multiply very slowly.
    x = F.hardshrink(x, NEGLIGIBLE)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Optimizer:
    """Muon (Jordan et al., 2024) scaled to Adam's step size, so that one rate serves both.

    `torch.optim.Muon` always multiplies in bfloat16, which most CPUs emulate very slowly.
    """

    def __init__(self, model: nn.Module, *, bf16: bool = False) -> None:
        self.model, self.named = model, dict(model.named_parameters())
        self.velocity = {
            weight: torch.zeros_like(weight)
            for name, weight in self.named.items()
            if weight.ndim == 2 and min(weight.shape) > 1 and not name.endswith(TABLES)
        }
        others = [each for each in self.named.values() if each not in self.velocity]
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
        self.dtype = torch.bfloat16 if bf16 else others[0].dtype

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Descend along the gradients, and clear them."""
        nn.utils.clip_grad_norm_(self.named.values(), 1.0, foreach=True)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        # Matrices of one shape are orthogonalised together.
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, velocity in self.velocity.items():
            if weight.grad is not None:
                update = weight.grad.lerp(velocity.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                wide = (weight, update) if len(weight) <= weight.shape[1] else (weight.T, update.T)
                by_shape[wide[0].shape].append(wide)
        for shape, pairs in by_shape.items():
            updates = orthogonalise(torch.stack([update for _, update in pairs]).to(self.dtype))
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - rate * DECAY).sub_(update, alpha=rate * 0.2 * shape[1] ** 0.5)
        self.model.zero_grad()

    def state(self) -> Moments:
        held = self.adam.state | {weight: {"velocity": v} for weight, v in self.velocity.items()}
        return {name: held[each] for name, each in self.named.items() if each in held}

    def load(self, moments: Moments) -> None:
        for name, values in moments.items():
            if (parameter := self.named[name]) in self.velocity:
                self.velocity[parameter].copy_(values["velocity"])
            else:
                self.adam.state[parameter] = {k: v.to(parameter.device) for k, v in values.items()}
