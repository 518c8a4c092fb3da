"""The scikit-learn estimators. Each is a thin layer over a fitted `Classifier`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, asdict, dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfs.arguments import checks_types
from fastfs.classify import explanations, saving
from fastfs.classify.encoding import Progress
from fastfs.classify.examples import Label
from fastfs.classify.model import Classifier
from fastfs.classify.records import LeftOut
from fastfs.classify.saving.format import is_multi_label
from fastfs.classify.scores import Assessment
from fastfs.classify.settings import Settings
from fastfs.encoders.base import Encoder
from fastfs.encoders.memory import Memory
from fastfs.errors import InputError
from fastfs.locks import locked
from fastfs.storage import PathLike

_SOURCES = ("encoder", "precision", "long", "vectors", "device")
_SETTINGS = {each.name for each in fields(Settings)}
_Self = TypeVar("_Self", bound="TextEstimator")


class TextEstimator(ClassifierMixin, BaseEstimator):
    """What the two estimators share. A subclass has the parameters, and predicts."""

    _multi_label: ClassVar[bool]
    _model: Classifier
    _memory: Memory | None = None  # a clone's, which it shares with the others of one original
    _clones_memory: Memory | None = None

    def fit(
        self: _Self,
        X: Iterable[str],
        y: Iterable[Any],
        *,
        names: Mapping[Label, str] | None = None,
        unlabelled: Iterable[str] | None = None,
        progress: Progress = None,
    ) -> _Self:
        """Learn from the texts `X` and their labels `y`, which may both be empty.

        `names` describes classes in words; one that has no example is known by that alone.
        `unlabelled` is more of your text, to learn from and for `oov_model`.
        `progress` is called with the count of texts that are encoded so far. Tuning reads a
        text many times, and counts each.
        """
        return self._fit_anew(X, y, names=names, unlabelled=unlabelled, progress=progress)

    def partial_fit(
        self: _Self,
        X: Iterable[str],
        y: Iterable[Any],
        classes: Any = None,
        *,
        names: Mapping[Label, str] | None = None,
        unlabelled: Iterable[str] | None = None,
        replace: bool = False,
        progress: Progress = None,
    ) -> _Self:
        """Add examples, classes or unlabelled text, as if all were fitted at once.

        `classes` join `classes_` at once, with probability 0 until they have an example.
        With `replace`, a stored example whose text is given again loses its old label.
        """
        given: Any = {"classes": classes, "names": names, "unlabelled": unlabelled}
        if not hasattr(self, "_model"):
            return self._fit_anew(X, y, progress=progress, **given)
        given |= self._settings()
        return self._keep(self._model.add(X, y, replace=replace, progress=progress, **given))

    def list_examples(self) -> list[tuple[str, Any]]:
        """Each stored example's text and label (or list of labels), by label and then by text."""
        return self._current().examples.listed()

    def remove_examples(
        self: _Self,
        texts: Iterable[str] = (),
        *,
        labels: Iterable[Label] = (),
        unlabelled: bool = False,
        progress: Progress = None,
    ) -> _Self:
        """Forget these `texts`, labelled or not, and the classes `labels`; then fit again.

        With `unlabelled`, all unlabelled text is forgotten. Case and spacing do not matter.
        """
        return self._keep(self._current().remove(texts, labels, unlabelled, progress))

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """The probabilities [texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        taught = self._model.probabilities(X).numpy()
        columns = {label: place for place, label in enumerate(self.classes_.tolist())}
        found = np.zeros((len(taught), len(columns)))
        found[:, [columns[label] for label in self._model.examples.classes]] = taught
        return found

    @checks_types
    def explain(self, X: Iterable[str], *, neighbours: int = 3) -> list[Any]:
        """A record for each text, with its prediction and what lies behind it.

        It has the `text`, its nearest examples in `neighbours`, and the `runner_up`. With word
        vectors, `words` has the tokens' weights. A `FewShotClassifier` gives the `label`, the
        `best_guess` and its `probability`, whether the text was `declined`, and the `reason`, which
        is "unsure" or "unfamiliar". `unfamiliar` says that its `familiarity` is low. With several
        labels, a record has `labels` and `probabilities`.
        """
        return self._current().predict(X, neighbours=neighbours)

    def suggest(
        self, X: Iterable[str], n: int, *, seed: int = 0, progress: Progress = None
    ) -> np.ndarray:
        """The indices [n] of the texts in `X` that are most worth labelling next, in that order.

        Empty texts, repeats and stored examples are passed over, so there may be fewer than `n`.
        """
        return np.array(self._current().suggest(X, n, seed=seed, progress=progress), np.intp)

    def leave_one_out(self) -> LeftOut:
        """Each example as it is judged by a fit that lacks it.

        The result has the examples' `texts` and `labels`, and their `probabilities`
        [texts, classes].
        """
        return self._current().leave_one_out()

    def assess(
        self, X: Iterable[str] | None = None, y: Any = None, *, progress: Progress = None
    ) -> Assessment:
        """How good it is on the texts `X` with the labels `y`, or else by leave-one-out.

        That is each class's scores, the commonest confusions, accuracy against coverage, and the
        texts that are probably mislabelled, with `as_text()`, `as_dict()` and `as_html()`.
        Texts that are among its examples are passed over, since it has learned their labels.
        """
        return self._current().assess(X, y, progress)

    def save(self, folder: PathLike, *, keep_previous: bool = False) -> None:
        """Write a folder, without pickle. It holds the examples' texts, and the unlabelled ones.

        With `keep_previous`, a classifier that this one replaces stays in `folder`/previous.
        Otherwise, one that is there already loses the texts that `remove_examples` took out.
        """
        saving.save(folder, self._current(), keep_previous)

    def export(self, folder: PathLike) -> None:
        """Write a folder to hand on: it predicts offline, and holds no texts or local paths.

        It has a copy of the sentence model or the word vectors, and `load` opens it. `folder` must
        be new, empty or an earlier export.
        """
        saving.export(folder, self._current())

    @classmethod
    def load(
        cls: type[_Self],
        folder: PathLike,
        *,
        encoder: Any = None,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> _Self:
        """The classifier saved in `folder`.

        If the sentence model or the word vectors have moved, give the new place as `encoder` or
        `vectors`. A classifier with an encoder of your own needs that object as `encoder`.
        """
        if (multi_label := is_multi_label(folder)) != cls._multi_label:
            other = "MultiLabelClassifier" if multi_label else "FewShotClassifier"
            raise InputError(f"{folder} holds a {other}; open it with {other}.load")
        model = saving.load(folder, encoder=encoder, vectors=vectors, device=device)
        sources = model.encoder.as_options()
        if isinstance(encoder, Encoder):
            sources = {"encoder": encoder, "long": sources.get("long", "mean")}
        loaded, stored = cls(**sources, device=device), asdict(model.settings)
        return loaded.set_params(**{name: stored[name] for name in loaded._settings()})._keep(model)

    def _fit_anew(self: _Self, X: Any, y: Any, **given: Any) -> _Self:
        given |= {name: vars(self)[name] for name in _SOURCES} | self._settings()
        model = Classifier.fit(X, y, multi_label=self._multi_label, memory=self._memory, **given)
        return self._keep(model)

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in _SETTINGS}

    def _current(self) -> Classifier:
        """The fitted model with today's parameters, which scikit-learn lets change at any time."""
        check_is_fitted(self)
        return self._model.with_settings(**self._settings())

    def _keep(self: _Self, model: Classifier) -> _Self:
        self._model, self.report_, self.classes_ = model, model.report(), np.array(model.classes)
        self.loo_accuracy_, self.uses_names_ = self.report_.loo_accuracy, self.report_.uses_names
        return self

    def _share_correct(self, predicted: list[Any], y: Any, sample_weight: Any) -> float:
        labels = self._model.examples.to_score([""] * len(predicted), y).labels
        correct = [ours == theirs for ours, theirs in zip(predicted, labels, strict=True)]
        try:
            return float(np.average(correct, weights=sample_weight))
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(
                "`sample_weight=` must be a number for each text, not all 0"
            ) from error

    def __sklearn_clone__(self: _Self) -> _Self:
        """Cross-validation fits a clone to each fold, and together they encode each text once."""
        self._clones_memory = self._clones_memory or self._memory or Memory()
        clone = super().__sklearn_clone__()
        clone._memory = self._clones_memory
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


