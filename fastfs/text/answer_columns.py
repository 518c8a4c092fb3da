"""The columns that tell a classifier's answers in a table from a person's labels."""

import re
from collections.abc import Sequence

from fastfs.errors import InputError
from fastfs.text.tables.columns import name_key

PREDICTED = "predicted_"  # goes before a column that is added to a table, if its name is taken
CONFIRMED = "label_confirmed"  # where a person marks an answer as right
BESIDE_ANSWER = ("probability", "runner_up", "needs_review", "review_reason", CONFIRMED)
GUESSES = ("best_guess", "first_guess", "second_guess")
PRINTED, PRINTED_SEVERAL = ("text", "label", "probability"), ("text", "labels", "probabilities")


def added_column(header: Sequence[str], name: str) -> int | None:
    """Find the last column that was added as `name`, which is the one with the most prefixes."""
    pattern = re.compile(f"({PREDICTED})*{name}")
    keys = [name_key(cell).replace(" ", "_") for cell in header]
    found = [place for place, key in enumerate(keys) if pattern.fullmatch(key)]
    return max(found, key=lambda place: len(keys[place]), default=None)


def added_columns(header: Sequence[str]) -> set[int | None]:
    """Find every column that a classifier may have written."""
    return {added_column(header, name) for name in ("label", *BESIDE_ANSWER, *GUESSES)}


def answer_column(header: Sequence[str]) -> int | None:
    """Find the answers in a table that `fastfs predict --out` wrote; None in any other table."""
    return None if added_column(header, "best_guess") is None else added_column(header, "label")


def check_own_labels(name: str, header: Sequence[str], label: int) -> None:
    """Refuse to take the column `label` for a person's if it looks like a classifier's answers.

    They lack their best guesses if they were printed, or if that column was deleted. A later
    run of `predict` adds a whole set of columns beside them, which is passed over here.
    """
    own = f"give `label_column={header[label]!r}` if all of these labels are yours"
    rest = list(header)
    if (answer := answer_column(header)) == label:
        raise InputError(
            f"{name}: the column {header[label]!r} holds a classifier's answers. `fastfs fit` "
            f"learns those that you checked; here, name your own column, or {own}"
        )
    if answer is not None:
        latest = {added_column(header, each) for each in BESIDE_ANSWER}
        rest = [cell for place, cell in enumerate(header) if place not in latest]
    traces = sum(added_column(rest, each) is not None for each in BESIDE_ANSWER)
    if traces > 1 or tuple(header[:3]) in (PRINTED, PRINTED_SEVERAL):
        raise InputError(
            f"{name} looks like a classifier's answers without their column 'best_guess', so your "
            "labels cannot be told from its guesses; correct a file from `fastfs predict --out` "
            f"instead, or {own}"
        )
