"""Drawing episodes, and evaluating and training on them.

An episode is a small task with `way` classes. Each class gives `shot` labelled support rows, and
some query rows to classify. Bad sizes, labels and options raise `InputError`.
"""

from fastfs.episodes.batches import EpisodeBatch, VariableBatch
from fastfs.episodes.evaluation.result import Evaluation
from fastfs.episodes.evaluation.running import evaluate
from fastfs.episodes.samplers.base import Sampler
from fastfs.episodes.samplers.fixed import EpisodeSampler
from fastfs.episodes.samplers.listed import ListSampler
from fastfs.episodes.samplers.loader import EpisodeBatchSampler
from fastfs.episodes.samplers.variable import VariableSampler
from fastfs.episodes.training.episodic import train
from fastfs.episodes.training.schedule import Schedule

__all__ = [
    "EpisodeBatch",
    "EpisodeBatchSampler",
    "EpisodeSampler",
    "Evaluation",
    "ListSampler",
    "Sampler",
    "Schedule",
    "VariableBatch",
    "VariableSampler",
    "evaluate",
    "train",
]
