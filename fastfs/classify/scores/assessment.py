"""An assessment's figures, and their tables for a terminal and for a page."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fastfs.classify.examples import Label
from fastfs.classify.explanations import label_text
from fastfs.rendering import Table, aligned, one_line, render_page
from fastfs.text.tables.columns import listed

_TERMINAL_ROWS, _PAGE_ROWS = 10, 100  # of confusions, and of suspects
_TERMINAL_CHARS = 60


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
    """A mistake: `label` was missed and `predicted` given. With several, one may be None."""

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
    """The rates over all labels, if each is given from this probability up."""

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
    index: int  # among the texts that were given or, in leave-one-out, that were scored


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
        """The figures in the types of JSON."""
        return asdict(self)

    def as_text(self) -> str:
        """Tables for a terminal."""
        blocks = []  # the longest first and the summary last, where a terminal still shows it
        for table in reversed(_tables(self, _TERMINAL_ROWS)):
            rows = [[one_line(cell, _TERMINAL_CHARS) for cell in row] for row in table.rows]
            cells = aligned(table.header, rows, "simple", names=table.names)
            blocks.append(f"{table.title}. {table.note}\n\n{cells}")
        return "\n\n".join([*blocks, "\n".join(one_line(line, 500) for line in _summary(self))])

    def as_html(self) -> str:
        """A page that needs no other file."""
        return render_page(
            Path(__file__).parents[1] / "assessment.html",
            title="How good the classifier is",
            summary=_summary(self),
            tables=_tables(self, _PAGE_ROWS),
            curve=_curve(_points(self)),
        )

    def __str__(self) -> str:
        return self.as_text()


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


def _points(found: Assessment) -> list[Coverage]:
    """The lowest threshold for each distinct coverage above none."""
    distinct = [*{each.coverage: each for each in reversed(found.coverage)}.values()][::-1]
    return [each for each in distinct if each.accuracy is not None]


def _tables(found: Assessment, most: int) -> list[Table]:
    def first(rows: list[Any]) -> str:
        return f" These are the first {most} of {len(rows):,}." if len(rows) > most else ""

    def rates(each: ClassScore | Cutoff) -> list[str]:
        return [_percent(rate) for rate in (each.precision, each.recall, each.f1)]

    several, points = found.multi_label, _points(found)
    confused = ["Missed", "Given instead"] if several else ["Label", "Taken for"]
    tables = [
        Table(
            "Accuracy against coverage",
            ["Probability", "Coverage", "Exactly right" if several else "Accuracy"],
            [[f"{e.threshold:g}", _percent(e.coverage), _percent(e.accuracy)] for e in points],
            "Coverage is the share of texts whose answer is at least this probable, and the last "
            "column is the share of those that are right.",
            names=0,
        ),
        Table(
            "Thresholds",
            ["Threshold", "Precision", "Recall", "F1"],
            [[f"{e.threshold:g}", *rates(e)] for e in found.cutoffs],
            "The result if each label is given from this probability up.",
            names=0,
        ),
        Table(
            "Probably mislabelled",
            ["Text", "Label", "Guess", "Odds"],
            [
                [e.text, label_text(e.label), label_text(e.guess), f"{min(e.odds, 1e6):,.0f}:1"]
                for e in found.suspects[:most]
            ],
            "The classifier finds another answer far likelier. Check each, since some are merely "
            f"hard.{first(found.suspects)}",
            names=3,
        ),
        Table(
            "Commonest confusions",
            [*confused, "Example", "Texts"],
            [
                [label_text(e.label), label_text(e.predicted), e.example, f"{e.texts:,}"]
                for e in found.confusions[:most]
            ],
            f"Classes that need more examples, or a clearer border.{first(found.confusions)}",
            names=3,
        ),
        Table(
            "Classes",
            ["Class", "Texts", "Precision", "Recall", "F1"],
            [[str(e.label), f"{e.texts:,}", *rates(e)] for e in found.classes],
            "The weakest first. Precision is how often the label is right when given, and recall "
            "how many of its texts get it. F1 is high only if both are.",
        ),
    ]
    return [table for table in tables if table.rows]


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
