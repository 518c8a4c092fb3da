"""An assessment, for a terminal and as a page."""

import math
from typing import Any, NamedTuple

from fastfs.classify.explanations import label_text, one_line, render_page
from fastfs.classify.scores import Assessment, Coverage
from fastfs.tables import aligned
from fastfs.text.tables.columns import listed

_TERMINAL_ROWS, _PAGE_ROWS = 10, 100  # of confusions, and of suspects
_TERMINAL_CHARS = 60


class _Part(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    names: int  # the columns after these hold figures
    curve: dict[str, Any] | None = None


def as_text(found: Assessment) -> str:
    """The longest table comes first and the summary last, where a terminal still shows it."""
    blocks = []
    for part in reversed(_parts(found, _TERMINAL_ROWS)):
        rows = [[one_line(cell, _TERMINAL_CHARS) for cell in row] for row in part.rows]
        table = aligned(part.header, rows, "simple", names=part.names)
        blocks.append(f"{part.title}. {part.note}\n\n{table}")
    return "\n\n".join([*blocks, "\n".join(one_line(line, 500) for line in _summary(found))])


def as_html(found: Assessment) -> str:
    parts = _parts(found, _PAGE_ROWS)
    title = "How good the classifier is"
    return render_page("assessment.html", title=title, summary=_summary(found), parts=parts)


def _summary(found: Assessment) -> list[str]:
    scored = "examples, each left out in turn" if found.leave_one_out else "texts"
    lines = [f"Scored {found.texts:,} {scored}."]
    if found.multi_label:
        lines += [
            f"Micro-F1: {_percent(found.micro_f1)}, over all labels together, at the threshold "
            f"{found.threshold:.2f}.",
            f"Texts that get exactly their labels: {found.accuracy:.1%}.",
        ]
    else:
        lines.append(f"Accuracy: {found.accuracy:.1%}.")
    lines.append(f"Macro-F1, the mean of the classes' F1: {_percent(found.macro_f1)}.")
    if found.unknown_labels:
        lines.append(
            f"Texts that count as wrong because the classifier lacks their label: "
            f"{found.unknown_texts:,} ({listed(found.unknown_labels)})."
        )
    if found.declined:
        lacking = f" ({found.declined_unknown:,} with a label that it lacks)"
        lines.append(
            f"Texts that its settings decline: {found.declined:,}"
            f"{lacking if found.unknown_labels else ''}. "
            f"Accuracy on the rest: {_percent(found.answered_accuracy)}."
        )
    return [*lines, f"Probably mislabelled: {len(found.suspects):,}."]


def _parts(found: Assessment, most: int) -> list[_Part]:
    def first(rows: list[Any]) -> str:
        return f" These are the first {most} of {len(rows):,}." if len(rows) > most else ""

    several = found.multi_label
    distinct = [*{each.coverage: each for each in reversed(found.coverage)}.values()][::-1]
    points = [each for each in distinct if each.accuracy is not None]
    parts = [
        _Part(
            "Accuracy against coverage",
            "Coverage is the share of texts whose answer is at least this probable, and the last "
            "column is the share of those that are right.",
            ["Probability", "Coverage", "Exactly right" if several else "Accuracy"],
            [[f"{e.threshold:g}", _percent(e.coverage), _percent(e.accuracy)] for e in points],
            0,
            _curve(points),
        ),
        _Part(
            "Thresholds",
            "The result if each label is given from this probability up.",
            ["Threshold", "Precision", "Recall", "F1"],
            [
                [f"{e.threshold:g}", *map(_percent, (e.precision, e.recall, e.f1))]
                for e in found.cutoffs
            ],
            0,
        ),
        _Part(
            "Probably mislabelled",
            "The classifier finds another answer far likelier. Check each, since some are merely "
            f"hard.{first(found.suspects)}",
            ["Text", "Label", "Guess", "Odds"],
            [
                [e.text, label_text(e.label), label_text(e.guess), f"{min(e.odds, 1e6):,.0f}:1"]
                for e in found.suspects[:most]
            ],
            3,
        ),
        _Part(
            "Commonest confusions",
            f"Classes that need more examples, or a clearer border.{first(found.confusions)}",
            [
                *(["Missed", "Given instead"] if several else ["Label", "Taken for"]),
                "Example",
                "Texts",
            ],
            [
                [label_text(e.label), label_text(e.predicted), e.example, f"{e.texts:,}"]
                for e in found.confusions[:most]
            ],
            3,
        ),
        _Part(
            "Classes",
            "The weakest first. Precision is how often the label is right when given, and recall "
            "how many of its texts get it. F1 is high only if both are.",
            ["Class", "Texts", "Precision", "Recall", "F1"],
            [
                [str(e.label), f"{e.texts:,}", *map(_percent, (e.precision, e.recall, e.f1))]
                for e in found.classes
            ],
            1,
        ),
    ]
    return [part for part in parts if part.rows]


def _curve(points: list[Coverage]) -> dict[str, Any]:
    """Places in the page's drawing, whose axes span 400 by 200 from (45, 10)."""
    accuracies = [each.accuracy or 0.0 for each in points]
    low = min(math.floor(5 * min(accuracies)) / 5, 0.8)

    def height(accuracy: float) -> int:
        return round(10 + 200 * (1 - accuracy) / (1 - low))

    levels = [low + (1 - low) * step / 4 for step in range(5)]
    return {
        "levels": [(height(level), f"{level:.0%}") for level in levels],
        "points": [
            (round(45 + 400 * each.coverage), height(accuracy), f"{each.threshold:g}")
            for each, accuracy in zip(points, accuracies, strict=True)
        ],
    }


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
