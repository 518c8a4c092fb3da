"""fastfs score"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import classifiers, common, unadded
from fastfs.cli.classifiers import (
    FalseAlarms,
    LabelColumns,
    ModelDir,
    MovedEncoder,
    Separator,
    Threshold,
    Vectors,
)
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName

if TYPE_CHECKING:
    from fastfs.classify.lessons import Lessons


def score(
    model_dir: ModelDir,
    file: Annotated[
        str | None,
        typer.Argument(
            help="Texts and labels, as for `fit`. Default: the examples, each left out in turn."
        ),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write the result as a page.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Write the texts that are probably mislabelled, to correct and give to "
            f"`fit --add`: {classifiers.TABLE_FORMS}."
        ),
    ] = None,
    threshold: Threshold = None,
    false_alarms: FalseAlarms = None,
    encoder: MovedEncoder = None,
    vectors: Vectors = None,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    separator: Separator = None,
    label_columns: LabelColumns = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show how good a classifier is.

    The tables cover each class, the commonest confusions, thresholds and doubtful labels.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs score model --html report.html --out doubtful.xlsx
    """
    from fastfs import storage
    from fastfs.classify import answers
    from fastfs.classify.assessment import assess
    from fastfs.classify.lessons import Lessons
    from fastfs.text.files.writing import holds_lists, write_table

    classifiers.check_files(model_dir, file, out, html)
    outputs = {"--out": out, "--html": html}
    changes = {"threshold": threshold, "false_alarms": false_alarms}
    model, settings = classifiers.load(model_dir, encoder, vectors, device, outputs, **changes)
    classes, several, numbers = model.examples.classes, model.multi_label, None
    scored = model.examples.listed()
    if file is not None:
        reader = classifiers.label_reader(
            text_column, label_column, several, classes, settings.declined, separator, label_columns
        )
        # Whoever names the labels' column does not want the classifier's guesses scored too.
        named = bool(label_column or label_columns)
        read = reader.read(file, encoding)
        rows = Lessons.of(read, several=several, classes=classes, only_corrected=named)
        scored = [*zip(rows.texts, rows.labels, strict=True)]
    if out and not unadded.is_outdated(out, model_dir, file):
        reader = classifiers.label_reader(None, None, several, classes, None)
        unadded.check_no_work_is_lost(out, model, reader, scored=scored)

    if file is None:
        found = assess(model, settings, None, None)
    else:
        _warn_of_bias(rows, model)
        with common.progress("predicting", len(rows.texts)) as update:
            found, numbers = assess(model, settings, rows.texts, rows.labels, update), rows.numbers

    if html:
        with storage.atomic_write(html) as page:
            page.write(found.as_html())
    if out:
        offered = classifiers.choices(model)
        write_table(out, answers.suspects_sheet(found, offered, numbers, holds_lists(out)))
    record = found.as_dict()
    for each in record["suspects"] if numbers else ():
        each["row"] = rows.numbers[each["index"]]
    classifiers.use_utf8()
    common.emit(record, "" if as_json else found.as_text(), as_json)
    for path in filter(None, (html, out)):
        common.inform(f"Wrote {path}.")


def _warn_of_bias(rows: "Lessons", model: Any) -> None:
    from fastfs.classify.examples import plain_text

    stored = set(map(plain_text, model.examples.texts))
    counts = {
        "rows without a label are not scored": len(rows.unlabelled),
        "texts that are among the examples flatter the result": sum(
            plain_text(text) in stored for text in rows.texts
        ),
        "the classifier's own answers, left unchanged, count as right": rows.guesses,
    }
    for what, count in counts.items():
        if count:
            common.inform(f"warning: {what} ({count:,})")
