"""Few-shot text classification: the classifiers, and the models that are trained on episodes.

See docs/classifier.md for the former and docs/signatures.md for the latter. Bad options, data and
saved folders raise `InputError`. Names load on first use, so that predicting starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastfs.classify.estimators import *  # noqa: F403
    from fastfs.methods import *  # noqa: F403

_METHODS = ["EmbeddedCorpus", "Signatures", "SignaturesPlus", "SourcePool", "Task", "TrainedModel"]
_OWN = ["FewShotClassifier", "MultiLabelClassifier", "edit_classifier", "load_classifier"]
__all__ = [*_OWN, *_METHODS]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fastfs.classify' has no attribute {name!r}")
    home = "fastfs.methods" if name in _METHODS else "fastfs.classify.estimators"
    return getattr(import_module(home), name)
