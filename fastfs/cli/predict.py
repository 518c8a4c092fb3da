"""fastfs predict"""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import FalseAlarms, ModelDir, MovedEncoder, Threshold, Vectors
from fastfs.cli.common import Device, Encoding, Json, Seed, TextColumnName

if TYPE_CHECKING:
    from fastfs.labelling.labelled import LabelReader
    from fastfs.text.tables.sheet import Sheet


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
    threshold: Threshold = None,
    false_alarms: FalseAlarms = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the nearest examples and the words' weights.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write the explanations as a page.")
    ] = None,
    neighbours: Annotated[int, typer.Option(min=0, help="Examples in an explanation.")] = 3,
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    text_column: TextColumnName = None,
    label_column: Annotated[
        str | None,
        typer.Option(help="A column of your own labels, which --out compares with the answers."),
    ] = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: common.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Label texts. Without --out, prints CSV with each text, its label and that one's probability.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs predict model demo --out answers.xlsx
    """
    from fastfs import storage
    from fastfs.classify import explanations
    from fastfs.labelling.labelled import LabelColumns
    from fastfs.text import read_documents
    from fastfs.text.tables.sheet import Sheet

    common.pick_device(device)
    classifiers.check_files(model_dir, file, out, html, overwrite)
    if file == "-" and sys.stdin.isatty():
        common.inform("Type one text per line, and then press Ctrl-D.")
    if out:
        columns = LabelColumns(text_column, label_column or "label", labelled=False)
        sheet = Sheet.read(file, columns, encoding)
        texts = sheet.texts()
        if label_column and not columns.candidates(sheet.own_header, "label"):
            common.inform(f"warning: {file} has no column {label_column!r} to compare with")
    else:
        texts = read_documents(file, text_column=text_column, encoding=encoding, labelled=False).raw
    outputs = {"--out": out, "--html": html}
    changes = {"threshold": threshold, "false_alarms": false_alarms}
    model, settings = classifiers.load(
        model_dir, encoder, vectors, device, outputs, overwrite, **changes
    )
    shown = neighbours if explain or html else None
    predictions = classifiers.predictions(model, settings, texts, neighbours=shown)

    if html:
        with storage.atomic_write(html) as page:
            page.write(explanations.as_html(predictions))
    classifiers.use_utf8()
    if out:
        reader = classifiers.label_reader(
            text_column, label_column, model.multi_label, model.examples.classes, settings.declined
        )
        record, summary = _write(out, sheet, model, predictions, review_below, reader)
        if not explain:
            common.emit(record, summary, as_json)
    if explain:
        words = "" if as_json else "\n\n".join(map(explanations.as_text, predictions))
        common.emit([*map(asdict, predictions)] if as_json else None, words, as_json)
    elif not out:
        _print(predictions, model.multi_label, as_json)


def _print(predictions: list[Any], several: bool, as_json: bool) -> None:
    from fastfs.labelling.answers import certainty
    from fastfs.text.answer_columns import PRINTED, PRINTED_SEVERAL
    from fastfs.text.label_cells import join_labels

    if as_json:
        names = PRINTED_SEVERAL if several else PRINTED
        common.emit(
            [{name: getattr(each, name) for name in names} for each in predictions], "", True
        )
        return
    rows = (
        (each.text, join_labels(each.labels) if each.labels else None, certainty(each))
        if several
        else (each.text, each.label, each.probability)
        for each in predictions
    )
    classifiers.print_csv(PRINTED, ((text, label, f"{p:.4f}") for text, label, p in rows))


def _write(
    out: Path,
    sheet: "Sheet",
    model: Any,
    predictions: list[Any],
    review_below: float,
    reader: "LabelReader",
) -> tuple[dict[str, Any], str]:
    """Gives a summary, as a record and in words."""
    from fastfs.labelling import answers
    from fastfs.text.tables.writing import holds_lists, write_table

    found = answers.review(predictions, reader.entries(sheet), model.examples.classes, review_below)
    sheet = answers.with_answers(sheet, found, classifiers.choices(model), holds_lists(out))
    write_table(out, sheet)
    reasons = Counter(each.review_reason for each in found if each.needs_review)
    why = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
    columns = dict(zip(answers.Answer._fields, sheet.added, strict=True))
    record = {"out": str(out), "rows": len(found), "needs_review": reasons.total()}
    lines = [
        f"Wrote {len(found):,} rows to {out}, with the answers in the column {columns['label']!r}.",
        f"Rows that need review: {reasons.total():,}" + (f" ({why})." if why else "."),
        f"Correct {columns['label']!r} where it is wrong, and put an x in "
        f"{columns['label_confirmed']!r} where it is right.",
        "Then give the file to `fastfs fit --add`, which learns those rows.",
    ]
    return record | {"reasons": reasons, "columns": columns}, "\n".join(lines)
