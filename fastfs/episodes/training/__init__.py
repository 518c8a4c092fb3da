"""Training a model on episodes."""

from fastfs.episodes.training.step import training_step

__all__ = ["training_step"]
