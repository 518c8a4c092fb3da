"""fastfs examples"""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, MovedEncoder, Vectors
from fastfs.cli.common import Device, Json, Seed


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
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: common.Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the examples that a classifier holds. Correct the table, and `fit --add` takes it.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs examples model --out examples.xlsx
    """
    from fastfs.labelling import answers
    from fastfs.text.tables.columns import listed
    from fastfs.text.tables.writing import holds_lists, write_table

    classifiers.check_files(model_dir, None, out, overwrite=overwrite)
    model, _ = classifiers.load(model_dir, encoder, vectors, device, {"--out": out}, overwrite)
    rows: list[tuple[str, Any]] = model.examples.listed()
    if wanted := set(classifiers.named_classes(classes or [], model.examples.classes)):
        rows = [row for row in rows if wanted & set(row[1] if model.multi_label else [row[1]])]
    if unlabelled:
        rows += [(text, None) for text in sorted(model.pool.unlabelled(model.examples.texts))]
    if described := model.examples.described:
        common.inform(f"Classes that have a description and no example: {listed(described)}.")
    sheet = answers.labelled_sheet(
        rows, classifiers.choices(model), holds_lists(out) if out else as_json
    )
    if out:
        write_table(out, sheet)
        common.emit(
            {"out": str(out), "rows": len(rows)}, f"Wrote {len(rows):,} rows to {out}.", as_json
        )
    elif as_json:
        common.emit([dict(zip(sheet.header, row, strict=True)) for row in sheet.body()], "", True)
    else:
        classifiers.print_csv(sheet.header, sheet.body())
