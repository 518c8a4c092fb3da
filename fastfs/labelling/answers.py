"""A classifier's answers as columns of the user's table, which can be corrected and read back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fastfs.classify.examples import Label
from fastfs.classify.records import MultiLabelPrediction, Prediction
from fastfs.labelling.labelled import CORRECTED, FITS_NO_CLASS, UNDER_THRESHOLD, Entry
from fastfs.storage import PathLike
from fastfs.text.answer_columns import BESIDE_ANSWER, PREDICTED, added_column
from fastfs.text.label_cells import join_labels
from fastfs.text.labels import Classes
from fastfs.text.tables.columns import USUAL, Row
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.writing import holds_lists, write_table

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
        """Make the cells for a prediction. One that is less sure than `review_below` is marked."""
        cells: tuple[Any, Any, Label | None]
        if isinstance(found, Prediction):
            reason = _REASONS.get(found.reason or "")
            # The label that stands for "declined" would be read back as a correction.
            cells = None if reason else found.label, found.best_guess, found.runner_up
            reason = reason or (_UNFAMILIAR if found.unfamiliar else None)
        elif found.labels:
            reason, cells = None, (found.labels, found.labels, found.runner_up)
        else:
            reason, cells = FITS_NO_CLASS, (None, [found.runner_up], None)
        reason = reason or ("unsure" if found.certainty < review_below else None)
        label, guess, runner_up = cells
        return cls(label, round(found.certainty, 4), guess, runner_up, reason is not None, reason)


def write_sheet(path: PathLike, sheet: Sheet) -> None:
    """Write a table. Each added list of labels becomes text, unless the form has lists."""
    added = {name: [*map(as_cell, cells)] for name, cells in sheet.added.items()}
    write_table(path, sheet if holds_lists(path) else replace(sheet, added=added))


def as_cell(value: Any) -> Any:
    return join_labels(value) if isinstance(value, list) else value


def review(
    predictions: Sequence[AnyPrediction],
    entries: Sequence[Entry],
    classes: Sequence[Label],
    review_below: float,
) -> list[Answer]:
    """Make the answer for each of a file's `entries`. A corrected or confirmed one stays so."""
    own, answers = Classes(classes), []
    for found, entry in zip(predictions, entries, strict=True):
        answer = Answer.of(found, review_below) if found.text else Answer()
        several = isinstance(found, MultiLabelPrediction)
        given = [*map(own.find, entry.labels or ())]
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


def with_answers(sheet: Sheet, answers: Sequence[Answer], choices: list[str]) -> Sheet:
    """Add the answers' columns. The user's stay as they are, and earlier answers are replaced."""
    places = {name: added_column(sheet.own_header, name) for name in Answer._fields}
    present = {name for name, place in places.items() if place is not None}
    answered = "best_guess" in present and present.intersection(BESIDE_ANSWER)
    names = [
        sheet.own_header[place] if answered and place is not None else _free_name(sheet, name)
        for name, place in places.items()
    ]
    added = dict(zip(names, zip(*answers, strict=True), strict=True))
    return replace(sheet, added=added, choices={names[0]: choices})


def to_be_labelled(
    sheet: Sheet, predictions: Sequence[AnyPrediction], choices: list[str], label_column: str | None
) -> Sheet:
    """Add an empty column for the label, the sheet's own if it has one, and two guesses."""
    header, blank = sheet.own_header, [None] * len(predictions)
    roles = {role: row.header[place] for row in sheet.used for role, place in row.places.items()}
    body = sheet.body()
    usual = [header[at] for at in USUAL.candidates(header, "label") if not any(r[at] for r in body)]
    name = roles.get("label") if label_column else roles.get("answer") or roles.get("label")
    name = name or label_column or (usual[0] if len(usual) == 1 else "label")
    answers = [Answer.of(each) for each in predictions]
    added: dict[str, Sequence[Any]] = {name: blank}
    added |= {roles[role]: blank for role in ("answer", "guess", "confirmed") if role in roles}
    added[_free_name(sheet, "first_guess")] = [each.best_guess for each in answers]
    added[_free_name(sheet, "second_guess")] = [each.runner_up for each in answers]
    return replace(sheet, added=added, choices={name: choices})


def labelled_sheet(
    names: Sequence[str], rows: Sequence[Sequence[Any]], choices: list[str]
) -> Sheet:
    """Make a new table, in which one of the columns' `names` is "label"."""
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    return Sheet([Row("row", 0, (None,), (), {})] * len(rows), columns, {"label": choices})


def _free_name(sheet: Sheet, name: str) -> str:
    """Name a column to add: `name`, with one more prefix than any such column has."""
    taken = added_column(sheet.own_header, name)
    return name if taken is None else PREDICTED + sheet.own_header[taken].strip().lower()
