"""Meta-training with validation and early stopping."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from fastfs.arguments import checks_types
from fastfs.episodes.evaluation.running import evaluate
from fastfs.episodes.model import episode_model
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.samplers.base import Sampler
from fastfs.episodes.stock import is_ours
from fastfs.episodes.training.graphs import GraphedSteps
from fastfs.episodes.training.loop import Moments, Run
from fastfs.episodes.training.optimizers import optimizer_of
from fastfs.episodes.training.schedule import Schedule
from fastfs.episodes.training.step import checked_step, unchecked_step
from fastfs.errors import InputError, NotFiniteError


@dataclass(kw_only=True)
class TrainingReport:
    """How far a training run has come."""

    steps: int = 0
    best_step: int = 0
    best_accuracy: float = 0.0  # on the validation episodes
    interrupted: bool = False
    unsolved: int = 0  # training episodes that could not be solved, and were left out
    # Each validation's `step` and `validation_accuracy`, and the mean `loss` since the one before.
    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = field(default=0.0, compare=False)  # spent on steps and validations


@checks_types
def train(
    model: nn.Module,
    sampler: Sampler,
    validation: Sampler,
    *,
    schedule: Schedule | None = None,
    progress: Callable[[TrainingReport], None] | None = None,
    sharded: bool = False,
    checkpoint: Checkpoint | None = None,
) -> TrainingReport:
    """Trains `model` as `schedule` says, on the cross-entropy of its queries.

    `model` is a module from a batch of episodes to logits [count, way * query, way], as `evaluate`
    takes. `validation` is a second sampler, and every validation uses the same episodes of it.
    Either sampler may be a `VariableSampler`, whose padded classes and queries of unseen classes
    are left out of the loss. A model of your own gets its queries shuffled, as in `evaluate`. If it
    has a method `training_loss(batch)`, that gives the loss, and its batch has `query_labels`.

    An episode that cannot be solved is left out, counted and warned of. Any other NaN, in the loss
    or in a gradient, raises an `InputError`.

    The model is left in eval mode with the weights that validated best, also after Ctrl-C. The
    result, which `progress` also gets, has `steps`, `best_step`, `best_accuracy`, `interrupted`,
    the count `unsolved` and the `seconds` spent. If `best_step` is 0, those weights are the
    untrained ones. Its `curve` has a dict for each validation, with the `step`, the
    `validation_accuracy`, and the mean `loss` of the steps since the one before.

    With `sharded`, the ranks of `torch.distributed` share each step's episodes and each validation.
    A `Checkpoint` is saved at each validation. A run that finds it carries on from there, and ends
    as it would have without the break.
    """
    schedule = schedule or Schedule()
    if schedule.sizes("train") or schedule.sizes("val"):
        raise InputError(
            "the samplers set the episodes' sizes here, so leave them out of `schedule`"
        )
    run = _Run(model, (sampler, validation), schedule, Ranks.of(sharded))
    try:
        with torch.random.fork_rng([sampler.device] if sampler.device.type == "cuda" else []):
            for _ in run.stages(checkpoint):
                if progress is not None:
                    progress(run.report())
    except KeyboardInterrupt:
        return replace(run.report(), interrupted=True)
    finally:
        run.keep_best()
    if run.unsolved:
        episodes = run.steps * run.schedule.batch_size
        cause = "the features hold NaN or infinity, or are too large"
        if run.unsolved == episodes:
            raise NotFiniteError(f"no training episode can be solved: {cause}")
        warnings.warn(
            f"{run.unsolved:,} of {episodes:,} training episodes could not be solved, and were "
            f"left out: {cause}",
            RuntimeWarning,
            stacklevel=2,
        )
    return run.report()


class _Run(Run):
    """One call of `train`. Its `samplers` are those of training and of validation."""

    def __init__(
        self, model: nn.Module, samplers: tuple[Sampler, Sampler], schedule: Schedule, ranks: Ranks
    ) -> None:
        super().__init__(model, schedule.max_steps, schedule.validate_every, ranks)
        (self.sampler, self.validation), self.schedule = samplers, schedule
        self.accuracy = 0.0  # the best so far
        self.unsolved = 0
        self.curve: list[dict[str, Any]] = []
        # Since the last validation: this rank's episodes' summed loss, and their number.
        self.losses = torch.zeros(2, dtype=torch.float64, device=self.sampler.device)
        self.began = time.perf_counter()
        self.seed = ranks.agree(int(torch.randint(2**62, (), device="cpu")))
        self.optimizer = optimizer_of(model, schedule)
        self.graphed: tuple[object, GraphedSteps] | None = None  # with what it was captured for
        self.wrapped = episode_model(model)

    def advance(self, due: int) -> None:
        self.wrapped = episode_model(self.model)  # `progress` may have changed the model
        take, size = self.many_steps(), self.schedule.batch_size
        at_once = self.wrapped.episodes_per_batch(self.sampler)
        # Dropout then depends on the step alone, and a checkpoint needs no generator.
        torch.manual_seed(self.seed + self.steps * self.ranks.count + self.ranks.rank)
        while take is not None and self.steps < due:
            steps = min(max(at_once // size, 1), due - self.steps)
            generator = torch.get_rng_state()
            if not take(self.sampler.sample(self.steps * size, steps * size), steps):
                torch.set_rng_state(generator)
                break  # they met a NaN, which only a single step knows how to treat
            self.steps += steps
        while self.steps < due:
            self.step()

    def many_steps(self) -> Callable[[Any, int], bool] | None:
        """A function that takes many steps without calling the model for each, if there is one.

        It says whether it took them: if they meet a NaN, it leaves the model as it was.
        """
        model, sampler = self.wrapped, self.sampler
        if self.ranks.count > 1 or not (sampler.fusable and sampler.queries and is_ours(model)):
            return None
        autocast = torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")
        if autocast or not self.schedule.is_plain_adam:
            return None
        self.optimizer.admit()
        if sampler.device.type == "cuda":
            form = repr(model), [(p.data_ptr(), p.requires_grad) for p in model.parameters()]
            if self.graphed is None or self.graphed[0] != form:

                def step(batch: Any) -> None:
                    self.count_loss(unchecked_step(model, self.optimizer, batch), len(batch.query))

                example: Any = sampler.sample(0, self.schedule.batch_size)
                changed = [*self.optimizer.tensors(), self.losses]
                self.graphed = form, GraphedSteps(step, example, changed)
            return self.graphed[1]
        native = model.native_steps(self.optimizer)
        if native is None:
            return None

        def take(batch: Any, steps: int) -> bool:
            if (losses := native(batch, steps)) is not None:
                self.count_loss(losses.double().mean(), len(batch.query))
            return losses is not None

        return take

    def step(self) -> None:
        size = self.schedule.batch_size
        share = self.ranks.share(size)
        batch = self.sampler.sample(self.steps * size + share.start, len(share))
        self.optimizer.rate_factor = self.schedule.rate_factor(self.steps)
        loss, unsolved = checked_step(self.wrapped, self.optimizer, batch, size, self.ranks)
        if not unsolved:
            self.count_loss(loss, len(share))
        self.unsolved += unsolved
        self.steps += 1

    def count_loss(self, mean: Tensor, episodes: int) -> None:
        self.losses[0].add_(mean.double().sum(), alpha=episodes)
        self.losses[1].add_(episodes)

    def validate(self) -> bool:
        episodes, sharded = self.schedule.validation_episodes, self.ranks.count > 1
        sampler = self.validation.for_first(episodes)

        def measure() -> float:
            return evaluate(self.model, sampler, episodes=episodes, sharded=sharded).mean

        accuracy = self.wrapped.tune_on_validation(measure)
        if self.steps == 0 and math.isnan(accuracy):
            raise InputError("no validation episode can be solved: the vectors are too large")
        total, count = self.ranks.add_up(self.losses)
        figures = {"loss": float(f"{total / count:.6g}"), "validation_accuracy": accuracy}
        finite = {name: each if math.isfinite(each) else None for name, each in figures.items()}
        self.curve.append({"step": self.steps, **finite})
        self.losses.zero_()
        if gained := accuracy > self.accuracy:
            self.accuracy = accuracy
        return gained

    def finished(self) -> bool:
        stalled = self.steps - self.best_step >= self.schedule.patience * self.every
        return stalled or super().finished()

    def report(self) -> TrainingReport:
        return TrainingReport(
            steps=self.steps,
            best_step=self.best_step,
            best_accuracy=self.accuracy,
            unsolved=self.unsolved,
            curve=[*self.curve],
            seconds=round(time.perf_counter() - self.began, 2),
        )

    def state(self) -> tuple[dict[str, Any], Moments]:
        notes = {"seed": self.seed, "report": asdict(self.report())}
        return notes, self.optimizer.state()

    def restore(self, notes: dict[str, Any], moments: Moments) -> None:
        self.optimizer.load(moments)
        self.seed, at = notes["seed"], TrainingReport(**notes["report"])
        self.steps, self.best_step, self.accuracy = at.steps, at.best_step, at.best_accuracy
        self.unsolved, self.curve, self.began = at.unsolved, at.curve, self.began - at.seconds
