"""Drawing episodes, and evaluating and training on them.

An episode is a small task with `way` classes. Each class gives `shot` labelled support rows, and
some query rows to classify. Bad sizes, labels and options raise `InputError`.
"""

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
