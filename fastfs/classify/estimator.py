"""The scikit-learn estimator."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfs.classify import explanations, saving
from fastfs.classify.encoding import open_encoder
from fastfs.classify.examples import Examples, Label, as_labels, as_texts, check_lengths
from fastfs.classify.model import Classifier, Prediction, check_threshold
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.storage import PathLike


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier for a few labelled examples a class.

    encoder: a sentence model's hub name or folder; a folder made by `fastfs train`, for word
        vectors with a signature model; or any object with `encode(texts)`.
    vectors: where that signature model's vectors are, if they have moved.
    oov_model: a folder made by `fastfs oov train`, to infer the words that the vectors lack.
    use_names: whether each class's name is one more example. None lets leave-one-out decide.
    threshold: `predict` gives None for a text whose likeliest class is less probable than this.

    Fitting sets `classes_`, `uses_names_`, and `loo_accuracy_`, the leave-one-out estimate of
    accuracy (None if no class has two examples).
    """

    def __init__(
        self,
        encoder: Any = DEFAULT_SENTENCE_MODEL,
        *,
        vectors: PathLike | None = None,
        oov_model: PathLike | None = None,
        use_names: bool | None = None,
        threshold: float = 0.0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.vectors = vectors
        self.oov_model = oov_model
        self.use_names = use_names
        self.threshold = threshold
        self.device = device

    def fit(
        self,
        X: Iterable[str],
        y: Iterable[Label],
        *,
        names: Mapping[Label, str] | None = None,
        unlabelled: Iterable[str] | None = None,
    ) -> "FewShotClassifier":
        """Learn from the texts `X` and their labels `y`.

        `names` describes classes whose labels do not. `unlabelled` is more text for `oov_model`.
        """
        return self._fit(Examples.collect(as_texts(X), as_labels(y), names or {}), unlabelled, None)

    def partial_fit(
        self,
        X: Iterable[str],
        y: Iterable[Label],
        classes: Any = None,
        *,
        names: Mapping[Label, str] | None = None,
        unlabelled: Iterable[str] | None = None,
    ) -> "FewShotClassifier":
        """Add examples, of old or new classes, as if all were fitted at once.

        `classes` is scikit-learn's, and is not needed.
        """
        if not hasattr(self, "classes_"):
            return self.fit(X, y, names=names, unlabelled=unlabelled)
        examples = self._model.examples.adding(as_texts(X), as_labels(y), names or {})
        return self._fit(examples, unlabelled, self._model)

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        return self._model.probabilities(as_texts(X)).numpy()

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's likeliest class. With a threshold, an array of objects that may hold None."""
        check_threshold(self.threshold)
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(1)]
        if self.threshold:
            labels = labels.astype(object)
            labels[probabilities.max(1) < self.threshold] = None
        return labels

    def score(self, X: Iterable[str], y: Iterable[Label], sample_weight: Any = None) -> float:
        """Accuracy; an abstention counts as a mistake."""
        predicted, labels = self.predict(X).tolist(), as_labels(y)
        check_lengths(predicted, labels)
        if not labels:
            raise InputError("there are no texts to score")
        if isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise InputError(f"the label {labels[0]!r} is not of the same type as the classes")
        correct = [ours == theirs for ours, theirs in zip(predicted, labels, strict=True)]
        return float(np.average(correct, weights=sample_weight))

    def explain(self, X: Iterable[str], *, neighbours: int = 3) -> list[Prediction]:
        """Each prediction with its nearest examples and, for word vectors, its words' weights."""
        check_is_fitted(self)
        if neighbours < 0:
            raise InputError(f"neighbours cannot be negative; got {neighbours}")
        texts = as_texts(X)
        return list(self._model.predict(texts, threshold=self.threshold, neighbours=neighbours))

    def explain_html(self, X: Iterable[str], *, neighbours: int = 3) -> str:
        """`explain` as a page that needs no other file."""
        return explanations.as_html(self.explain(X, neighbours=neighbours))

    def save(self, folder: PathLike) -> None:
        """Write a folder, without pickle. It holds the examples' texts."""
        check_is_fitted(self)
        settings = saving.Settings(
            oov_model=self.oov_model, use_names=self.use_names, threshold=self.threshold
        )
        saving.save(folder, self._model, settings)

    @classmethod
    def load(
        cls,
        folder: PathLike,
        *,
        encoder: PathLike | None = None,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> "FewShotClassifier":
        """If the sentence model or the word vectors have moved, give the new place."""
        model, settings = saving.load(
            folder, encoder=encoder, vectors=vectors, device=torch.device(device)
        )
        return cls(**model.encoder.sources, **vars(settings), device=device)._keep(model)

    def _fit(
        self, examples: Examples, unlabelled: Iterable[str] | None, earlier: Classifier | None
    ) -> "FewShotClassifier":
        check_threshold(self.threshold)
        if self.use_names not in (None, True, False):
            raise InputError(f"use_names must be True, False or None, not {self.use_names!r}")
        model = Classifier.fit(
            earlier or open_encoder(self.encoder, self.vectors, torch.device(self.device)),
            examples,
            use_names=None if self.use_names is None else bool(self.use_names),
            oov_model=self.oov_model,
            unlabelled=None if unlabelled is None else as_texts(unlabelled, "unlabelled"),
        )
        return self._keep(model)

    def _keep(self, model: Classifier) -> "FewShotClassifier":
        self._model = model
        self.classes_ = np.array(model.examples.classes)
        self.loo_accuracy_ = model.head.loo_accuracy
        self.uses_names_ = model.head.uses_names
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
