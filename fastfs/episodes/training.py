"""Meta-training with validation and early stopping."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.arguments import at_least
from fastfs.episodes.adam import Adam
from fastfs.episodes.evaluation import evaluate, model_batch_size
from fastfs.episodes.graphs import GraphedSteps
from fastfs.episodes.loop import Moments, Run
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.sampler import EpisodeBatch, EpisodeSampler
from fastfs.episodes.stock import is_hooked, is_stock
from fastfs.episodes.variable import VariableBatch, VariableSampler
from fastfs.errors import InputError

Optimizer = torch.optim.Optimizer | Adam
_EPISODES_A_DRAW = 100


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How `train` runs: Adam at `learning_rate`, on `batch_size` episodes per step.

    Every `validate_every` steps, it scores `validation_episodes` episodes. It stops after
    `max_steps`, or after `patience` validations in a row with no gain.
    """

    max_steps: int = 5_000
    batch_size: int = 1
    learning_rate: float = 1e-3
    validate_every: int = 100
    validation_episodes: int = 100
    patience: int = 20

    def __post_init__(self) -> None:
        for name in (name for name in vars(self) if name != "learning_rate"):
            count = at_least(name, getattr(self, name), 0 if name == "max_steps" else 1)
            object.__setattr__(self, name, count)  # a plain int, which JSON can hold
        check_rate("learning_rate", self.learning_rate)


def check_rate(name: str, rate: Any) -> None:
    if not isinstance(rate, Real | Tensor) or not 0 < float(rate) < math.inf:
        raise InputError(f"`{name}=` must be a positive number, not {rate!r}")


@dataclass(kw_only=True)
class TrainingReport:
    steps: int = 0
    best_step: int = 0
    best_accuracy: float = 0.0  # on the validation episodes
    interrupted: bool = False


def train(
    model: nn.Module,
    sampler: EpisodeSampler | VariableSampler,
    validation: EpisodeSampler | VariableSampler,
    *,
    schedule: Schedule | None = None,
    progress: Callable[[TrainingReport], None] | None = None,
    sharded: bool = False,
    checkpoint: Checkpoint | None = None,
) -> TrainingReport:
    """Trains `model` with Adam, on the cross-entropy of its queries.

    `model` is a module from a batch of episodes to logits [count, way * query, way], as `evaluate`
    takes. `validation` is a second sampler, and every validation uses the same episodes of it.
    Either sampler may be a `VariableSampler`, whose padded classes and queries of unseen classes
    are left out of the loss.

    The model is left in eval mode with the weights that validated best, also after Ctrl-C. The
    result, which `progress` also gets, has `steps`, `best_step`, `best_accuracy` and `interrupted`.

    With `sharded`, the ranks of `torch.distributed` share each step's episodes and each validation.
    A `Checkpoint` is saved at each validation. A run that finds it carries on from there, and ends
    as it would have without the break.
    """
    for name, fits, wanted in (
        ("model", isinstance(model, nn.Module), "a torch module"),
        ("sampler", hasattr(sampler, "sample"), "an EpisodeSampler or a VariableSampler"),
        ("validation", hasattr(validation, "sample"), "an EpisodeSampler or a VariableSampler"),
        ("schedule", isinstance(schedule, Schedule | None), "a Schedule"),
        ("progress", progress is None or callable(progress), "a function"),
        ("checkpoint", isinstance(checkpoint, Checkpoint | None), "a Checkpoint(path, key)"),
    ):
        if not fits:
            raise InputError(f"`{name}=` must be {wanted}")
    run = _Run(model, (sampler, validation), schedule or Schedule(), Ranks.of(sharded))
    try:
        with torch.random.fork_rng([sampler.device] if sampler.device.type == "cuda" else []):
            for _ in run.stages(checkpoint):
                if progress is not None:
                    progress(run.report())
    except KeyboardInterrupt:
        return replace(run.report(), interrupted=True)
    finally:
        run.keep_best()
    return run.report()


