"""Drawing, evaluating and training on episodes."""

from fastfs.episodes.batches import EpisodeBatchSampler
from fastfs.episodes.evaluation import Evaluation, evaluate
from fastfs.episodes.listed import ListSampler
from fastfs.episodes.sampler import EpisodeBatch, EpisodeSampler
from fastfs.episodes.training import Schedule, train
from fastfs.episodes.variable import VariableBatch, VariableSampler

__all__ = [
    "EpisodeBatch",
    "EpisodeBatchSampler",
    "EpisodeSampler",
    "Evaluation",
    "ListSampler",
    "Schedule",
    "VariableBatch",
    "VariableSampler",
    "evaluate",
    "train",
]
