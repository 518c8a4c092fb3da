"""A classifier's answers as columns of the user's table, which can be corrected and read back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fastfs.classify.examples import Label
from fastfs.classify.records import MultiLabelPrediction, Prediction
from fastfs.classify.scores import Assessment
from fastfs.labelling.labelled import CORRECTED, FITS_NO_CLASS, UNDER_THRESHOLD, Entry
from fastfs.text.answer_columns import BESIDE_ANSWER, PREDICTED, added_column
from fastfs.text.label_cells import join_labels
from fastfs.text.labels import label_key
from fastfs.text.tables.columns import USUAL
from fastfs.text.tables.sheet import Sheet

AnyPrediction = Prediction | MultiLabelPrediction
_REASONS = {"unsure": UNDER_THRESHOLD, "unfamiliar": FITS_NO_CLASS}
# Not FITS_NO_CLASS, which tells the reader that any label beside it was typed by a person.
_UNFAMILIAR = "unlike the examples"


class Answer(NamedTuple):
    """One row's new cells. With several labels, `label` and `best_guess` are lists."""

    label: Any = None  # None if the text is declined, or is given no label
    probability: float | None = None
    best_guess: Any = None
    runner_up: Label | None = None
    needs_review: bool = True
    review_reason: str | None = "no text"
    label_confirmed: str | None = None  # for a person to fill in

    @classmethod
    def of(cls, found: AnyPrediction, review_below: float = 0.0) -> "Answer":
        cells: tuple[Any, float, Any, Label | None]
        if isinstance(found, Prediction):
            reason = _REASONS.get(found.reason or "")
            # The label that stands for "declined" would be read back as a correction.
            answer = None if reason else found.label
            reason = reason or (_UNFAMILIAR if found.unfamiliar else None)
            cells = answer, found.probability, found.best_guess, found.runner_up
        elif found.labels:
            reason, cells = None, (found.labels, certainty(found), found.labels, found.runner_up)
        else:
            reason, cells = FITS_NO_CLASS, (None, certainty(found), [found.runner_up], None)
        label, probability, guess, runner_up = cells
        reason = reason or ("unsure" if probability < review_below else None)
        return cls(label, round(probability, 4), guess, runner_up, reason is not None, reason)


def certainty(found: MultiLabelPrediction) -> float:
    """The probability of its least sure decision, be that to give a label or to withhold one."""
    return min([*found.probabilities, 1 - found.runner_up_probability])


def as_cells(labels: Sequence[Any], lists: bool) -> list[Any]:
    """Each list of labels becomes text, unless the file's form has `lists`."""
    return [join_labels(each) if isinstance(each, list) and not lists else each for each in labels]


def review(
    predictions: Sequence[AnyPrediction],
    entries: Sequence[Entry],
    classes: Sequence[Label],
    review_below: float,
) -> list[Answer]:
    """`entries` are the rows as they were read. A corrected or confirmed answer stays so."""
    own = {label_key(str(label)): label for label in classes}
    own |= {str(label): label for label in classes}
    answers = []
    for found, entry in zip(predictions, entries, strict=True):
        answer = Answer.of(found, review_below) if found.text else Answer()
        several = isinstance(found, MultiLabelPrediction)
        given = [own.get(label, own.get(label_key(label), label)) for label in entry.labels or ()]
        if entry.origin in ("correction", "confirmation"):
            label = given if several or len(given) != 1 else given[0]
            reason, mark = (CORRECTED, None) if entry.origin == "correction" else (None, "x")
            answer = answer._replace(
                label=label, needs_review=False, review_reason=reason, label_confirmed=mark
            )
        elif entry.origin == "given" and found.text and given and {*given} <= {*classes}:
            agrees = {*given} == {*(answer.best_guess if several else [answer.best_guess])}
            reason = None if agrees else "differs from the label"
            answer = answer._replace(needs_review=not agrees, review_reason=reason)
        answers.append(answer)
    return answers


def with_answers(
    sheet: Sheet, answers: Sequence[Answer], classes: Sequence[Label], lists: bool
) -> Sheet:
    """The user's columns stay as they are. Those of earlier answers are written afresh."""
    places = {name: added_column(sheet.own_header, name) for name in Answer._fields}
    present = {name for name, place in places.items() if place is not None}
    answered = "best_guess" in present and present.intersection(BESIDE_ANSWER)
    names = [
        sheet.own_header[place] if answered and place is not None else _free_name(sheet, name)
        for name, place in places.items()
    ]
    columns = (as_cells(cells, lists) for cells in zip(*answers, strict=True))
    added = dict(zip(names, columns, strict=True))
    return replace(sheet, added=added, choices={names[0]: [*map(str, classes)]})


def to_be_labelled(
    sheet: Sheet,
    predictions: Sequence[AnyPrediction],
    classes: Sequence[Label],
    label_column: str | None,
    lists: bool,
) -> Sheet:
    """With an empty column for the label, the sheet's own if it has one, and two guesses."""
    header, blank = sheet.own_header, [None] * len(predictions)
    roles = {role: row.header[place] for row in sheet.used for role, place in row.places.items()}
    body = sheet.body()
    usual = [header[at] for at in USUAL.candidates(header, "label") if not any(r[at] for r in body)]
    name = roles.get("label") if label_column else roles.get("answer") or roles.get("label")
    name = name or label_column or (usual[0] if len(usual) == 1 else "label")
    answers = [Answer.of(each) for each in predictions]
    added: dict[str, Sequence[Any]] = {name: blank}
    added |= {roles[role]: blank for role in ("answer", "guess", "confirmed") if role in roles}
    added[_free_name(sheet, "first_guess")] = as_cells([each.best_guess for each in answers], lists)
    added[_free_name(sheet, "second_guess")] = [each.runner_up for each in answers]
    return replace(sheet, added=added, choices={name: [*map(str, classes)]})


def labelled_sheet(
    rows: Sequence[tuple[str, Any]],
    classes: Sequence[Label],
    lists: bool,
    more: Mapping[str, Sequence[Any]] | None = None,
) -> Sheet:
    """Texts with their labels, and `more` columns."""
    columns = {"text": [text for text, _ in rows], "label": [label for _, label in rows]}
    columns |= {name: list(cells) for name, cells in (more or {}).items()}
    cells = {name: as_cells(each, lists) for name, each in columns.items()}
    return Sheet.of(cells, {"label": [*map(str, classes)]})


def suspects_sheet(
    found: Assessment, classes: Sequence[Label], numbers: Sequence[int] | None, lists: bool
) -> Sheet:
    """The texts that are probably mislabelled. `numbers` are the rows of all that were scored."""
    more: dict[str, Sequence[Any]] = {
        "first_guess": [each.guess for each in found.suspects],
        "odds": [round(each.odds) for each in found.suspects],
    }
    if numbers is not None:
        more["row"] = [numbers[each.index] for each in found.suspects]
    rows = [(each.text, each.label) for each in found.suspects]
    return labelled_sheet(rows, classes, lists, more)


def _free_name(sheet: Sheet, name: str) -> str:
    """Name a column to add: `name`, with one more prefix than any such column has."""
    taken = added_column(sheet.own_header, name)
    return name if taken is None else PREDICTED + sheet.own_header[taken].strip().lower()
