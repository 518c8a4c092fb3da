"""fastfs remove"""

from dataclasses import asdict
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, MovedEncoder, Vectors
from fastfs.cli.common import Device, Encoding, Json, Seed, TextColumnName
from fastfs.errors import InputError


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
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    text_column: TextColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Remove examples or classes from a classifier, and from any in MODEL_DIR/previous.

    No copy is kept, so this cannot be undone.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs remove model --class track_order
    """
    from fastfs.classify import removal, saving
    from fastfs.classify.examples import as_texts
    from fastfs.classify.records import Changes
    from fastfs.labelling.labelled import read_stored_texts
    from fastfs.locks import locked

    if not (file or texts or classes or unlabelled):
        raise InputError("say what to remove: a file of texts, --text, --class or --unlabelled")
    chosen = common.pick_device(device)
    classifiers.check_files(model_dir, file)
    gone = [*(texts or []), *(read_stored_texts(file, text_column, encoding) if file else [])]
    with locked(model_dir):
        model, settings, _ = saving.load(model_dir, encoder=encoder, vectors=vectors, device=chosen)
        known = [*model.examples.classes, *model.examples.declared]
        labels = classifiers.named_classes(classes or [], known)
        after = removal.remove_from_folder(
            model_dir, model, settings, as_texts(gone), labels, unlabelled
        )
    report = after.report(Changes(removed=len(model.examples.texts) - len(after.examples.texts)))
    lines = [*classifiers.fit_summary(report), f"Saved in {model_dir}."]
    common.emit({"out": str(model_dir), **asdict(report)}, "\n".join(lines), as_json)
