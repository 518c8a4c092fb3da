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
    """Remove examples or classes from a classifier. The one before is kept in MODEL_DIR/previous.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs remove model --class track_order
    """
    from fastfs import classify
    from fastfs.classify import saving
    from fastfs.locks import locked
    from fastfs.text.files.labelled import read_stored_texts

    if not (file or texts or classes or unlabelled):
        raise InputError("say what to remove: a file of texts, --text, --class or --unlabelled")
    chosen = common.pick_device(device)
    classifiers.check_files(model_dir, file)
    gone = [*(texts or []), *(read_stored_texts(file, text_column, encoding) if file else [])]
    with locked(model_dir):
        classifier = classify.load_classifier(
            model_dir, encoder=encoder, vectors=vectors, device=chosen
        )
        labels = classifiers.named_classes(classes or [], classifier.classes_.tolist())
        classifier.remove_examples(gone, labels=labels, unlabelled=unlabelled)
        classifier.save(model_dir, keep_previous=True)
    report, previous = classifier.report_, model_dir / saving.PREVIOUS
    lines = [
        *classifiers.fit_summary(report),
        f"Saved in {model_dir}; the one before is in {previous}.",
    ]
    record = {"out": str(model_dir), **asdict(report), "previous": str(previous)}
    common.emit(record, "\n".join(lines), as_json)
