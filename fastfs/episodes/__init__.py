"""Drawing, evaluating and training on episodes."""

from fastfs.episodes.sampler import EpisodeBatch, EpisodeSampler

__all__ = ["EpisodeBatch", "EpisodeSampler"]
