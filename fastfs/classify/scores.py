"""How good a classifier is, worked out from its probabilities for labelled texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np

from fastfs.classify.examples import Label

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SUSPECT_ODDS = 10  # against the label that a text was given
# With several labels per text has many chances to look wrong, so it takes longer odds, on a class
# that is mostly right elsewhere. These were chosen on NLU++ rows with some labels changed.
_SUSPECT_ODDS_OF_SEVERAL, _TRUSTED_RATE = 100, 0.7


@dataclass(frozen=True)
class ClassScore:
    label: Label
    texts: int  # that have the label
    predicted: int  # texts that the classifier gives it
    precision: float | None  # None where there is nothing to divide by
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Confusion:
    """With several labels, `label` was missed and `predicted` is one too many; one may be None."""

    label: Label | None
    predicted: Label | None
    texts: int
    example: str


@dataclass(frozen=True)
class Coverage:
    threshold: float
    coverage: float  # the share of texts whose answer is at least that probable
    accuracy: float | None  # among those


@dataclass(frozen=True)
class Cutoff:
    """Over all the labels, if each is given from this probability up."""

    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Suspect:
    """A text that is probably mislabelled.

    With several labels, `label` and `guess` are lists, which differ only in what is doubted.
    """

    text: str
    label: Any
    guess: Any
    odds: float  # that the classifier gives against the label
    index: int  # among the texts that were scored


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What `assess` gives. Its figures count each text's best guess, declined or not."""

    multi_label: bool
    leave_one_out: bool
    texts: int
    accuracy: float  # with several labels, the share of texts that get exactly theirs
    micro_f1: float | None
    macro_f1: float | None  # over the classes that a text has or is given
    classes: list[ClassScore]  # the weakest first
    confusions: list[Confusion]  # the commonest first
    coverage: list[Coverage]
    cutoffs: list[Cutoff]  # only with several labels
    suspects: list[Suspect]  # the likeliest first
    unknown_labels: list[Label]  # which the classifier lacks, so that their texts count as wrong
    unknown_texts: int
    declined: int = 0  # texts, under the classifier's settings
    declined_unknown: int = 0  # those among `unknown_texts`
    answered_accuracy: float | None = None  # of the rest, if any text is declined
    threshold: float | None = None  # with several labels, the probability from which one is given

    def as_dict(self) -> dict[str, Any]:
        """In the types of JSON."""
        return asdict(self)

    def as_text(self) -> str:
        """Tables for a terminal."""
        from fastfs.classify.score_tables import as_text

        return as_text(self)

    def as_html(self) -> str:
        """A page that needs no other file."""
        from fastfs.classify.score_tables import as_html

        return as_html(self)

    def __str__(self) -> str:
        return self.as_text()


def from_probabilities(
    texts: Sequence[str],
    labels: Sequence[Sequence[Label]],
    classes: Sequence[Label],
    probabilities: np.ndarray,
    *,
    cutoff: float | None = None,
    declined: np.ndarray | None = None,
    leave_one_out: bool = False,
) -> Assessment:
    """`labels` has a list for each text, `probabilities` is [texts, classes], `declined` [texts].

    With a `cutoff`, a text is given every label from that probability up, and else its likeliest.
    """
    unknown = sorted({label for each in labels for label in each} - set(classes))
    names, count = [*classes, *unknown], len(texts)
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
            Suspect(texts[row], shown(wanted[row]), shown(mended[row]), float(odds[row]), row)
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
    """[texts, classes]: the odds against each label that a text has, or for one that it lacks."""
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
