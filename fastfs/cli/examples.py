"""fastfs examples"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, Opening
from fastfs.cli.groups import spreads_groups


@spreads_groups
def examples(
    model_dir: ModelDir,
    out: Annotated[
        Path | None, typer.Option(help=f"Write them as a table: {classifiers.TABLE_FORMS}.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="List only this class. Repeatable."),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="List the unlabelled texts too.")
    ] = False,
    *,
    opening: Opening,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """List the examples that a classifier holds. Correct the table, and `fit --add` takes it.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs examples model --out examples.xlsx
    """
    from fastfs.labelling.answers import as_cell

    rows = opening.folder(model_dir).examples(
        out=out, classes=classes or [], unlabelled=unlabelled, overwrite=overwrite
    )
    if out:
        summary = f"Wrote {len(rows):,} rows to {out}."
        common.emit({"out": str(out), "rows": len(rows)}, summary, as_json)
    elif as_json:
        common.emit([{"text": text, "label": label} for text, label in rows], "", True)
    else:
        classifiers.print_csv(["text", "label"], ((text, as_cell(label)) for text, label in rows))