class _Run(Run):
    def __init__(
        self, model: nn.Module, samplers: Sequence[Any], schedule: Schedule, ranks: Ranks
    ) -> None:
        super().__init__(model, schedule.max_steps, schedule.validate_every, ranks)
        (self.sampler, self.validation), self.schedule = samplers, schedule
        self.accuracy = 0.0  # the best so far
        self.seed = ranks.agree(int(torch.randint(2**62, (), device="cpu")))
        self.optimizer = Adam(model, schedule.learning_rate)
        self.graphed: tuple[object, GraphedSteps] | None = None  # with what it was captured for
        self.drawn: tuple[range, Any] = (range(0), None)  # episodes drawn ahead, and their batch

    def advance(self, due: int) -> None:
        take, size = self.many_steps(), self.schedule.batch_size
        # Dropout then depends on the step alone, and a checkpoint needs no generator.
        torch.manual_seed(self.seed + self.steps * self.ranks.count + self.ranks.rank)
        while self.steps < due:
            if take is None:
                self.step()
            else:
                fitting = max(model_batch_size(self.model, self.sampler) // size, 1)
                steps = min(fitting, due - self.steps)
                take(self.sampler.sample(self.steps * size, steps * size), steps)
                self.steps += steps

    def many_steps(self) -> Callable[[EpisodeBatch, int], object] | None:
        """What takes many steps on one draw without calling the model for each, if anything can.

        It is asked after each validation, since `progress` may have changed the model.
        """
        model, sampler = self.model, self.sampler
        if self.ranks.count > 1 or not (isinstance(sampler, EpisodeSampler) and sampler.query):
            return None
        if torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu"):
            return None
        if not all(map(is_stock, (sampler, *model.modules()))) or is_hooked(model):
            return None
        self.optimizer.admit()
        if sampler.device.type == "cuda":
            form = repr(model), [(p.data_ptr(), p.requires_grad) for p in model.parameters()]
            if self.graphed is None or self.graphed[0] != form:
                step = partial(training_step, model, self.optimizer)
                example = sampler.sample(0, self.schedule.batch_size)
                self.graphed = form, GraphedSteps(step, example, self.optimizer.tensors())
            return self.graphed[1]
        offer = getattr(model, "native_steps", None)
        return None if offer is None else offer(self.optimizer)

    def step(self) -> None:
        size = self.schedule.batch_size
        share = self.ranks.share(size)
        batch = self.sample(self.steps * size + share.start, len(share))
        if self.ranks.count == 1:
            training_step(self.model, self.optimizer, batch)
        else:
            self.optimizer.zero_grad()
            if share:
                (_loss(self.model, batch) * (len(share) / size)).backward()
            _add_up_gradients(list(self.model.parameters()), self.ranks)
            _update(self.optimizer)
        self.steps += 1

    def sample(self, first: int, count: int) -> Any:
        """A call of our VariableSampler costs more than a step, so it draws for many at once."""
        if not (isinstance(self.sampler, VariableSampler) and is_stock(self.sampler)):
            return self.sampler.sample(first, count)
        held, batch = self.drawn
        if first not in held or first + count > held.stop:
            held = range(first, first + max(count, _EPISODES_A_DRAW))
            self.drawn = held, (batch := self.sampler.sample(first, len(held)))
        return VariableBatch(*(each[first - held.start :][:count] for each in batch))

    def validate(self) -> bool:
        episodes, sharded = self.schedule.validation_episodes, self.ranks.count > 1

        def measure() -> float:
            return evaluate(self.model, self.validation, episodes=episodes, sharded=sharded).mean

        # A model may choose among its own settings, and then gives the accuracy of its choice.
        tune = getattr(self.model, "tune_on_validation", None)
        accuracy = measure() if tune is None else tune(measure)
        if self.steps == 0 and math.isnan(accuracy):
            raise InputError("no validation episode can be solved: the vectors are too large")
        if gained := accuracy > self.accuracy:
            self.accuracy = accuracy
        return gained

    def finished(self) -> bool:
        stalled = self.steps - self.best_step >= self.schedule.patience * self.every
        return stalled or super().finished()

    def report(self) -> TrainingReport:
        return TrainingReport(
            steps=self.steps, best_step=self.best_step, best_accuracy=self.accuracy
        )

    def state(self) -> tuple[dict[str, Any], Moments]:
        notes = {"seed": self.seed, "report": asdict(self.report())}
        return notes, self.optimizer.state()

    def restore(self, notes: dict[str, Any], moments: Moments) -> None:
        self.optimizer.load(moments)
        self.seed, at = notes["seed"], TrainingReport(**notes["report"])
        self.steps, self.best_step, self.accuracy = at.steps, at.best_step, at.best_accuracy


def training_step(model: nn.Module, optimizer: Optimizer, batch: Any) -> Tensor:
    """One update of `model` on `batch`. It gives the loss [], and does not wait for a GPU."""
    optimizer.zero_grad()
    loss = _loss(model, batch)
    loss.backward()
    _update(optimizer)
    return loss.detach()


def _loss(model: nn.Module, batch: Any) -> Tensor:
    """A model that does not learn from its queries' logits has a `training_loss` of its own."""
    own = getattr(model, "training_loss", None)
    return batch_loss(model(batch), batch) if own is None else own(batch)


def _update(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:  # an episode that cannot be solved teaches nothing
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
    optimizer.step()


def _add_up_gradients(parameters: list[nn.Parameter], ranks: Ranks) -> None:
    own = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
    total = ranks.add_up(torch.cat([grad.flatten() for grad in own]))
    for parameter, grad in zip(parameters, total.split([g.numel() for g in own]), strict=True):
        parameter.grad = grad.view_as(parameter)


def batch_loss(logits: Tensor, batch: EpisodeBatch | VariableBatch) -> Tensor:
    """Mean cross-entropy of logits [count,queries,way], with equal weight for each episode."""
    if not isinstance(batch, VariableBatch):
        return query_loss(logits)
    seen = batch.query_labels >= 0
    chances = logits.masked_fill(batch.classes[:, None] < 0, -math.inf).log_softmax(2)
    right = chances.gather(2, batch.query_labels.clamp(min=0)[..., None])[..., 0]
    return -(torch.where(seen, right, 0.0).sum(1) / seen.sum(1)).mean()


def query_loss(logits: Tensor) -> Tensor:
    """Mean cross-entropy of logits [count,way*query,way] whose queries come class by class."""
    count, queries, way = logits.shape
    truth = torch.arange(count * queries, device=logits.device) // (queries // way) % way
    return F.cross_entropy(logits.flatten(0, 1), truth)
