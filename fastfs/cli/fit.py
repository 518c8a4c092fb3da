"""fastfs fit"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import CorrectedFile, Declining, Opening, given, label_reader
from fastfs.cli.groups import EncoderOptions, spreads_groups
from fastfs.errors import InputError

if TYPE_CHECKING:
    from fastfs.labelling.corrections import LabelledRows


@dataclass(frozen=True)
class _Opening(Opening):
    """Running the encoder"""

    encoder: Annotated[
        str | None,
        typer.Option(
            help="An encoder's hub name or folder, or a folder from `fastfs train`. "
            "Default: intfloat/e5-small-v2, or a multilingual model if most texts are not in "
            "English."
        ),
    ] = None
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Seed of tuning. Default: 0, or the saved one."),
    ] = None  # type: ignore[assignment]


@spreads_groups
def fit(
    out: Annotated[
        Path,
        typer.Option(help="The folder to save in. A classifier there is kept in OUT/previous."),
    ],
    file: Annotated[
        str | None,
        typer.Argument(
            help="Texts and labels: CSV, JSON Lines, xlsx or Parquet; - for stdin. Rows with an "
            "empty label are unlabelled text."
        ),
    ] = None,
    add: Annotated[
        bool,
        typer.Option(
            "--add", help="Add to the classifier in --out. A text's label replaces its old one."
        ),
    ] = False,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Classes, which then need no examples: one name per line, or a table with the "
            "columns label and description.",
        ),
    ] = None,
    one_class: Annotated[
        list[str] | None,
        typer.Option(
            "--class",
            metavar="NAME[=DESCRIPTION]",
            help="A class that needs no examples. Repeatable.",
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="More of your texts, to learn from. Repeatable."),
    ] = None,
    self_training: Annotated[
        bool | None,
        typer.Option(
            help="Learn the classes from unlabelled text. Default: yes, but with --oov-model it "
            "only serves to infer words."
        ),
    ] = None,
    multi_label: Annotated[
        bool,
        typer.Option(
            "--multi-label",
            help="A text may have several labels, in one cell or as columns of 0 and 1.",
        ),
    ] = False,
    oov_model: common.OovModel = None,
    names: Annotated[
        bool | None,
        typer.Option(help="Use each class's name as an example. Default: if that helps."),
    ] = None,
    tune: Annotated[
        bool | None,
        typer.Option(
            help="Train the encoder on the examples. Default: if that helps, or with --add the "
            "saved choice."
        ),
    ] = None,
    *,
    declining: Declining,
    reading: CorrectedFile,
    running: EncoderOptions,
    opening: _Opening,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace OUT/previous even if it alone has some examples."
        ),
    ] = False,
    as_json: common.Json = False,
) -> None:
    """Fit a classifier to a few labelled examples per class.

    The names of the classes alone will also do. The classifier is saved in --out.

    \b
    Examples:
      fastfs fit demo --out model
      fastfs fit --class refund --class "delivery=a late parcel" --unlabelled demo --out named
      fastfs fit --out model --add --false-alarms 0.05
    """
    from fastfs.text.tables.columns import listed

    learning = {"oov_model": oov_model, "use_names": names, "self_training": self_training}
    tuning = {"tune": tune, "seed": opening.seed}
    report, rows, kept, lost = opening.folder(out).fit(
        file,
        label_reader(reading, multi_label=multi_label),
        add=add,
        classes=_described(classes, one_class or [], reading.encoding),
        unlabelled=unlabelled or [],
        overwrite=overwrite,
        **given(**learning, **tuning, **vars(declining), **vars(running)),
    )
    if kept:
        common.inform(
            f"warning: this replaced the classifier in {out}, which is kept in {kept}; "
            "to add examples instead, give --add"
        )
    kinds = ("corrections", "confirmations", "unchecked", "guesses", "overruled")
    counts = {kind: vars(rows)[kind] for kind in kinds}
    lines = _rows_taken(rows) if add or any(counts.values()) else []
    if lost:
        lines.append(f"Classes that lost their last example, and are gone: {listed(lost)}.")
    lines += [*classifiers.fit_summary(report), f"Saved in {out}."]
    if report.examples or report.pool:
        lines.append(
            "That folder holds your training texts. `fastfs export` makes one without them, to "
            "hand on."
        )
    record = {"out": str(out), **asdict(report), "previous": kept, **counts}
    common.emit(record, "\n".join(lines), as_json)


def _rows_taken(rows: "LabelledRows") -> list[str]:
    """Say how many of the file's rows were learned, and how many answers were not."""
    from fastfs.labelling.corrections import HOW_TO_CONFIRM

    lines = [f"Labelled rows: {len(rows.texts):,}."] if rows.texts or rows.unlabelled else []
    if rows.corrections or rows.confirmations or rows.guesses:
        confirmed = rows.confirmations + rows.guesses
        lines[0] += f" Corrected answers: {rows.corrections:,}. Confirmed: {confirmed:,}."
    if rows.unchecked:
        lines += [
            f"Unchecked answers, whose labels are not learned: {rows.unchecked:,}.",
            HOW_TO_CONFIRM.replace("`all_checked=True`", "--all-checked"),
        ]
    if rows.overruled:
        lines.append(f"Unchanged answers that yield to your own label: {rows.overruled:,}.")
    return lines


def _described(file: str | None, typed: list[str], encoding: str) -> dict[str, str]:
    """Parse --classes and each --class."""
    from fastfs.labelling import read_descriptions
    from fastfs.text.documents import as_label

    found = read_descriptions(file, encoding) if file else {}
    for each in typed:
        name, _, words = each.partition("=")
        if not as_label(name):
            raise InputError(f"--class {each!r} has no name")
        found[as_label(name)] = words.strip()
    return found
