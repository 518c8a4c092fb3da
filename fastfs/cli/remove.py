"""fastfs remove"""

from dataclasses import asdict
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, Opening, label_reader
from fastfs.cli.groups import TextFile, spreads_groups
from fastfs.errors import InputError


@spreads_groups
def remove(
    model_dir: ModelDir,
    file: Annotated[
        str | None,
        typer.Argument(
            help="The texts to remove: a table with a text column, or one text per line."
        ),
    ] = None,
    texts: Annotated[
        list[str] | None, typer.Option("--text", help="One text to remove. Repeatable.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="A whole class to remove. Repeatable."),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Remove all of its unlabelled texts.")
    ] = False,
    *,
    reading: TextFile,
    opening: Opening,
    as_json: common.Json = False,
) -> None:
    """Remove examples or classes from a classifier.

    Any in MODEL_DIR/previous loses them too. No copy is kept, so this cannot be undone.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs remove model --class track_order
    """
    if not (file or texts or classes or unlabelled):
        raise InputError("say what to remove: a file of texts, --text, --class or --unlabelled")
    report = opening.folder(model_dir).remove(
        file, label_reader(reading), texts=texts or [], classes=classes or [], unlabelled=unlabelled
    )
    lines = [*classifiers.fit_summary(report), f"Saved in {model_dir}."]
    common.emit({"out": str(model_dir), **asdict(report)}, "\n".join(lines), as_json)
