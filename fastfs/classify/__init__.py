"""Few-shot text classification: the classifiers, and the models that are trained on episodes.

See docs/classifier.md for the former and docs/signatures.md for the latter. Bad options, data and
saved folders raise `InputError`. Names load on first use, so that predicting starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastfs.classify.estimator import FewShotClassifier as FewShotClassifier
    from fastfs.classify.loading import load_classifier as load_classifier
    from fastfs.classify.multilabel import MultiLabelClassifier as MultiLabelClassifier
    from fastfs.methods import *  # noqa: F403

_METHODS = ["EmbeddedCorpus", "Signatures", "SignaturesPlus", "SourcePool", "Task", "TrainedModel"]
_OWN = {
    "FewShotClassifier": "estimator",
    "MultiLabelClassifier": "multilabel",
    "load_classifier": "loading",
}
__all__ = [*_OWN, *_METHODS]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fastfs.classify' has no attribute {name!r}")
    home = "fastfs.methods" if name in _METHODS else f"fastfs.classify.{_OWN[name]}"
    return getattr(import_module(home), name)
