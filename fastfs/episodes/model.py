"""The base class of the models that `evaluate` and `train` run, and the wrapper for users' own."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from fastfs.episodes.batches import Batch
from fastfs.episodes.nans import refusing_own_nans, with_nan
from fastfs.episodes.samplers.base import Sampler
from fastfs.episodes.shuffling import shuffled_logits, shuffled_with_labels
from fastfs.episodes.stock import DOCUMENTS_A_BATCH, UsersCode, is_ours

Model = Callable[[Any], Tensor]  # from a sampler's batch to its queries' logits
# Deals a batch into that many training steps, and gives their losses. If they meet a NaN, it
# leaves the model as it was and gives None.
FusedSteps = Callable[[Any, int], Tensor | None]


class EpisodeModel(nn.Module):
    """A module from a batch of episodes to its queries' logits [count, queries, way].

    A subclass defines `forward`. Each of the hooks below has a default.
    """

    shuffles_queries = False  # whether it does so itself, for any code of a user's that it runs

    @property
    def documents_per_batch(self) -> int:
        """Internal: how many documents it likes to take at a time."""
        return DOCUMENTS_A_BATCH

    def episodes_per_batch(self, sampler: Sampler) -> int:
        """Internal: how many of the sampler's episodes hold about that many documents."""
        return max(1, self.documents_per_batch // (sampler.supports + sampler.queries))

    def training_loss(self, batch: Batch) -> Tensor:
        """Internal: the loss [] that training lowers."""
        return batch.cross_entropy(self(batch))

    def audited(self, batch: Batch) -> Tensor:
        """Internal: the logits, in which any NaN is that of an episode that cannot be solved."""
        return self(batch)

    def tested(self, batch: Batch, first: int) -> Tensor:
        """Internal: the logits that `evaluate` scores, of the episodes from number `first`."""
        return self(batch)

    def for_evaluation(self, sampler: Sampler) -> "EpisodeModel":
        """Internal: the fastest form of this model in eval mode, for episodes of `sampler`."""
        return self

    def native_steps(self, optimizer: Any) -> FusedSteps | None:
        """Internal: a kernel that takes many steps of our Adam at once, if one covers the model."""
        return None

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        """Internal: choose any settings by the accuracy that `measure` gives, and give theirs."""
        return measure()


class UsersModel(UsersCode, EpisodeModel):
    """Any module or function as an EpisodeModel, with those of the hooks that it has."""

    def __init__(self, name: str, own: Model) -> None:
        super().__init__(name, own)
        loss = getattr(own, "training_loss", None)
        inherited = inspect.ismethod(loss) and loss.__func__ is EpisodeModel.training_loss
        self.own_loss = None if inherited else loss


class _Shuffled(UsersModel):
    """A model that runs a user's code, and so must get its queries in a shuffled order."""

    shuffles_queries = True

    def __init__(self, own: Model, seed: int) -> None:
        super().__init__("the model", own)
        self.seed, self.hooks = seed, own if isinstance(own, EpisodeModel) else EpisodeModel()

    def forward(self, batch: Batch) -> Tensor:
        return shuffled_logits(self.__name__, self.own, batch, self.seed)

    def training_loss(self, batch: Batch) -> Tensor:
        if self.own_loss is None:
            return super().training_loss(batch)
        return self.own_loss(shuffled_with_labels(batch))

    def audited(self, batch: Batch) -> Tensor:
        return self(batch) if is_ours(self.own) else refusing_own_nans(lambda: self(batch))

    def tested(self, batch: Batch, first: int) -> Tensor:
        logits = self(batch)
        for place in with_nan(logits, batch)[:1]:  # alone, so that no other's NaN excuses it
            self.audited(type(batch)(*(each[place : place + 1] for each in batch)))
        return logits

    def for_evaluation(self, sampler: Sampler) -> EpisodeModel:
        ready = self.hooks.for_evaluation(sampler)
        if ready.shuffles_queries:
            return ready
        return _Shuffled(self.own if ready is self.hooks else ready, sampler.seed)

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        return self.hooks.tune_on_validation(measure)


def episode_model(model: Model) -> EpisodeModel:
    """Wrap `model` where it enters, unless it is all our own code."""
    return model if isinstance(model, EpisodeModel) and is_ours(model) else _Shuffled(model, 0)


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Eval mode, if `model` is a Module; afterwards each submodule has the mode that it had."""
    modes = []
    if isinstance(model, nn.Module):
        modes = [(module, module.training) for module in model.modules()]
        model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
