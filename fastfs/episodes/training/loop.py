"""The training loop of every model: steps, validations, the best weights and the checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Checkpoint
from fastfs.errors import InputError

Moments = dict[Any, dict[str, Tensor]]  # an optimiser's tensors, by parameter and then by name


class Run(ABC):
    """One model's training. A subclass says what a step is, and what validation measures."""

    def __init__(self, model: nn.Module, max_steps: int, every: int, ranks: Ranks) -> None:
        ranks.copy_from(0, model.state_dict().values())  # the ranks start alike, and stay so
        self.model, self.max_steps, self.every, self.ranks = model, max_steps, every, ranks
        self.steps, self.best_step, self.best = 0, 0, copy_weights(model)

    @abstractmethod
    def advance(self, due: int) -> None:
        """Take one or more steps, and count them in `steps`, which must not pass `due`."""

    @abstractmethod
    def validate(self) -> bool:
        """Measure the model, and say whether it is the best so far."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], Moments]:
        """What a checkpoint needs beside the weights: values that JSON can hold, and tensors."""

    @abstractmethod
    def restore(self, notes: dict[str, Any], moments: Moments) -> None:
        """Take up an earlier `state`. The keys of its moments have become strings."""

    def finished(self) -> bool:
        return self.steps >= self.max_steps

    def stages(self, checkpoint: Checkpoint | None) -> Iterator[int]:
        """Train, and yield the step at the start and after each `advance`. Call `keep_best` next.

        A run that finds its checkpoint ends as it would have without the break.
        """
        if checkpoint is None or not self._resume(checkpoint):
            self._review(checkpoint)
        yield self.steps
        while not self.finished():
            due = min((self.steps // self.every + 1) * self.every, self.max_steps)
            self.model.train()
            self.advance(due)
            if self.steps == due:
                self._review(checkpoint)
            yield self.steps

    def keep_best(self) -> None:
        self.model.load_state_dict(self.best)
        self.model.eval()

    def save(self, checkpoint: Checkpoint) -> None:
        notes, moments = self.state()
        groups = {"now": self.model.state_dict(), "best": self.best, **moments}
        checkpoint.save(notes, {f"{g}/{k}": v for g in groups for k, v in groups[g].items()})

    def _review(self, checkpoint: Checkpoint | None) -> None:
        if self.validate():
            self.best, self.best_step = copy_weights(self.model), self.steps
        if checkpoint is not None and self.ranks.first:
            self.save(checkpoint)

    def _resume(self, checkpoint: Checkpoint) -> bool:
        checkpoint.check()
        if saved := checkpoint.load():
            groups: Moments = {}
            for path, value in saved[1].items():
                group, _, name = path.partition("/")
                groups.setdefault(group, {})[name] = value
            self.model.load_state_dict(groups.pop("now"))
            self.best = groups.pop("best")
            self.restore(saved[0], groups)
        step = self.steps if saved else -1
        if self.ranks.agree(step) != step:
            raise InputError(f"to resume, every rank must be able to read {checkpoint.path}")
        return saved is not None


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
