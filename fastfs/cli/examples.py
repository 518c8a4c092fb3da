"""fastfs examples, and fastfs remove"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, MovedEncoder, Vectors
from fastfs.cli.common import Device, Encoding, Json, Seed, TextColumnName
from fastfs.errors import InputError


def examples(
    model_dir: ModelDir,
    out: Annotated[
        Path | None, typer.Option(help=f"Write them as a table: {classifiers.TABLE_FORMS}.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Only this class's. Repeatable."),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Also its unlabelled texts, with empty labels.")
    ] = False,
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """List the examples that a classifier holds. Correct the table, and `fit --add` takes it.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs examples model --out examples.xlsx
    """
    from fastfs.classify import answers
    from fastfs.text.files.columns import listed
    from fastfs.text.files.writing import holds_lists, write_table

    classifiers.check_files(model_dir, None, out)
    model, _ = classifiers.load(model_dir, encoder, vectors, device, {"--out": out})
    rows: list[tuple[str, Any]] = model.examples.listed()
    if wanted := set(_classes(classes or [], model.examples.classes)):
        rows = [row for row in rows if wanted & set(row[1] if model.multi_label else [row[1]])]
    if unlabelled:
        rows += [(text, None) for text in sorted(model.pool.unlabelled(model.examples.texts))]
    if described := model.examples.described:
        common.inform(f"Classes that have a description and no example: {listed(described)}.")
    sheet = answers.labelled_sheet(
        rows, model.examples.classes, holds_lists(out) if out else as_json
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
        labels = _classes(classes or [], classifier.classes_.tolist())
        classifier.remove_examples(gone, labels=labels, unlabelled=unlabelled)
        classifier.save(model_dir, keep_previous=True)
    report, previous = classifier.report_, model_dir / saving.PREVIOUS
    lines = [
        *classifiers.fit_summary(report),
        f"Saved in {model_dir}; the one before is in {previous}.",
    ]
    record = {"out": str(model_dir), **asdict(report), "previous": str(previous)}
    common.emit(record, "\n".join(lines), as_json)


def _classes(names: list[str], classes: list[Any]) -> list[Any]:
    from difflib import get_close_matches

    from fastfs.text.files.columns import listed
    from fastfs.text.labels import label_key

    own = {label_key(str(label)): label for label in classes}
    for name in names:
        if label_key(name) not in own:
            like = get_close_matches(name, own, 3, 0.0)
            raise InputError(f"there is no class {name!r}; the nearest are {listed(like)}")
    return [own[label_key(name)] for name in names]
