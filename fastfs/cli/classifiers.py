"""What the commands on a saved classifier share."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import common
from fastfs.cli.groups import LabelledFile

if TYPE_CHECKING:
    from fastfs.classify.records import FitReport, TuningReport
    from fastfs.labelling import ClassifierFolder, LabelReader

TABLE_FORMS = ".xlsx, .csv, .tsv, .jsonl, .json or .parquet"

ModelDir = Annotated[Path, typer.Argument(help="A folder that `fastfs fit` saved.")]


@dataclass(frozen=True)
class Opening:
    """Opening the classifier"""

    encoder: Annotated[str | None, typer.Option(help="Where the encoder is, if it has moved.")] = (
        None
    )
    vectors: Annotated[
        str | None, typer.Option(help="Where a signature model's vectors are, if they have moved.")
    ] = None
    seed: common.Seed = 0
    device: common.Device = "auto"

    def folder(self, path: Path) -> "ClassifierFolder":
        from fastfs.labelling import ClassifierFolder

        device = common.pick_device(self.device)
        return ClassifierFolder(path, self.encoder, self.vectors, device, common.progress)


@dataclass(frozen=True)
class Declining:
    """Texts that get no label"""

    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Give no label below this probability."),
    ] = None
    false_alarms: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.5,
            metavar="RATE",
            help="Give no label to texts that fit no class, and by mistake to about this share of "
            "those that fit one, such as 0.05.",
        ),
    ] = None


@dataclass(frozen=True)
class CorrectedFile(LabelledFile):
    """Reading the file"""

    separator: Annotated[
        str | None,
        typer.Option(help="What stands between several labels in a cell. Default: any of ; , |"),
    ] = None
    label_columns: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="Columns of 0 and 1, one for each of several labels."),
    ] = None
    all_checked: Annotated[
        bool,
        typer.Option(
            "--all-checked/--only-corrected",
            help="In a file from `predict --out`, take every answer for checked, or only those "
            "that you corrected or confirmed.",
        ),
    ] = False


def label_reader(group: Any, **more: Any) -> "LabelReader":
    """Make the reader that a group of options on a file describes."""
    from fastfs.labelling import LabelReader

    options = given(**vars(group), **more)
    if "label_columns" in options:
        options["label_columns"] = [name.strip() for name in options["label_columns"].split(",")]
    return LabelReader(**options)


def given(**options: Any) -> dict[str, Any]:
    """Keep the options that the user gave, so that the others stay as they were saved."""
    return {name: value for name, value in options.items() if value is not None}


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from fastfs.rendering import one_line
    from fastfs.text import write_csv

    use_utf8()
    if sys.stdout.isatty():
        rows = ([None if cell is None else one_line(str(cell)) for cell in row] for row in rows)
    write_csv(sys.stdout, header, rows)


def use_utf8() -> None:
    """Print in UTF-8 whatever the locale, so that no text is lost."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def _tuning_summary(tuning: "TuningReport", measure: str) -> str:
    if not tuning.share:
        return f"The encoder was not tuned: {tuning.note}."
    return (
        f"The encoder was tuned for {tuning.steps:,} steps, and {tuning.share:.0%} of the update "
        f"is kept. Held-out {measure} went from {tuning.before:.1%} to {tuning.after:.1%}."
    )


def fit_summary(report: "FitReport") -> list[str]:
    from fastfs.text.tables.columns import listed

    sizes = report.class_sizes
    each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
    lines = [f"Fitted {report.examples:,} examples in {len(sizes):,} classes ({each} per class)."]
    if report.multi_label:
        lines.append("A text may have several labels, or none.")
    old = {str(each).casefold(): each for each in report.classes if each not in report.new_classes}
    for label in report.new_classes:
        like = get_close_matches(str(label).casefold(), old, 1, 0.85)
        slip = f" Is it a slip for {old[like[0]]!r}?" if like else ""
        lines.append(f"New class: {label!r}.{slip}")
    counts = {
        "Examples whose label was replaced": report.replaced,
        "Examples that were removed": report.removed,
        "Rows that repeat an example, and so add nothing": report.repeated,
        "Missing words that were inferred": report.inferred_words,
    }
    lines += [f"{what}: {count:,}." for what, count in counts.items() if count]
    if report.described:
        lines.append(f"Classes that are known by a description alone: {listed(report.described)}.")
    if report.uses_names and report.examples:
        lines.append("The class names serve as examples too.")
    if tuning := report.tuning:
        lines.append(_tuning_summary(tuning, "micro-F1" if report.multi_label else "accuracy"))
    if pool := report.pool:
        lines.append(f"Unlabelled texts: {pool.texts:,}, of which it learned from {pool.used:,}.")
        lines += [pool.note] if pool.used and pool.note else []
    if report.loo_accuracy is None:
        return [*lines, "No estimate of accuracy: that needs a class with two examples."]
    if report.multi_label:
        f1 = f"{report.loo_f1 or 0:.1%}, at the threshold {report.threshold:.2f}"
        return [*lines, f"Leave-one-out micro-F1: {f1}."]
    partial = f", without the classes of one example ({sizes.count(1):,})" if 1 in sizes else ""
    how = "Held-out" if report.tuning and report.tuning.share else "Leave-one-out"
    return [*lines, f"{how} accuracy: {report.loo_accuracy:.1%}{partial}."]
