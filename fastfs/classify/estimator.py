"""The scikit-learn estimator."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfs.classify import explanations, saving
from fastfs.classify.examples import Examples, Label, as_labels, as_texts, check_lengths
from fastfs.classify.model import Classifier, Prediction, Progress
from fastfs.classify.static import StaticWords
from fastfs.encoders.protocol import Encoder, open_encoder
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL
from fastfs.errors import InputError
from fastfs.storage import PathLike, saved_kind
from fastfs.text.vectors.table import TABLE_FILE

_FROM_TRAIN = "give `encoder=` the folder that `fastfs train` makes from them"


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
        progress: Progress = None,
    ) -> "FewShotClassifier":
        """Learn from the texts `X` and their labels `y`.

        `names` describes classes whose labels do not. `unlabelled` is more text for `oov_model`.
        `progress` is called with the count of texts that are encoded so far.
        """
        return self._fit(None, X, y, names, unlabelled, progress)

    def partial_fit(
        self,
        X: Iterable[str],
        y: Iterable[Label],
        classes: Any = None,
        *,
        names: Mapping[Label, str] | None = None,
        unlabelled: Iterable[str] | None = None,
        progress: Progress = None,
    ) -> "FewShotClassifier":
        """Add examples, of old or new classes, as if all were fitted at once.

        `classes` is scikit-learn's, and is not needed.
        """
        return self._fit(getattr(self, "_model", None), X, y, names, unlabelled, progress)

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        return self._model.probabilities(as_texts(X)).numpy()

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's likeliest class. With a threshold, an array of objects that may hold None."""
        threshold, probabilities = self._settings().threshold, self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(1)]
        if threshold:
            labels = labels.astype(object)
            labels[probabilities.max(1) < threshold] = None
        return labels

    def score(self, X: Iterable[str], y: Iterable[Label], sample_weight: Any = None) -> float:
        """Accuracy; an abstention counts as a mistake."""
        predicted, labels = self.predict(X).tolist(), as_labels(y, self.classes_.tolist())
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
            raise InputError(f"`neighbours=` cannot be negative; got {neighbours}")
        texts, threshold = as_texts(X), self._settings().threshold
        return list(self._model.predict(texts, threshold=threshold, neighbours=neighbours))

    def explain_html(self, X: Iterable[str], *, neighbours: int = 3) -> str:
        """`explain` as a page that needs no other file."""
        return explanations.as_html(self.explain(X, neighbours=neighbours))

    def save(self, folder: PathLike) -> None:
        """Write a folder, without pickle. It holds the examples' texts."""
        check_is_fitted(self)
        saving.save(folder, self._model, self._settings())

    @classmethod
    def load(
        cls,
        folder: PathLike,
        *,
        encoder: Encoder | PathLike | None = None,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> "FewShotClassifier":
        """If the sentence model or the word vectors have moved, give the new place.

        A classifier with an encoder of your own needs that object as `encoder`.
        """
        model, settings, sources = saving.load(
            folder, encoder=encoder, vectors=vectors, device=torch.device(device)
        )
        return cls(**sources, **vars(settings), device=device)._keep(model)

    def _settings(self) -> saving.Settings:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"`threshold=` is a probability from 0 to 1, not {self.threshold}")
        if self.use_names not in (None, True, False):
            raise InputError(f"`use_names=` must be True, False or None, not {self.use_names!r}")
        return saving.Settings(
            oov_model=None if self.oov_model is None else os.path.abspath(self.oov_model),
            use_names=None if self.use_names is None else bool(self.use_names),
            threshold=float(self.threshold),
        )

    def _fit(
        self, earlier: Classifier | None, X: Any, y: Any, names: Any, more: Any, progress: Progress
    ) -> "FewShotClassifier":
        use_names, old = self._settings().use_names, earlier.examples if earlier else None
        texts, labels = as_texts(X), as_labels(y, old.classes if old else ())
        examples = Examples.collect(texts, labels, names or {}, old)
        device = earlier.features.device if earlier else torch.device(self.device)
        encoder = earlier.encoder if earlier else self._open_encoder(device)
        if self.oov_model is not None:
            from fastfs.oov.filling import fill_missing_words

            if not isinstance(encoder, StaticWords):
                raise InputError(f"`oov_model=` is for word vectors: {_FROM_TRAIN}")
            texts = examples.texts + as_texts([] if more is None else more, "unlabelled")
            filled = fill_missing_words(encoder.vectors, self.oov_model, texts, device)
            encoder = replace(encoder, vectors=filled)
        elif more is not None:
            raise InputError("unlabelled text serves only to infer words; give `oov_model=`")
        return self._keep(Classifier.fit(encoder, examples, device, use_names, earlier, progress))

    def _open_encoder(self, device: torch.device) -> Encoder:
        given, kind = self.encoder, None
        if isinstance(given, str | os.PathLike):
            with suppress(InputError):
                kind = saved_kind(given)
            if os.path.isfile(given) or os.path.isfile(os.path.join(given, TABLE_FILE)):
                raise InputError(f"{given} is not an encoder. For word vectors, {_FROM_TRAIN}")
        if kind:
            return StaticWords.open(given, self.vectors, device)
        if self.vectors is not None:
            raise InputError(f"`vectors=` is for word vectors: {_FROM_TRAIN}")
        return open_encoder(given, device)

    def _keep(self, model: Classifier) -> "FewShotClassifier":
        self._model, self.report_ = model, model.report()
        self.classes_ = np.array(model.examples.classes)
        self.loo_accuracy_ = model.head.loo_accuracy
        self.uses_names_ = model.head.uses_names
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
