"""The scikit-learn estimator."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfs.arguments import as_device, check_path, check_type
from fastfs.classify import explanations, saving
from fastfs.classify.examples import (
    Examples,
    Label,
    as_label,
    as_labels,
    as_texts,
    check_lengths,
    is_one_kind,
)
from fastfs.classify.model import Classifier, Prediction, Progress
from fastfs.classify.schema import Settings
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
    precision, long: those of `SentenceEncoder`, for a sentence model given by name or folder.
    vectors: where that signature model's vectors are, if they have moved.
    oov_model: a folder made by `fastfs oov train`, to infer the words that the vectors lack.
    use_names: whether each class's name is one more example. None lets leave-one-out decide.
    threshold: `predict` declines a text whose likeliest class is less probable than this.
    declined: the label that such a text gets. Scorers need one of the classes' type.

    Fitting sets `classes_`, `uses_names_`, and `loo_accuracy_`, the leave-one-out estimate of
    accuracy (None if no class has two examples).
    """

    def __init__(
        self,
        encoder: Any = DEFAULT_SENTENCE_MODEL,
        *,
        precision: str = "auto",
        long: str = "truncate",
        vectors: PathLike | None = None,
        oov_model: PathLike | None = None,
        use_names: bool | None = None,
        threshold: float = 0.0,
        declined: Label | None = None,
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
        return self._fit(Examples.collect(X, y, names, None, None), None, unlabelled, progress)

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

        `classes` join `classes_` at once, with probability 0 until they have an example.
        """
        earlier = getattr(self, "_model", None)
        examples = Examples.collect(X, y, names, classes, earlier and earlier.examples)
        return self._fit(examples, earlier, unlabelled, progress)

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        taught = self._model.probabilities(as_texts(X)).numpy()
        found = np.zeros((len(taught), len(self.classes_)))
        found[:, np.isin(self.classes_, self._model.examples.classes)] = taught
        return found

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's likeliest class, or `declined`. If one is None, it is an array of objects."""
        check_is_fitted(self)
        settings, probabilities = self._settings(self._model.examples), self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(1)]
        unsure = probabilities.max(1) < settings.threshold
        return np.where(unsure, np.array(settings.declined), labels) if unsure.any() else labels

    def score(self, X: Iterable[str], y: Iterable[Label], sample_weight: Any = None) -> float:
        """Accuracy; a declined text is right only if its label is `declined`."""
        predicted, labels = self.predict(X).tolist(), as_labels(y, self.classes_.tolist())
        check_lengths(predicted, labels)
        if not labels:
            raise InputError("there are no texts to score")
        if isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise InputError(f"the label {labels[0]!r} is not of the same type as the classes")
        correct = [ours == theirs for ours, theirs in zip(predicted, labels, strict=True)]
        try:
            return float(np.average(correct, weights=sample_weight))
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(
                "`sample_weight=` must be a number for each text, not all 0"
            ) from error

    def explain(self, X: Iterable[str], *, neighbours: int = 3) -> list[Prediction]:
        """Each prediction with its nearest examples and, for word vectors, its words' weights."""
        check_is_fitted(self)
        check_type("`neighbours=`", neighbours, Integral, "a whole number")
        if neighbours < 0:
            raise InputError(f"`neighbours=` cannot be negative; got {neighbours}")
        kept = self._settings(self._model.examples)
        found = self._model.predict(
            as_texts(X), threshold=kept.threshold, declined=kept.declined, neighbours=neighbours
        )
        return list(found)

    def explain_html(self, X: Iterable[str], *, neighbours: int = 3) -> str:
        """`explain` as a page that needs no other file."""
        return explanations.as_html(self.explain(X, neighbours=neighbours))

    def save(self, folder: PathLike, *, keep_previous: bool = False) -> None:
        """Write a folder, without pickle. It holds the examples' texts.

        With `keep_previous`, a classifier that this one replaces stays in `folder`/previous.
        """
        check_is_fitted(self)
        check_path("the folder", folder)
        saving.save(folder, self._model, self._settings(self._model.examples), keep_previous)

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
        check_path("the folder", folder)
        _check_paths(vectors=vectors)
        model, settings, sources = saving.load(
            folder, encoder=encoder, vectors=vectors, device=as_device(device)
        )
        return cls(**sources, **vars(settings), device=device)._keep(model)

    def _settings(self, examples: Examples) -> Settings:
        """The parameters, checked. scikit-learn lets them change at any time."""
        _check_paths(vectors=self.vectors, oov_model=self.oov_model)
        declined = None if self.declined is None else as_label(self.declined, "`declined=`")
        if declined is not None and not is_one_kind([declined, *examples.classes]):
            raise InputError(
                f"`declined=` is {declined!r}, but must be of the same type as the classes, "
                f"such as {examples.classes[0]!r}"
            )
        check_type("`threshold=`", self.threshold, Real, "a number")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"`threshold=` is a probability from 0 to 1, not {self.threshold}")
        if not isinstance(self.use_names, Hashable) or self.use_names not in (None, True, False):
            raise InputError(f"`use_names=` must be True, False or None, not {self.use_names!r}")
        return Settings(
            oov_model=None if self.oov_model is None else os.path.abspath(self.oov_model),
            use_names=None if self.use_names is None else bool(self.use_names),
            threshold=float(self.threshold),
            declined=declined,
        )

    def _fit(
        self, examples: Examples, earlier: Classifier | None, unlabelled: Any, progress: Progress
    ) -> "FewShotClassifier":
        check_type("`progress=`", progress, Callable | None, "a function")
        use_names = self._settings(examples).use_names
        device = earlier.features.device if earlier else as_device(self.device)
        encoder = earlier.encoder if earlier else self._open_encoder(device)
        if self.oov_model is not None:
            from fastfs.oov.filling import fill_missing_words

            if not isinstance(encoder, StaticWords):
                raise InputError(f"`oov_model=` is for word vectors: {_FROM_TRAIN}")
            more = [] if unlabelled is None else as_texts(unlabelled, "unlabelled")
            filled = fill_missing_words(
                encoder.vectors, self.oov_model, examples.texts + more, device
            )
            encoder = replace(encoder, vectors=filled)
        elif unlabelled is not None:
            raise InputError("unlabelled text serves only to infer words; give `oov_model=`")
        return self._keep(Classifier.fit(encoder, examples, device, use_names, earlier, progress))

    def _open_encoder(self, device: torch.device) -> Encoder:
        given, kind = self.encoder, None
        if isinstance(given, str | os.PathLike):
            with suppress(InputError):
                kind = saved_kind(given)
            if os.path.isfile(given) or os.path.isfile(os.path.join(given, TABLE_FILE)):
                raise InputError(f"{given} is not an encoder. For word vectors, {_FROM_TRAIN}")
        is_own = kind or not isinstance(given, str | os.PathLike)
        if is_own and (self.precision, self.long) != ("auto", "truncate"):
            raise InputError("`precision=` and `long=` are for a sentence model's name or folder")
        if kind:
            return StaticWords.open(given, self.vectors, device)
        if self.vectors is not None:
            raise InputError(f"`vectors=` is for word vectors: {_FROM_TRAIN}")
        return open_encoder(given, device, precision=self.precision, long=self.long)

    def _keep(self, model: Classifier) -> "FewShotClassifier":
        self._model, self.report_ = model, model.report()
        self.classes_ = np.array(sorted({*model.examples.classes, *model.examples.declared}))
        self.loo_accuracy_ = model.head.loo_accuracy
        self.uses_names_ = model.head.uses_names
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _check_paths(**paths: Any) -> None:
    for name, path in paths.items():
        if path is not None:
            check_path(f"`{name}=`", path)
