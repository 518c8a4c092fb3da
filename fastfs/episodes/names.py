"""Class names as further support: each class of an episode gets one more row, which is its name."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastfs.episodes.batches import PADDING, Batch
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.samplers.base import Sampler


class WithNames(EpisodeModel):
    """A `model` whose data set has further rows from `first_name` on, one for each class."""

    def __init__(self, model: EpisodeModel, first_name: int) -> None:
        super().__init__()
        self.model, self.first_name = model, first_name
        self.shuffles_queries = model.shuffles_queries

    @property
    def documents_per_batch(self) -> int:
        return self.model.documents_per_batch

    def named(self, batch: Batch) -> Batch:
        """The same episodes, with each class's name after its support rows."""
        names = torch.where(batch.classes == PADDING, PADDING, batch.classes + self.first_name)
        return batch.with_more_support(names)

    def forward(self, batch: Batch) -> Tensor:
        return self.model(self.named(batch))

    def training_loss(self, batch: Batch) -> Tensor:
        return self.model.training_loss(self.named(batch))

    def for_evaluation(self, sampler: Sampler) -> EpisodeModel:
        return WithNames(self.model.for_evaluation(sampler.with_name_rows()), self.first_name)

    def tune_on_validation(self, measure: Callable[[], float]) -> float:
        return self.model.tune_on_validation(measure)
