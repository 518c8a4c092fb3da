"""Scores a fitted classifier, on labelled texts or on its own examples."""

from typing import Any

from fastfs.classify.encoding import Progress
from fastfs.classify.examples import as_labels, as_texts, check_lengths, is_one_kind
from fastfs.classify.label_sets import as_label_sets, read_targets
from fastfs.classify.schema import Settings
from fastfs.classify.scores import Assessment, from_probabilities
from fastfs.errors import InputError


def assess(model: Any, settings: Settings, X: Any, y: Any, progress: Progress = None) -> Assessment:
    """`model` is of either kind. Without `X` and `y`, each example is left out in turn."""
    if (X is None) != (y is None):
        raise InputError("give both the texts and their labels, or neither for leave-one-out")
    classes, cutoff, declined = model.examples.classes, None, None
    if model.multi_label:
        cutoff = model.head.threshold if settings.threshold is None else settings.threshold
    if X is None:
        left = model.leave_one_out()
        texts, labels, classes, probabilities = (
            left.texts,
            left.labels,
            left.classes,
            left.probabilities,
        )
        if not texts:
            raise InputError(
                "leave-one-out needs a class with two examples; add some, or score labelled texts"
            )
        familiarity = left.familiarity
    else:
        texts, labels = as_texts(X), _read_labels(model, y)
        check_lengths(texts, labels)
        if not texts:
            raise InputError("there are no labelled texts to score")
        if model.multi_label:
            probabilities = model.probabilities(texts, progress).numpy()
        else:
            probabilities, familiarity = (each.numpy() for each in model.judge(texts, progress))
    if not model.multi_label:
        least = model.cutoff(settings.false_alarms)
        declined = (probabilities.max(1) < settings.threshold) | (familiarity < least)
    sets = labels if model.multi_label else [[label] for label in labels]
    if not is_one_kind([*classes, *(label for each in sets for label in each)]):
        raise InputError(
            f"the labels must be of the same type as the classes, such as {classes[0]!r}"
        )
    return from_probabilities(
        texts,
        sets,
        classes,
        probabilities,
        cutoff=cutoff,
        declined=declined,
        leave_one_out=X is None,
    )


def _read_labels(model: Any, y: Any) -> list[Any]:
    classes = sorted({*model.examples.classes, *model.examples.declared})
    if not model.multi_label:
        return as_labels(y, classes)
    columns = model.examples.columns
    return as_label_sets(read_targets(y, list(columns or classes), columns is None)[0], classes)
