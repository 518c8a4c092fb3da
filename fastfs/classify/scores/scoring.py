"""How good a classifier is, worked out from its probabilities for labelled texts."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from fastfs.classify.examples import Label
from fastfs.classify.scores.assessment import (
    Assessment,
    ClassScore,
    Confusion,
    Coverage,
    Cutoff,
    Suspect,
)

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SUSPECT_ODDS = 10  # against the label that a text was given
# A text with several labels has many chances to look wrong, so it takes longer odds, on a class
# that is mostly right elsewhere. These were chosen on NLU++ rows with some labels changed.
_SUSPECT_ODDS_OF_SEVERAL, _TRUSTED_RATE = 100, 0.7


def from_probabilities(
    texts: Sequence[str],
    labels: Sequence[Sequence[Label]],
    classes: Sequence[Label],
    probabilities: np.ndarray,
    *,
    cutoff: float | None = None,
    declined: np.ndarray | None = None,
    leave_one_out: bool = False,
    places: Sequence[int] = (),
) -> Assessment:
    """Score `probabilities` [texts, classes] against `labels`, which has a list for each text.

    `declined` is [texts], and `places` has the texts' places among more, if some were passed over.
    With a `cutoff`, a text is given every label from that probability up, and else its likeliest.
    """
    unknown = sorted({label for each in labels for label in each} - set(classes))
    names, count, places = [*classes, *unknown], len(texts), places or range(len(texts))
    columns = {label: column for column, label in enumerate(names)}
    wanted, given = np.zeros((2, count, len(names)), bool)
    for row, each in enumerate(labels):
        wanted[row, [columns[label] for label in each]] = True
    known = wanted[:, : len(classes)]
    if cutoff is None:
        given[np.arange(count), probabilities.argmax(1)] = True
        certainty = probabilities.max(1)
        odds = certainty / (probabilities * known).sum(1).clip(1e-12)
        long_odds, mended = odds >= _SUSPECT_ODDS, given
    else:
        given[:, : len(classes)] = chosen = probabilities >= cutoff
        certainty = np.where(chosen, probabilities, 1 - probabilities).min(1)
        each_odds = _odds_against(known, chosen, probabilities)
        doubts = each_odds >= _SUSPECT_ODDS_OF_SEVERAL
        odds, long_odds, mended = each_odds.max(1), doubts.any(1), known ^ doubts
    right, strange = (wanted == given).all(1), wanted[:, len(classes) :].any(1)

    def named(marks: np.ndarray) -> list[Any]:
        return [names[column] for column in np.flatnonzero(marks)]

    def shown(marks: np.ndarray) -> Any:
        return named(marks)[0] if cutoff is None else named(marks)

    mixed = defaultdict(list)
    for row in np.flatnonzero(~right).tolist():
        missed, extra = named(wanted[row] & ~given[row]), named(given[row] & ~wanted[row])
        for pair in product(missed or [None], extra or [None]):
            mixed[pair].append(texts[row])
    scores = [
        ClassScore(label, int(own.sum()), int(theirs.sum()), *_rates(own, theirs))
        for label, own, theirs in zip(names, wanted.T, given.T, strict=True)
    ]
    doubted = np.flatnonzero(~right & ~strange & long_odds).tolist()
    declined = np.zeros(count, bool) if declined is None else declined
    padded = np.pad(probabilities, [(0, 0), (0, len(unknown))]) if cutoff is not None else None
    return Assessment(
        multi_label=cutoff is not None,
        leave_one_out=leave_one_out,
        texts=count,
        accuracy=float(right.mean()),
        micro_f1=_rates(wanted, given)[2],
        macro_f1=_mean(np.array([each.f1 for each in scores if each.f1 is not None])),
        classes=sorted(scores, key=lambda each: 2 if each.f1 is None else each.f1),
        confusions=[
            Confusion(*pair, len(found), found[0])
            for pair, found in sorted(mixed.items(), key=lambda each: -len(each[1]))
        ],
        coverage=[
            Coverage(least, float((certainty >= least).mean()), _mean(right[certainty >= least]))
            for least in THRESHOLDS
        ],
        cutoffs=[Cutoff(least, *_rates(wanted, padded >= least)) for least in THRESHOLDS[1:-2]]
        if padded is not None
        else [],
        suspects=[
            Suspect(
                texts[row], shown(wanted[row]), shown(mended[row]), float(odds[row]), places[row]
            )
            for row in sorted(doubted, key=lambda row: -odds[row])
        ],
        unknown_labels=unknown,
        unknown_texts=int(strange.sum()),
        declined=int(declined.sum()),
        declined_unknown=int((declined & strange).sum()),
        answered_accuracy=_mean(right[~declined]) if declined.any() else None,
        threshold=cutoff,
    )


def _odds_against(wanted: np.ndarray, given: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The odds [texts, classes] against each label that a text has, or for one it lacks."""
    others = np.where(wanted, wanted.sum(0), given.sum(0)) - 1  # for recall, or for precision
    trusted = (wanted & given).sum(0) >= _TRUSTED_RATE * others.clip(1)
    agreement = np.where(wanted, probabilities, 1 - probabilities)
    return (1 - agreement) / agreement.clip(1e-12) * (trusted & (wanted != given))


def _rates(
    wanted: np.ndarray, given: np.ndarray
) -> tuple[float | None, float | None, float | None]:
    """Precision, recall and F1."""
    hits, chosen, true = (int(each.sum()) for each in (wanted & given, given, wanted))
    return _share(hits, chosen), _share(hits, true), _share(2 * hits, chosen + true)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
