"""What the commands on a saved classifier share."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import common
from fastfs.errors import InputError
from fastfs.overwriting import check_outputs

if TYPE_CHECKING:
    from fastfs.classify.records import FitReport
    from fastfs.classify.schema import Settings
    from fastfs.labelling.labelled import LabelReader

TABLE_FORMS = ".xlsx, .csv, .tsv, .jsonl, .json or .parquet"

ModelDir = Annotated[Path, typer.Argument(help="A folder that `fastfs fit` saved.")]
MovedEncoder = Annotated[
    str | None, typer.Option("--encoder", help="Where the sentence model is, if it has moved.")
]
Vectors = Annotated[
    str | None, typer.Option(help="Where a signature model's vectors are, if they have moved.")
]
Threshold = Annotated[
    float | None,
    typer.Option(min=0, max=1, metavar="P", help="Give no label below this probability."),
]
FalseAlarms = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=0.5,
        metavar="RATE",
        help="Give no label to texts that fit no class, and by mistake to about this share of "
        "those that fit one, such as 0.05.",
    ),
]
Separator = Annotated[
    str | None,
    typer.Option(help="What stands between several labels in a cell. Default: any of ; , |"),
]
LabelColumns = Annotated[
    str | None,
    typer.Option(metavar="A,B,C", help="Columns of 0 and 1, one for each of several labels."),
]
AllChecked = Annotated[
    bool,
    typer.Option(
        "--all-checked/--only-corrected",
        help="In a file from `predict --out`, take every answer for checked, or only those that "
        "you corrected or confirmed.",
    ),
]


def check_files(
    model_dir: Path,
    file: str | None,
    out: Path | None = None,
    html: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Check a command's files before any work, and before waiting on stdin."""
    from fastfs.classify import saving
    from fastfs.text.tables.writing import check_table_path

    saving.check_kind(model_dir)
    if out:
        check_table_path(out)
    check_outputs({"--out": out, "--html": html}, [file, model_dir], overwrite=overwrite)


def load(
    model_dir: Path,
    encoder: str | None,
    vectors: str | None,
    device: str,
    outputs: dict[str, Path | None],
    overwrite: bool = False,
    **changes: Any,
) -> tuple[Any, "Settings"]:
    """The classifier, without scikit-learn, and its settings with the `changes` that are set."""
    from fastfs.classify import saving

    model, settings, sources = saving.load(
        model_dir, encoder=encoder, vectors=vectors, device=common.pick_device(device)
    )
    inputs = [each for each in sources.values() if isinstance(each, str)]
    check_outputs(outputs, inputs, overwrite=overwrite)
    return model, replace(settings, **set_options(model.multi_label, **changes))


def choices(model: Any) -> list[Any]:
    """What a workbook's drop-down list offers."""
    from fastfs.text.label_cells import NO_LABELS

    return [*model.examples.classes, *([NO_LABELS] if model.multi_label else [])]


def named_classes(names: list[str], classes: list[Any]) -> list[Any]:
    """The classes that --class names. An exact spelling wins, for classes that differ in case."""
    from difflib import get_close_matches

    from fastfs.text.labels import label_key
    from fastfs.text.tables.columns import listed

    spelled = {str(label): label for label in classes}
    own = {label_key(name): label for name, label in spelled.items()}
    for name in names:
        if label_key(name) not in own:
            like = get_close_matches(name, spelled, 3, 0.0)
            raise InputError(f"there is no class {name!r}; the nearest are {listed(like)}")
    return [spelled.get(name, own[label_key(name)]) for name in names]


def set_options(several: bool, **options: Any) -> dict[str, Any]:
    """Those that were given, if a classifier of this kind takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in ("false_alarms", "self_training") if several else ():
        if given.pop(name, None):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} is for a classifier that gives each text one label")
    return given


def predictions(model: Any, settings: "Settings", texts: list[str], **options: Any) -> list[Any]:
    if not model.multi_label:
        options |= {"declined": settings.declined, "false_alarms": settings.false_alarms}
    with common.progress("predicting", len(texts)) as update:
        return list(model.predict(texts, threshold=settings.threshold, progress=update, **options))


def label_reader(
    text_column: str | None,
    label_column: str | None,
    several: bool,
    classes: Iterable[Any],
    declined: Any,
    separator: str | None = None,
    label_columns: str | None = None,
) -> "LabelReader":
    from fastfs.labelling.labelled import LabelReader

    if label_columns is not None and (label_column or separator):
        raise InputError("--label-columns takes the place of --label-column and --separator")
    if "" in (separator, label_columns):
        raise InputError("--separator and --label-columns cannot be empty")
    marked = [name.strip() for name in label_columns.split(",")] if label_columns else []
    several = several or bool(separator or marked)
    known, unanswered = {*map(str, classes)}, None if declined is None else str(declined)
    return LabelReader(text_column, label_column, several, separator, marked, known, unanswered)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from fastfs.classify.explanations import one_line
    from fastfs.text import write_csv

    use_utf8()
    if sys.stdout.isatty():
        rows = ([None if cell is None else one_line(str(cell)) for cell in row] for row in rows)
    write_csv(sys.stdout, header, rows)


def use_utf8() -> None:
    """Whatever the locale, so that no text is lost."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def fit_summary(report: "FitReport") -> list[str]:
    from difflib import get_close_matches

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
    if pool := report.pool:
        lines.append(f"Unlabelled texts: {pool.texts:,}, of which it learned from {pool.used:,}.")
        lines += [pool.note] if pool.used and pool.note else []
    if report.loo_accuracy is None:
        return [*lines, "No estimate of accuracy: that needs a class with two examples."]
    if report.multi_label:
        f1 = f"{report.loo_f1 or 0:.1%}, at the threshold {report.threshold:.2f}"
        return [*lines, f"Leave-one-out micro-F1: {f1}."]
    partial = f", without the classes of one example ({sizes.count(1):,})" if 1 in sizes else ""
    return [*lines, f"Leave-one-out accuracy: {report.loo_accuracy:.1%}{partial}."]