@dataclass(eq=False, repr=False)
class FewShotClassifier(TextEstimator):
    """A scikit-learn classifier of texts, for a few labelled examples per class.

    - `encoder` is a sentence model's hub name or folder, or any object with `encode(texts)`. It may
      also be a folder made by `fastfs train`, for word vectors with a signature model. None
      stands for intfloat/e5-small-v2, or for a multilingual model if most texts are not in English.
      By name or folder, e5-small-v2 gets the prompt `"query: "`, which it was trained with.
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
    - `tune` says whether to train the sentence model on the examples. `"auto"` does so only if
      that helps on held-out examples. `seed` sets the random choices of that training.
    - `declined` is the label that a declined text gets. Scorers need one of the classes' type.

    Fitting sets `classes_`, `uses_names_`, and `loo_accuracy_`, the leave-one-out estimate of
    accuracy (None if no class has two examples). It also sets `report_`, which holds the figures
    that `fastfs fit --json` prints.
    """

    _multi_label = False

    encoder: Any = None
    _: KW_ONLY
    precision: str = "auto"
    long: str = "mean"
    vectors: PathLike | None = None
    oov_model: PathLike | None = None
    use_names: bool | None = None
    threshold: float = 0.0
    declined: Label | None = None
    false_alarms: float = 0.0
    self_training: bool | None = None
    tune: bool | str = "auto"
    seed: int = 0
    device: torch.device | str = "cpu"

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's likeliest class, or the label `declined`: an array [texts].

        If one of them is None, it is an array of objects.
        """
        model = self._current()
        judged, taught = model.judge(X), np.array(model.examples.classes, self.classes_.dtype)
        labels = taught[judged.probabilities.argmax(1).numpy()]
        if (declined := model.rule().declines(judged).numpy()).any():
            return np.where(declined, np.array(model.settings.declined), labels)
        return labels

    def score_samples(self, X: Iterable[str]) -> np.ndarray:
        """How familiar each text is, as an array [texts].

        A stored example scores about 2, and a text that fits no class scores low.
        """
        return self._current().judge(X).familiarity.numpy()

    def score(self, X: Iterable[str], y: Iterable[Label], sample_weight: Any = None) -> float:
        """Accuracy; a declined text is right only if its label is `declined`."""
        return self._share_correct(self.predict(X).tolist(), y, sample_weight)

    def explain_html(self, X: Iterable[str], *, neighbours: int = 3) -> str:
        """`explain` as a page that needs no other file."""
        return explanations.as_html(self.explain(X, neighbours=neighbours))


@dataclass(eq=False, repr=False)
class MultiLabelClassifier(TextEstimator):
    """A text classifier for a few examples that have any number of labels each.

    `y` is a list of labels for each text, or a matrix [texts, classes] of 0 and 1, and `predict`
    answers in the same form. A label is given if its probability reaches `threshold`, and None lets
    leave-one-out choose that. The other parameters are those of `FewShotClassifier`.

    Fitting sets `classes_`, `uses_names_`, `threshold_` (leave-one-out's choice), and that method's
    estimates `loo_f1_` (micro-F1) and `loo_accuracy_` (of whole sets of labels).
    """

    _multi_label = True

    encoder: Any = None
    _: KW_ONLY
    precision: str = "auto"
    long: str = "mean"
    vectors: PathLike | None = None
    oov_model: PathLike | None = None
    use_names: bool | None = None
    threshold: float | None = None
    tune: bool | str = "auto"
    seed: int = 0
    device: torch.device | str = "cpu"

    def predict(self, X: Iterable[str]) -> list[list[Label]] | np.ndarray:
        """A list of labels for each text, or a matrix [texts, classes] of 0 and 1.

        Both are in the order of `classes_`.
        """
        found = [sorted(each.labels) for each in self._current().predict(X)]
        if self._model.examples.columns is None:
            return found
        classes = self._model.classes
        rows = [[label in labels for label in classes] for labels in found]
        return np.array(rows, int).reshape(len(found), len(classes))

    def score(self, X: Iterable[str], y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of texts that get exactly their labels, as scikit-learn's `accuracy_score`."""
        predicted = [tuple(sorted(each.labels)) for each in self._current().predict(X)]
        return self._share_correct(predicted, y, sample_weight)

    def _keep(self, model: Classifier) -> "MultiLabelClassifier":
        super()._keep(model)
        self.threshold_, self.loo_f1_ = self.report_.threshold, self.report_.loo_f1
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


def load_classifier(
    folder: PathLike,
    *,
    encoder: Any = None,
    vectors: PathLike | None = None,
    device: torch.device | str = "cpu",
) -> FewShotClassifier | MultiLabelClassifier:
    """The estimator that was saved in `folder`. The keywords are those of its `load`."""
    kind = MultiLabelClassifier if is_multi_label(folder) else FewShotClassifier
    return kind.load(folder, encoder=encoder, vectors=vectors, device=device)


@contextmanager
def edit_classifier(
    folder: PathLike, **options: Any
) -> Iterator[FewShotClassifier | MultiLabelClassifier]:
    """Load a classifier for a `with` block, and save it again if the block ends without an error.

    The folder is locked meanwhile, so that no overlapping edit or command loses its examples.
    `options` are the keywords of `load_classifier`.
    """
    saving.check_kind(folder)
    with locked(folder):
        yield (classifier := load_classifier(folder, **options))
        classifier.save(folder)
