"""One training step, and its rule for NaN.

An episode that cannot be solved is left out of the step. Any other NaN stops training.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.episodes.model import EpisodeModel, episode_model
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.training import optimizers
from fastfs.errors import NotFiniteError

Optimizer = torch.optim.Optimizer | optimizers.Optimizer


def training_step(model: nn.Module, optimizer: Optimizer, batch: Any) -> Tensor:
    """Updates `model` once on `batch`, and gives the loss [].

    On a CPU it treats NaN as `train` does, and the loss is NaN if an episode was left out. It does
    not wait for a GPU, so there a step whose loss is NaN gets zero gradients, and any other NaN
    reaches the weights and every later loss.
    """
    model = episode_model(model)
    if batch.query.is_cpu:
        return checked_step(model, optimizer, batch, len(batch.query), Ranks())[0]
    loss = _backward(model, optimizer, batch)
    for gradient in _gradients(optimizer).values():
        gradient.masked_fill_(loss.isnan(), 0)
    optimizer.step()
    return loss


def unchecked_step(model: EpisodeModel, optimizer: Optimizer, batch: Any) -> Tensor:
    """A step for a CUDA graph, which gives its loss. The caller must check the weights for NaN."""
    loss = _backward(model, optimizer, batch)
    optimizer.step()
    return loss


def checked_step(
    model: EpisodeModel, optimizer: Optimizer, batch: Any, episodes: int, ranks: Ranks
) -> tuple[Tensor, int]:
    """A step on `episodes` episodes, of which `batch` is this rank's share.

    Gives this rank's loss, and how many of all the episodes could not be solved.
    """
    optimizer.zero_grad()
    solved = len(batch.query)
    loss = kept = model.training_loss(batch) if solved else torch.zeros(())
    if loss.isnan():
        batch = _without_unsolved(model, batch)
        if solved := len(batch.query):
            kept = model.training_loss(batch)
    if solved:
        (kept if solved == episodes else kept * (solved / episodes)).backward()
    if ranks.count > 1:
        solved = _add_up(list(model.parameters()), solved, ranks)
    if solved:
        _check_gradients(model, _gradients(optimizer))
        optimizer.step()
    return loss.detach(), episodes - solved


def _backward(model: EpisodeModel, optimizer: Optimizer, batch: Any) -> Tensor:
    optimizer.zero_grad()
    loss = model.training_loss(batch)
    loss.backward()
    return loss.detach()


def _without_unsolved(model: EpisodeModel, batch: Any) -> Any:
    """The other episodes of a batch whose loss is NaN. Raises if the NaN has another cause."""
    unsolved = (~model.audited(batch).amax(2).isfinite()).any(1)
    if not unsolved.any():
        raise NotFiniteError(
            "training stopped: the loss is NaN, though the episodes could be solved"
        )
    return batch._make(each[~unsolved] for each in batch)


def _gradients(optimizer: Optimizer) -> dict[Tensor, Tensor]:
    """Each parameter's gradient or, if that is sparse, the values that it stores."""
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    found = {each: each.grad for each in parameters if each.grad is not None}
    return {key: each._values() if each.is_sparse else each for key, each in found.items()}


def _check_gradients(model: EpisodeModel, gradients: dict[Tensor, Tensor]) -> None:
    if math.isfinite(sum(each.sum() for each in gradients.values())):  # one wait for a GPU
        return
    for name, parameter in model.named_parameters():
        if parameter in gradients and not gradients[parameter].isfinite().all():
            raise NotFiniteError(
                f"training stopped: the gradient of {name.removeprefix('own.')} is NaN or "
                "infinite, though the episodes could be solved. Look for a square root, logarithm "
                "or division at zero, or lower `learning_rate=`"
            )


def _add_up(parameters: list[nn.Parameter], solved: int, ranks: Ranks) -> int:
    """Sum the gradients over the ranks, and with them the number of `solved` episodes."""
    own = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters]
    own.append(own[0].new_full((), solved, dtype=torch.float32))
    total = ranks.add_up(torch.cat([each.flatten() for each in own]))
    *sums, count = total.split([each.numel() for each in own])
    for parameter, gradient in zip(parameters, sums, strict=True):
        parameter.grad = gradient.view_as(parameter).to(parameter.dtype)
    return int(count)
