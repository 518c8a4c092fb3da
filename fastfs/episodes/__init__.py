"""Drawing episodes, and evaluating and training on them.

An episode is a small task with `way` classes. Each class gives `shot` labelled support rows, and
some query rows to classify. Bad sizes, labels and options raise `InputError`.
"""

from fastfs.episodes.evaluation.running import Evaluation, evaluate
from fastfs.episodes.samplers.batches import EpisodeBatchSampler
from fastfs.episodes.samplers.fixed import EpisodeBatch, EpisodeSampler
from fastfs.episodes.samplers.listed import ListSampler
from fastfs.episodes.samplers.variable import VariableBatch, VariableSampler
from fastfs.episodes.training.episodic import Schedule, train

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
