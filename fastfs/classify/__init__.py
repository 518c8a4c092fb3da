"""Few-shot text classification."""

from typing import TYPE_CHECKING, Any

from fastfs.methods import (
    EmbeddedCorpus,
    Signatures,
    SignaturesPlus,
    SourcePool,
    Task,
    TrainedModel,
)

if TYPE_CHECKING:
    from fastfs.classify.estimator import FewShotClassifier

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
        from fastfs.classify.estimator import FewShotClassifier

        return FewShotClassifier
    raise AttributeError(f"module 'fastfs.classify' has no attribute {name!r}")
