"""Meta-training with validation and early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes.evaluation import evaluate
from fastfs.episodes.sampler import EpisodeBatch, EpisodeSampler, at_least
from fastfs.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Adam on `batch_size` episodes a step, until `patience` validations in a row gain nothing."""

    max_steps: int = 5_000
    batch_size: int = 1
    learning_rate: float = 1e-3
    validate_every: int = 100
    validation_episodes: int = 100
    patience: int = 20

    def __post_init__(self) -> None:
        at_least("max_steps", self.max_steps, 0)
        for name in ("batch_size", "validate_every", "validation_episodes", "patience"):
            at_least(name, getattr(self, name), 1)
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"the learning rate must be positive; got {self.learning_rate}")


@dataclass(kw_only=True)
class TrainingReport:
    steps: int = 0
    best_step: int = 0
    best_accuracy: float = 0.0  # on the validation episodes
    interrupted: bool = False


def train(
    model: nn.Module,
    sampler: EpisodeSampler,
    validation: EpisodeSampler,
    *,
    schedule: Schedule | None = None,
    progress: Callable[[TrainingReport], None] | None = None,
) -> TrainingReport:
    """Train a model that maps an EpisodeBatch to logits, on the cross-entropy of its queries.

    The model is left in eval mode with the weights that validated best, also after Ctrl-C,
    which sets the report's `interrupted`. Every validation uses the same episodes.
    """
    schedule, report = schedule or Schedule(), TrainingReport()
    best = _weights(model)
    try:
        optimizer = torch.optim.Adam(model.parameters(), lr=schedule.learning_rate, fused=True)
        model.train()
        while True:
            step = report.steps
            if step % schedule.validate_every == 0 or step == schedule.max_steps:
                accuracy = evaluate(model, validation, episodes=schedule.validation_episodes).mean
                if accuracy > report.best_accuracy:
                    best, report.best_step, report.best_accuracy = _weights(model), step, accuracy
                if progress is not None:
                    progress(report)
                stalled = step - report.best_step >= schedule.patience * schedule.validate_every
                if stalled or step == schedule.max_steps:
                    break
            batch = sampler.sample(step * schedule.batch_size, schedule.batch_size)
            training_step(model, optimizer, batch)
            report.steps += 1
    except KeyboardInterrupt:
        report.interrupted = True
    model.load_state_dict(best)
    model.eval()
    return report


def training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: EpisodeBatch
) -> Tensor:
    """One update; gives the loss. It reads nothing back from a GPU."""
    optimizer.zero_grad()
    loss = query_loss(model(batch))
    loss.backward()
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:  # an episode that cannot be solved teaches nothing
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
    optimizer.step()
    return loss.detach()


def query_loss(logits: Tensor) -> Tensor:
    """Mean cross-entropy of logits [count,way*query,way] whose queries come class by class."""
    count, queries, way = logits.shape
    truth = torch.arange(count * queries, device=logits.device) // (queries // way) % way
    return F.cross_entropy(logits.flatten(0, 1), truth)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
