"""Few-shot learning on text, on fused C++, CUDA and Triton kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from fastfs import ops
from fastfs._version import __version__
from fastfs.episodes import (
    EpisodeBatchSampler,
    EpisodeSampler,
    ListSampler,
    VariableSampler,
    evaluate,
)
from fastfs.errors import InputError
from fastfs.ops.backends import backend

if TYPE_CHECKING:
    from fastfs.classify import FewShotClassifier, MultiLabelClassifier
    from fastfs.encoders.sentence import SentenceEncoder
    from fastfs.encoders.trainable import TrainableEncoder

__all__ = [
    "EpisodeBatchSampler",
    "EpisodeSampler",
    "FewShotClassifier",
    "InputError",
    "ListSampler",
    "MultiLabelClassifier",
    "SentenceEncoder",
    "TrainableEncoder",
    "VariableSampler",
    "__version__",
    "backend",
    "evaluate",
    "ops",
]

_SUBPACKAGES = ("classify", "compare", "encoders", "labelling", "methods", "nn", "oov", "text")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import fastfs` loads only torch and numpy."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"fastfs.{name}")
    if name in ("FewShotClassifier", "MultiLabelClassifier"):
        return getattr(importlib.import_module("fastfs.classify"), name)
    if name == "SentenceEncoder":
        return importlib.import_module("fastfs.encoders.sentence").SentenceEncoder
    if name == "TrainableEncoder":
        return importlib.import_module("fastfs.encoders.trainable").TrainableEncoder
    raise AttributeError(f"module 'fastfs' has no attribute {name!r}")
