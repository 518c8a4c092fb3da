"""Meta-training with validation and early stopping."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.episodes.evaluation import evaluate
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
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
        for name in (
            "max_steps",
            "batch_size",
            "validate_every",
            "validation_episodes",
            "patience",
        ):
            count = at_least(name, getattr(self, name), 0 if name == "max_steps" else 1)
            object.__setattr__(self, name, count)  # a plain int, which JSON can hold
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
    sharded: bool = False,
    checkpoint: Checkpoint | None = None,
) -> TrainingReport:
    """Train a model that maps an EpisodeBatch to logits, on the cross-entropy of its queries.

    The model is left in eval mode with the weights that validated best, also after Ctrl-C,
    which sets the report's `interrupted`. Every validation uses the same episodes.

    With `sharded`, the ranks of the torch.distributed job share each step's episodes and each
    validation. A `checkpoint` is saved at each validation; a run that finds it carries on from
    there, and ends as it would have without the break.
    """
    schedule, ranks = schedule or Schedule(), Ranks.of(sharded)
    run = _Run(model, schedule, ranks)
    resumed = checkpoint is not None and run.restore(checkpoint)
    report = run.report
    try:
        model.train()
        with torch.random.fork_rng([sampler.device] if sampler.device.type == "cuda" else []):
            while True:
                step = report.steps
                if step % schedule.validate_every == 0 or step == schedule.max_steps:
                    if not resumed:
                        run.validate(validation)
                        if checkpoint is not None and ranks.first:
                            run.save(checkpoint)
                    if progress is not None:
                        progress(report)
                    stalled = step - report.best_step >= schedule.patience * schedule.validate_every
                    if stalled or step == schedule.max_steps:
                        break
                    # Dropout then depends on the step alone, and a checkpoint needs no generator.
                    torch.manual_seed(run.seed + step * ranks.count + ranks.rank)
                    resumed = False
                run.step(sampler)
    except KeyboardInterrupt:
        report.interrupted = True
    model.load_state_dict(run.best)
    model.eval()
    return report


class _Run:
    """All that changes in training. The ranks start as copies of the first, and stay alike."""

    def __init__(self, model: nn.Module, schedule: Schedule, ranks: Ranks) -> None:
        self.model, self.schedule, self.ranks = model, schedule, ranks
        ranks.copy_from(0, model.state_dict().values())
        self.report, self.best = TrainingReport(), _weights(model)
        self.seed = ranks.agree(int(torch.randint(2**62, (), device="cpu")))
        self.optimizer = torch.optim.Adam(model.parameters(), schedule.learning_rate, fused=True)

    def step(self, sampler: EpisodeSampler) -> None:
        size = self.schedule.batch_size
        share = self.ranks.share(size)
        batch = sampler.sample(self.report.steps * size + share.start, len(share))
        if self.ranks.count == 1:
            training_step(self.model, self.optimizer, batch)
        else:
            self.optimizer.zero_grad()
            if share:
                (_loss(self.model, batch) * (len(share) / size)).backward()
            _add_up_gradients(list(self.model.parameters()), self.ranks)
            _update(self.optimizer)
        self.report.steps += 1

    def validate(self, sampler: EpisodeSampler) -> None:
        episodes, sharded = self.schedule.validation_episodes, self.ranks.count > 1
        accuracy = evaluate(self.model, sampler, episodes=episodes, sharded=sharded).mean
        if self.report.steps == 0 and math.isnan(accuracy):
            raise InputError("no validation episode can be solved: the vectors are too large")
        if accuracy > self.report.best_accuracy:
            self.best = _weights(self.model)
            self.report.best_step, self.report.best_accuracy = self.report.steps, accuracy

    def save(self, checkpoint: Checkpoint) -> None:
        groups = {"now": self.model.state_dict(), "best": self.best}
        groups |= self.optimizer.state_dict()["state"]  # by each parameter's place
        tensors = {
            f"{group}/{name}": value
            for group, values in groups.items()
            for name, value in values.items()
        }
        checkpoint.save({"seed": self.seed, "report": asdict(self.report)}, tensors)

    def restore(self, checkpoint: Checkpoint) -> bool:
        saved = checkpoint.load()
        step = -1 if saved is None else saved[0]["report"]["steps"]
        if self.ranks.agree(step) != step:
            raise InputError(f"to resume, every rank must be able to read {checkpoint.path}")
        if saved is None:
            return False
        groups: dict[str, dict[str, Tensor]] = {}
        for path, value in saved[1].items():
            group, _, name = path.partition("/")
            groups.setdefault(group, {})[name] = value
        self.model.load_state_dict(groups.pop("now"))
        self.best = groups.pop("best")
        moments = {int(place): values for place, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.seed, self.report = saved[0]["seed"], TrainingReport(**saved[0]["report"])
        return True


def training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: EpisodeBatch
) -> Tensor:
    """One update; gives the loss. It reads nothing back from a GPU."""
    optimizer.zero_grad()
    loss = _loss(model, batch)
    loss.backward()
    _update(optimizer)
    return loss.detach()


def _loss(model: nn.Module, batch: EpisodeBatch) -> Tensor:
    """A model that does not learn from its queries' logits has a `training_loss` of its own."""
    own = getattr(model, "training_loss", None)
    return query_loss(model(batch)) if own is None else own(batch)


def _update(optimizer: torch.optim.Optimizer) -> None:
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


def query_loss(logits: Tensor) -> Tensor:
    """Mean cross-entropy of logits [count,way*query,way] whose queries come class by class."""
    count, queries, way = logits.shape
    truth = torch.arange(count * queries, device=logits.device) // (queries // way) % way
    return F.cross_entropy(logits.flatten(0, 1), truth)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
