"""Few-shot text classification."""

from typing import TYPE_CHECKING, Any

from fastfs.classify.corpus import EmbeddedCorpus
from fastfs.classify.plus import SignaturesPlus
from fastfs.classify.signatures import Signatures
from fastfs.classify.source import SourcePool
from fastfs.classify.task import Task
from fastfs.classify.trained import TrainedModel

if TYPE_CHECKING:
    from fastfs.classify.fewshot.estimator import FewShotClassifier

__all__ = [
    "EmbeddedCorpus",
    "FewShotClassifier",
    "Signatures",
    "SignaturesPlus",
    "SourcePool",
    "Task",
    "TrainedModel",
]


def __getattr__(name: str) -> Any:
    """The estimator loads scikit-learn, so it is imported on first use."""
    if name == "FewShotClassifier":
        from fastfs.classify.fewshot.estimator import FewShotClassifier

        return FewShotClassifier
    raise AttributeError(f"module 'fastfs.classify' has no attribute {name!r}")
