"""Few-shot text classification."""

from fastfs.classify.corpus import EmbeddedCorpus
from fastfs.classify.signatures import Signatures
from fastfs.classify.source import SourcePool
from fastfs.classify.task import Task
from fastfs.classify.trained import TrainedModel

__all__ = ["EmbeddedCorpus", "Signatures", "SourcePool", "Task", "TrainedModel"]
