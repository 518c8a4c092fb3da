"""Few-shot text classification: the classifiers, and the models that are trained on episodes.

See docs/classifying.md for the former and docs/comparing.md for the latter. Bad options, data and
saved folders raise `InputError`. Names load on first use, so that predicting starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastfs.classify.estimators import *  # noqa: F403
    from fastfs.experiments.task import Task as Task
    from fastfs.experiments.trained import TrainedModel as TrainedModel
    from fastfs.methods import *  # noqa: F403

_METHODS = ["EmbeddedCorpus", "Signatures", "SignaturesPlus", "SourcePool"]
_OWN = ["FewShotClassifier", "MultiLabelClassifier", "edit_classifier", "load_classifier"]
_HOMES = dict.fromkeys(_OWN, "classify.estimators") | dict.fromkeys(_METHODS, "methods")
_HOMES |= {"Task": "experiments.task", "TrainedModel": "experiments.trained"}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fastfs.classify' has no attribute {name!r}")
    return getattr(import_module(f"fastfs.{_HOMES[name]}"), name)
