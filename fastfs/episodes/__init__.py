"""Drawing, evaluating and training on episodes."""

from fastfs.episodes.evaluation import Evaluation, evaluate
from fastfs.episodes.sampler import EpisodeBatch, EpisodeSampler
from fastfs.episodes.training import Schedule, train

__all__ = ["EpisodeBatch", "EpisodeSampler", "Evaluation", "Schedule", "evaluate", "train"]
