"""fastfs predict"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import Declining, ModelDir, Opening, given, label_reader
from fastfs.cli.groups import TextFile, spreads_groups


@spreads_groups
def predict(
    model_dir: ModelDir,
    file: Annotated[
        str, typer.Argument(help="A table with a text column, or one text per line; - for stdin.")
    ] = "-",
    out: Annotated[
        Path | None,
        typer.Option(
            help=f"Write FILE again with the answers beside its columns: {classifiers.TABLE_FORMS}."
        ),
    ] = None,
    review_below: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="P",
            help="In --out, an answer under this probability needs review.",
        ),
    ] = 0.7,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the nearest examples and the words' weights.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write the explanations as a page.")
    ] = None,
    neighbours: Annotated[int, typer.Option(min=0, help="Examples in an explanation.")] = 3,
    label_column: Annotated[
        str | None,
        typer.Option(help="A column of your own labels, which --out compares with the answers."),
    ] = None,
    *,
    declining: Declining,
    reading: TextFile,
    opening: Opening,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Label texts. Without --out, prints CSV with each text, its label and that one's probability.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs predict model demo --out answers.xlsx
    """
    from fastfs.classify.explanations import as_text

    if file == "-" and sys.stdin.isatty():
        common.inform("Type one text per line, and then press Ctrl-D.")
    predictions, written = opening.folder(model_dir).predict(
        file,
        label_reader(reading, label_column=label_column),
        out=out,
        html=html,
        review_below=review_below,
        neighbours=neighbours if explain or html else None,
        overwrite=overwrite,
        **given(**vars(declining)),
    )
    classifiers.use_utf8()
    if explain:
        words = "" if as_json else "\n\n".join(map(as_text, predictions))
        common.emit([*map(asdict, predictions)] if as_json else None, words, as_json)
    elif written:
        common.emit(written, _summary(**written), as_json)
    else:
        _print(predictions, as_json)


def _print(predictions: list[Any], as_json: bool) -> None:
    from fastfs.labelling.answers import as_cell
    from fastfs.text.answer_columns import PRINTED, PRINTED_SEVERAL

    names = PRINTED_SEVERAL if "labels" in vars(predictions[0]) else PRINTED
    if as_json:
        common.emit([{name: vars(each)[name] for name in names} for each in predictions], "", True)
        return
    rows = ((each.text, vars(each)[names[1]], f"{each.certainty:.4f}") for each in predictions)
    classifiers.print_csv(PRINTED, ((t, None if a == [] else as_cell(a), p) for t, a, p in rows))


def _summary(out: str, rows: int, needs_review: int, reasons: Any, columns: dict[str, str]) -> str:
    why = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
    return (
        f"Wrote {rows:,} rows to {out}, with the answers in the column {columns['label']!r}.\n"
        f"Rows that need review: {needs_review:,}{why and f' ({why})'}.\n"
        f"Correct {columns['label']!r} where it is wrong, and put an x in "
        f"{columns['label_confirmed']!r} where it is right.\n"
        "Then give the file to `fastfs fit --add`, which learns those rows."
    )
