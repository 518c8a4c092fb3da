"""fastfs suggest"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, Opening, label_reader
from fastfs.cli.groups import LabelledFile, spreads_groups


@spreads_groups
def suggest(
    model_dir: ModelDir,
    out: Annotated[Path, typer.Option(help=f"The table to write: {classifiers.TABLE_FORMS}.")],
    file: Annotated[
        str | None,
        typer.Argument(
            help="A table with a text column, or one text per line; - for stdin. Default: the "
            "classifier's own unlabelled texts."
        ),
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="Rows to choose.")] = 50,
    *,
    reading: LabelledFile,
    opening: Opening,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Write the rows that are most worth labelling next.

    Fill in their labels, and give the file to `fit --add`.

    \b
    Example, after `fastfs fit --class refund --class delivery --unlabelled demo --out named`:
      fastfs suggest named --count 20 --out todo.xlsx
    """
    written = opening.folder(model_dir).suggest(
        file, label_reader(reading), out=out, count=count, seed=opening.seed, overwrite=overwrite
    )
    lines = [
        f"Wrote {written['rows']:,} rows to {out}, the most useful first.",
        f"Fill in the column {written['column']!r}, and give the file to `fastfs fit --add`.",
    ]
    common.emit(written, "\n".join(lines), as_json)
