"""What the scikit-learn estimators share: fitting, the stored examples, saving and loading."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastfs.arguments import as_device, check_path, check_type
from fastfs.classify import exporting, removal, saving
from fastfs.classify.assessment import assess
from fastfs.classify.encoding import FROM_TRAIN, Progress
from fastfs.classify.examples import Examples, Label, as_labels, as_texts, check_lengths
from fastfs.classify.fitted import Fitted
from fastfs.classify.pool import Pool
from fastfs.classify.records import Changes, LeftOut
from fastfs.classify.schema import Settings
from fastfs.classify.scores import Assessment
from fastfs.classify.static import StaticWords
from fastfs.encoders.memory import Memory
from fastfs.encoders.protocol import Encoder, open_encoder
from fastfs.errors import InputError
from fastfs.storage import PathLike, saved_kind
from fastfs.text.tables.columns import listed
from fastfs.text.vectors.table import TABLE_FILE

_Self = TypeVar("_Self", bound="TextEstimator")


class TextEstimator(ClassifierMixin, BaseEstimator):
    """A subclass reads its kind of labels, and predicts them."""

    _kind: ClassVar[type[Fitted]]
    _model: Any
    _memory: Memory | None = None  # a clone's, which it shares with the others of one original
    _clones_memory: Memory | None = None
    _removed: frozenset[int] = frozenset()  # `removal.keys` of texts that `save` leaves nowhere

    encoder: Any
    precision: str
    long: str
    vectors: PathLike | None
    oov_model: PathLike | None
    use_names: bool | None
    threshold: Any
    device: torch.device | str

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
        `progress` is called with the count of texts that are encoded so far.
        """
        examples = self._collect(X, y, names, None, None, False)
        self._removed = frozenset()
        return self._fit(examples, _added(Pool(), unlabelled), None, Changes(), progress)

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
        check_type("`replace=`", replace, bool | np.bool_, "True or False")
        earlier = getattr(self, "_model", None)
        examples = self._collect(X, y, names, classes, earlier and earlier.examples, replace)
        pool, changes = _added(earlier.pool if earlier else Pool(), unlabelled), Changes()
        if earlier:
            new = [label for label in examples.classes if label not in earlier.examples.places]
            changes = Changes(new, _relabelled(earlier.examples, examples) if replace else 0)
        return self._fit(examples, pool, earlier, changes, progress)

    def list_examples(self) -> list[tuple[str, Any]]:
        """Each stored example's text and label (or list of labels), by label and then by text."""
        check_is_fitted(self)
        return self._model.examples.listed()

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
        check_is_fitted(self)
        check_type("`unlabelled=`", unlabelled, bool | np.bool_, "True or False")
        earlier, classes = self._model, self.classes_.tolist()
        gone, dropped = as_texts(texts), as_labels(labels, classes)
        stored = removal.held(earlier.examples, earlier.pool)
        removal.check_held(gone, stored)
        if unknown := [label for label in dropped if label not in classes]:
            raise InputError(f"the classifier has no class {listed(unknown)}")
        check_type("`progress=`", progress, Callable | None, "a function")
        settings = self._settings(earlier.examples.without(gone, dropped))
        model = earlier.without(gone, dropped, bool(unlabelled), settings, progress)
        self._removed |= stored - removal.held(model.examples, model.pool)
        removed = len(earlier.examples.texts) - len(model.examples.texts)
        return self._keep(model, Changes(removed=removed))

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """The probabilities [texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        taught = self._model.probabilities(as_texts(X)).numpy()
        columns = {label: place for place, label in enumerate(self.classes_.tolist())}
        found = np.zeros((len(taught), len(columns)))
        found[:, [columns[label] for label in self._model.examples.classes]] = taught
        return found

    def explain(self, X: Iterable[str], *, neighbours: int = 3) -> list[Any]:
        """A record for each text, with its prediction and what lies behind it.

        It has the `text`, its nearest examples in `neighbours`, and the `runner_up`. With word
        vectors, `words` has the tokens' weights. A `FewShotClassifier` gives the `label`, the
        `best_guess` and its `probability`, whether the text was `declined`, and the `reason`.
        """
        check_is_fitted(self)
        check_type("`neighbours=`", neighbours, Integral, "a whole number")
        if neighbours < 0:
            raise InputError(f"`neighbours=` cannot be negative; got {neighbours}")
        return self._predictions(X, neighbours)

    def suggest(
        self, X: Iterable[str], n: int, *, seed: int = 0, progress: Progress = None
    ) -> np.ndarray:
        """The indices [n] of the texts in `X` that are most worth labelling next, in that order.

        Empty texts, repeats and stored examples are passed over, so there may be fewer than `n`.
        """
        check_is_fitted(self)
        check_type("`progress=`", progress, Callable | None, "a function")
        return np.array(self._model.suggest(as_texts(X), n, seed=seed, progress=progress), np.intp)

    def leave_one_out(self) -> LeftOut:
        """Each example as it is judged by a fit that lacks it.

        The result has the examples' `texts` and `labels`, and their `probabilities`
        [texts, classes].
        """
        check_is_fitted(self)
        return self._model.leave_one_out()

    def assess(
        self, X: Iterable[str] | None = None, y: Any = None, *, progress: Progress = None
    ) -> Assessment:
        """How good it is on the texts `X` with the labels `y`, or else by leave-one-out.

        That is each class's scores, the commonest confusions, accuracy against coverage, and the
        texts that are probably mislabelled, with `as_text()`, `as_dict()` and `as_html()`.
        """
        check_is_fitted(self)
        check_type("`progress=`", progress, Callable | None, "a function")
        return assess(self._model, self._settings(self._model.examples), X, y, progress)

    def save(self, folder: PathLike, *, keep_previous: bool = False) -> None:
        """Write a folder, without pickle. It holds the examples' texts, and the unlabelled ones.

        With `keep_previous`, a classifier that this one replaces stays in `folder`/previous.
        Otherwise, one that is there already loses the texts that `remove_examples` took out.
        """
        check_is_fitted(self)
        check_path("the folder", folder)
        model, settings = self._model, self._settings(self._model.examples)
        if self._removed and not keep_previous:
            gone = self._removed - removal.held(model.examples, model.pool)
            removal.remove_from_earlier(folder, model, gone)
        saving.save(folder, model, settings, keep_previous)

    def export(self, folder: PathLike) -> None:
        """Write a folder to hand on: it predicts offline, and holds no texts or local paths.

        It has a copy of the sentence model or the word vectors, and `load` opens it. `folder` must
        be new, empty or an earlier export.
        """
        check_is_fitted(self)
        check_path("the folder", folder)
        exporting.export(folder, self._model, self._settings(self._model.examples))

    @classmethod
    def load(
        cls: type[_Self],
        folder: PathLike,
        *,
        encoder: Encoder | PathLike | None = None,
        vectors: PathLike | None = None,
        device: torch.device | str = "cpu",
    ) -> _Self:
        """The classifier saved in `folder`.

        If the sentence model or the word vectors have moved, give the new place as `encoder` or
        `vectors`. A classifier with an encoder of your own needs that object as `encoder`.
        """
        check_path("the folder", folder)
        _check_paths(vectors=vectors)
        saving.check_kind(folder)
        if (multi_label := saving.is_multi_label(folder)) != cls._kind.multi_label:
            other = "MultiLabelClassifier" if multi_label else "FewShotClassifier"
            raise InputError(f"{folder} holds a {other}; open it with {other}.load")
        model, settings, sources = saving.load(
            folder, encoder=encoder, vectors=vectors, device=as_device(device)
        )
        loaded = cls(**sources, device=device)
        for name in vars(settings).keys() & loaded.get_params(deep=False):
            setattr(loaded, name, getattr(settings, name))
        return loaded._keep(model, Changes())

    def _collect(
        self, X: Any, y: Any, names: Any, classes: Any, earlier: Any, replace: bool
    ) -> Examples:
        """The arguments, added to any `earlier` examples."""
        raise NotImplementedError

    def _predictions(self, X: Iterable[str], neighbours: int | None) -> list[Any]:
        raise NotImplementedError

    def _settings(self, examples: Examples) -> Settings:
        """The parameters, checked. scikit-learn lets them change at any time."""
        _check_paths(vectors=self.vectors, oov_model=self.oov_model)
        is_automatic = self._kind.multi_label and self.threshold is None
        return Settings(
            oov_model=None if self.oov_model is None else os.path.abspath(self.oov_model),
            use_names=as_choice("use_names", self.use_names),
            threshold=None if is_automatic else as_probability("threshold", self.threshold, 1),
        )

    def _fit(
        self: _Self,
        examples: Examples,
        pool: Pool,
        earlier: Fitted | None,
        changes: Changes,
        progress: Progress,
    ) -> _Self:
        check_type("`progress=`", progress, Callable | None, "a function")
        settings = self._settings(examples)
        device = earlier.features.device if earlier else as_device(self.device)
        encoder = earlier.encoder if earlier else self._open_encoder(device)
        model = self._kind.fit(encoder, examples, pool, settings, device, earlier, progress)
        return self._keep(model, changes)

    def _open_encoder(self, device: torch.device) -> Encoder:
        given, kind = self.encoder, None
        if isinstance(given, str | os.PathLike):
            with suppress(InputError):
                kind = saved_kind(given)
            if os.path.isfile(given) or os.path.isfile(os.path.join(given, TABLE_FILE)):
                raise InputError(f"{given} is not an encoder. For word vectors, {FROM_TRAIN}")
        is_own = not isinstance(given, str | os.PathLike)
        if (is_own or kind) and self.precision != "auto":
            raise InputError("`precision=` is for a sentence model's name or folder")
        if self.long not in ("mean", "truncate"):
            raise InputError(f"`long=` must be truncate or mean, not {self.long!r}")
        if is_own and self.long != "mean":
            raise InputError("`long=` is for a model's name or folder; an object reads as it will")
        if kind:
            return StaticWords.open(given, self.vectors, device, whole=self.long == "mean")
        if self.vectors is not None:
            raise InputError(f"`vectors=` is for word vectors: {FROM_TRAIN}")
        encoder = open_encoder(given, device, precision=self.precision, long=self.long)
        return encoder.with_memory(self._memory) if self._memory else encoder

    def _keep(self: _Self, model: Any, changes: Changes) -> _Self:
        self._model, self.report_ = model, model.report(changes)
        self.classes_ = np.array(sorted({*model.examples.classes, *model.examples.declared}))
        self.loo_accuracy_, self.uses_names_ = self.report_.loo_accuracy, self.report_.uses_names
        return self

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


def as_choice(name: str, value: Any) -> bool | None:
    if not isinstance(value, Hashable) or value not in (None, True, False):
        raise InputError(f"`{name}=` must be True, False or None, not {value!r}")
    return None if value is None else bool(value)


def as_probability(name: str, value: Any, most: float) -> float:
    check_type(f"`{name}=`", value, Real, "a number")
    if not 0 <= value <= most:
        raise InputError(f"`{name}=` is a probability from 0 to {most}, not {value}")
    return float(value)


def share_correct(predicted: list[Any], labels: list[Any], sample_weight: Any) -> float:
    check_lengths(predicted, labels)
    if not labels:
        raise InputError("there are no texts to score")
    correct = [ours == theirs for ours, theirs in zip(predicted, labels, strict=True)]
    try:
        return float(np.average(correct, weights=sample_weight))
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError("`sample_weight=` must be a number for each text, not all 0") from error


def _added(pool: Pool, unlabelled: Any) -> Pool:
    return pool if unlabelled is None else pool.add(as_texts(unlabelled, "unlabelled"))


def _relabelled(before: Examples, after: Examples) -> int:
    """How many texts of both have other labels `after`."""
    old, new = before.labels_by_text(), after.labels_by_text()
    return sum(new.get(text, labels) != labels for text, labels in old.items())


def _check_paths(**paths: Any) -> None:
    for name, path in paths.items():
        if path is not None:
            check_path(f"`{name}=`", path)
