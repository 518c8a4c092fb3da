"""The scikit-learn estimator that gives each text one label."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from fastfs.classify import explanations
from fastfs.classify.base import TextEstimator, as_choice, as_probability, share_correct
from fastfs.classify.examples import Examples, Label, as_label, as_labels, as_texts, is_one_kind
from fastfs.classify.model import NOTHING_TO_LEAVE_OUT, Classifier
from fastfs.classify.records import Prediction
from fastfs.classify.schema import Settings
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.storage import PathLike


class FewShotClassifier(TextEstimator):
    """A scikit-learn classifier of texts, for a few labelled examples per class.

    - `encoder` is a sentence model's hub name or folder, or any object with `encode(texts)`. It may
      also be a folder made by `fastfs train`, for word vectors with a signature model.
    - `precision` is that of `SentenceEncoder`, for a sentence model given by name or folder.
    - `long` is `"mean"` to read a long text whole, or `"truncate"` to read only its start.
    - `vectors` says where that signature model's vectors are, if they have moved.
    - `oov_model` is a folder made by `fastfs oov train`, to infer the words that the vectors lack.
    - `use_names` says whether each class's name is one more example. None lets leave-one-out
      decide.
    - `threshold` makes `predict` decline a text whose likeliest class is less probable than this.
    - `false_alarms` also declines texts that seem to fit no class, and about this share of those
      that do fit one.
    - `self_training` says whether the classes are learned from unlabelled text too, where that
      looks safe. None stands for True, unless there is an `oov_model`.
    - `declined` is the label that a declined text gets. Scorers need one of the classes' type.

    Fitting sets `classes_`, `uses_names_`, and `loo_accuracy_`, the leave-one-out estimate of
    accuracy (None if no class has two examples). It also sets `report_`, which holds the figures
    that `fastfs fit --json` prints.
    """

    _kind = Classifier
    _model: Classifier

    def __init__(
        self,
        encoder: Any = DEFAULT_SENTENCE_MODEL,
        *,
        precision: str = "auto",
        long: str = "mean",
        vectors: PathLike | None = None,
        oov_model: PathLike | None = None,
        use_names: bool | None = None,
        threshold: float = 0.0,
        declined: Label | None = None,
        false_alarms: float = 0.0,
        self_training: bool | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.precision = precision
        self.long = long
        self.vectors = vectors
        self.oov_model = oov_model
        self.use_names = use_names
        self.threshold = threshold
        self.declined = declined
        self.false_alarms = false_alarms
        self.self_training = self_training
        self.device = device

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's likeliest class, or the label `declined`: an array [texts].

        If one of them is None, it is an array of objects.
        """
        check_is_fitted(self)
        settings = self._settings(self._model.examples)
        cutoff = self._model.cutoff(settings.false_alarms)
        probabilities, familiarity = self._model.judge(as_texts(X))
        taught = np.array(self._model.examples.classes, self.classes_.dtype)
        best, codes = (each.numpy() for each in probabilities.max(1))
        labels, unsure = taught[codes], (best < settings.threshold) | (familiarity.numpy() < cutoff)
        return np.where(unsure, np.array(settings.declined), labels) if unsure.any() else labels

    def score_samples(self, X: Iterable[str]) -> np.ndarray:
        """How familiar each text is, as an array [texts].

        A stored example scores about 2, and a text that fits no class scores low.
        """
        check_is_fitted(self)
        return self._model.judge(as_texts(X))[1].numpy()

    def score(self, X: Iterable[str], y: Iterable[Label], sample_weight: Any = None) -> float:
        """Accuracy; a declined text is right only if its label is `declined`."""
        predicted, labels = self.predict(X).tolist(), as_labels(y, self.classes_.tolist())
        if labels and isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise InputError(f"the label {labels[0]!r} is not of the same type as the classes")
        return share_correct(predicted, labels, sample_weight)

    def explain_html(self, X: Iterable[str], *, neighbours: int = 3) -> str:
        """`explain` as a page that needs no other file."""
        return explanations.as_html(self.explain(X, neighbours=neighbours))

    def _collect(
        self, X: Any, y: Any, names: Any, classes: Any, earlier: Any, replace: bool
    ) -> Examples:
        return Examples.collect(X, y, names, classes, earlier, replace)

    def _predictions(self, X: Iterable[str], neighbours: int | None) -> list[Prediction]:
        kept = self._settings(self._model.examples)
        found = self._model.predict(
            as_texts(X),
            threshold=kept.threshold or 0.0,
            declined=kept.declined,
            false_alarms=kept.false_alarms,
            neighbours=neighbours,
        )
        return list(found)

    def _settings(self, examples: Examples) -> Settings:
        declined = None if self.declined is None else as_label(self.declined, "`declined=`")
        if declined is not None and not is_one_kind([declined, *examples.classes]):
            raise InputError(
                f"`declined=` is {declined!r}, but must be of the same type as the classes, "
                f"such as {examples.classes[0]!r}"
            )
        false_alarms = as_probability("false_alarms", self.false_alarms, 0.5)
        if false_alarms and max(examples.sizes.values(), default=0) < 2:
            raise InputError(NOTHING_TO_LEAVE_OUT)
        return replace(
            super()._settings(examples),
            declined=declined,
            false_alarms=false_alarms,
            self_training=as_choice("self_training", self.self_training),
        )
