"""fastfs suggest"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import ModelDir, MovedEncoder, Vectors
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
from fastfs.errors import InputError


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
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: common.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the rows that are most worth labelling next.

    Fill in their labels, and give the file to `fit --add`.

    \b
    Example, after `fastfs fit --class refund --class delivery --unlabelled demo --out named`:
      fastfs suggest named --count 20 --out todo.xlsx
    """
    from fastfs.labelling import answers
    from fastfs.labelling.labelled import LabelColumns
    from fastfs.text.tables.sheet import Sheet
    from fastfs.text.tables.writing import holds_lists, write_table

    classifiers.check_files(model_dir, file, out, overwrite=overwrite)
    model, settings = classifiers.load(
        model_dir, encoder, vectors, device, {"--out": out}, overwrite
    )
    reader = classifiers.label_reader(
        text_column, label_column, model.multi_label, model.examples.classes, settings.declined
    )
    if file is None:
        if not (pool := model.pool.unlabelled(model.examples.texts)):
            raise InputError(f"{model_dir} has no unlabelled texts; give a file to choose from")
        sheet = Sheet.of_texts(pool)
    else:
        columns = LabelColumns(text_column, label_column or "label", labelled=False)
        sheet = Sheet.read(file, columns, encoding)
    rows = zip(sheet.texts(), reader.entries(sheet), strict=True)
    # An empty text is never chosen, so it stands for a row that a person has labelled.
    texts = [text if each.labels is None or each.origin == "guess" else "" for text, each in rows]
    with common.progress("encoding", len(texts)) as update:
        chosen = model.suggest(texts, count, seed=seed, progress=update) if any(texts) else []
    if not chosen:
        raise InputError(
            f"every text in {file or 'the classifier'} has a label already, is one of the "
            "examples, or has no word that the encoder knows"
        )

    found = classifiers.predictions(model, settings, [texts[place] for place in chosen])
    todo = answers.to_be_labelled(
        sheet.take(chosen), found, classifiers.choices(model), label_column, holds_lists(out)
    )
    write_table(out, todo)
    [column] = todo.choices
    numbers = [sheet.used[place].number for place in chosen] if file else None
    lines = [
        f"Wrote {len(chosen):,} rows to {out}, the most useful first.",
        f"Fill in the column {column!r}, and give the file to `fastfs fit --add`.",
    ]
    record = {"out": str(out), "rows": len(chosen), "column": column, "row_numbers": numbers}
    common.emit(record, "\n".join(lines), as_json)
