"""The columns that tell a classifier's answers in a table from a person's labels."""

from collections.abc import Sequence
from typing import Any

from fastfs.errors import InputError
from fastfs.text.label_cells import as_mark
from fastfs.text.tables.columns import added_column

CONFIRMED = "label_confirmed"  # where a person marks an answer as right
BESIDE_ANSWER = ("probability", "runner_up", "needs_review", "review_reason", CONFIRMED)
PRINTED, PRINTED_SEVERAL = ("text", "label", "probability"), ("text", "labels", "probabilities")


def is_confirmed(cell: Any) -> bool:
    """Whether a cell of the column `CONFIRMED` says yes."""
    try:
        return bool(as_mark(cell, CONFIRMED))
    except InputError:
        raise InputError(
            f"{CONFIRMED!r} must be x, yes, no or empty, not {str(cell)[:40]!r}"
        ) from None


def check_not_bare_answers(name: str, header: Sequence[str], label: int) -> None:
    """Refuse to take the column `label` for a person's if it looks like a classifier's answers.

    They lack their best guesses if they were printed, or if that column was deleted. A later
    run of `predict` adds a whole set of columns beside them, which is passed over here.
    """
    rest = list(header)
    if added_column(header, "best_guess") is not None:
        latest = {added_column(header, each) for each in BESIDE_ANSWER}
        rest = [cell for place, cell in enumerate(header) if place not in latest]
    traces = sum(added_column(rest, each) is not None for each in BESIDE_ANSWER)
    if traces > 1 or tuple(header[:3]) in (PRINTED, PRINTED_SEVERAL):
        raise InputError(
            f"{name} looks like a classifier's answers without their column 'best_guess', so your "
            "labels cannot be told from its guesses; correct a file from `fastfs predict --out` "
            f"instead, or give `label_column={header[label]!r}` if all of these labels are yours"
        )
