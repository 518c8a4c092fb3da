"""The scikit-learn estimator that gives each text any number of labels."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from fastfs.classify.base import TextEstimator, share_correct
from fastfs.classify.examples import Label, as_labels, as_texts, is_one_kind
from fastfs.classify.label_sets import LabelSets, as_label_sets, read_targets
from fastfs.classify.multilabel_model import MultiLabelModel
from fastfs.classify.records import Changes, MultiLabelPrediction
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.storage import PathLike


class MultiLabelClassifier(TextEstimator):
    """A text classifier for a few examples that have any number of labels each.

    `y` is a list of labels for each text, or a matrix [texts, classes] of 0 and 1, and `predict`
    answers in the same form. A label is given if its probability reaches `threshold`, and None lets
    leave-one-out choose that. The other parameters are those of `FewShotClassifier`.

    Fitting sets `classes_`, `uses_names_`, `threshold_` (leave-one-out's choice), and that method's
    estimates `loo_f1_` (micro-F1) and `loo_accuracy_` (of whole sets of labels).
    """

    _kind = MultiLabelModel
    _model: MultiLabelModel

    def __init__(
        self,
        encoder: Any = DEFAULT_SENTENCE_MODEL,
        *,
        precision: str = "auto",
        long: str = "mean",
        vectors: PathLike | None = None,
        oov_model: PathLike | None = None,
        use_names: bool | None = None,
        threshold: float | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.precision = precision
        self.long = long
        self.vectors = vectors
        self.oov_model = oov_model
        self.use_names = use_names
        self.threshold = threshold
        self.device = device

    def predict(self, X: Iterable[str]) -> list[list[Label]] | np.ndarray:
        """A list of labels for each text, or a matrix [texts, classes] of 0 and 1.

        Both are in the order of `classes_`.
        """
        found = self._label_lists(X)
        if self._model.examples.columns is None:
            return found
        classes = self.classes_.tolist()
        rows = [[label in labels for label in classes] for labels in found]
        return np.array(rows, int).reshape(len(found), len(classes))

    def score(self, X: Iterable[str], y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of texts that get exactly their labels, as scikit-learn's `accuracy_score`."""
        predicted, classes = self._label_lists(X), self.classes_.tolist()
        rows, _ = read_targets(y, classes, self._model.examples.columns is None)
        labels = [list(each) for each in as_label_sets(rows, classes)]
        if not is_one_kind([*classes, *(label for each in labels for label in each)]):
            raise InputError("the labels are not of the same type as the classes")
        return share_correct(predicted, labels, sample_weight)

    def _label_lists(self, X: Iterable[str]) -> list[list[Label]]:
        check_is_fitted(self)
        return [sorted(each.labels) for each in self._predictions(X, None)]

    def _collect(
        self, X: Any, y: Any, names: Any, classes: Any, earlier: Any, replace: bool
    ) -> LabelSets:
        known = earlier and (earlier.columns or self.classes_.tolist())
        declared = [] if classes is None else as_labels(classes, known or (), "classes")
        expects_lists = bool(earlier) and earlier.columns is None
        rows, columns = read_targets(y, list(known or declared) or None, expects_lists)
        found = LabelSets.collect(X, rows, names, declared + (columns or []), earlier, replace)
        columns = list(dict.fromkeys([*(known or ()), *(columns or ())]))  # none ever moves
        if expects_lists or not columns:
            return found
        others = sorted({*found.classes, *found.declared} - set(columns))
        return dataclasses.replace(found, columns=(*columns, *others))

    def _predictions(self, X: Iterable[str], neighbours: int | None) -> list[MultiLabelPrediction]:
        threshold = self._settings(self._model.examples).threshold
        return list(self._model.predict(as_texts(X), threshold=threshold, neighbours=neighbours))

    def _keep(self, model: Any, changes: Changes) -> "MultiLabelClassifier":
        super()._keep(model, changes)
        if model.examples.columns is not None:  # so that predictions line up with the given matrix
            self.classes_ = np.array(model.examples.columns)
        self.threshold_, self.loo_f1_ = model.head.threshold, model.head.loo_f1
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        # The scorers take any classifier with two `classes_` for a binary one, and would keep one
        # column of its probabilities. They pass another estimator's answers on as they are.
        if hasattr(self, "classes_") and len(self.classes_) <= 2:
            tags.estimator_type = None
        return tags
