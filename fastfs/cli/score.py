"""fastfs score"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import (
    AllChecked,
    FalseAlarms,
    LabelColumns,
    ModelDir,
    MovedEncoder,
    Separator,
    Threshold,
    Vectors,
)
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
from fastfs.errors import InputError

if TYPE_CHECKING:
    from fastfs.labelling.corrections import Lessons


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
    all_checked: AllChecked = False,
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
    overwrite: common.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Show how good a classifier is.

    The tables cover each class, the commonest confusions, thresholds and doubtful labels.

    \b
    Example, after `fastfs fit demo --out model`:
      fastfs score model --html report.html --out doubtful.xlsx
    """
    from fastfs import storage
    from fastfs.classify.assessment import assess
    from fastfs.labelling import answers
    from fastfs.labelling.corrections import Lessons
    from fastfs.text.tables.writing import holds_lists, write_table

    classifiers.check_files(model_dir, file, out, html, overwrite)
    outputs = {"--out": out, "--html": html}
    changes = {"threshold": threshold, "false_alarms": false_alarms}
    model, settings = classifiers.load(
        model_dir, encoder, vectors, device, outputs, overwrite, **changes
    )
    classes, several, numbers = model.examples.classes, model.multi_label, None
    rows = None
    if file is not None:
        reader = classifiers.label_reader(
            text_column, label_column, several, classes, settings.declined, separator, label_columns
        )
        read = reader.read(file, encoding)
        rows = Lessons.of(read, several=several, classes=classes, all_checked=all_checked)
        _check_answers(read.name, rows)
        rows = _held_out(read.name, rows, model.examples)

    if rows is None:
        found = assess(model, settings, None, None)
    else:
        with common.progress("predicting", len(rows.texts)) as update:
            found, numbers = assess(model, settings, rows.texts, rows.labels, update), rows.numbers

    if html:
        with storage.atomic_write(html) as page:
            page.write(found.as_html())
    if out:
        offered = classifiers.choices(model)
        write_table(out, answers.suspects_sheet(found, offered, numbers, holds_lists(out)))
    record = found.as_dict()
    if numbers:
        for each in record["suspects"]:
            each["row"] = numbers[each["index"]]
    classifiers.use_utf8()
    common.emit(record, "" if as_json else found.as_text(), as_json)
    for path in filter(None, (html, out)):
        common.inform(f"Wrote {path}.")


def _check_answers(name: str, rows: "Lessons") -> None:
    """Refuse a file of answers whose checked rows would not give a fair score."""
    if rows.unchecked and not rows.confirmations and (rows.corrections or not rows.texts):
        cause = "only its mistakes are corrected" if rows.corrections else "none is checked"
        raise InputError(
            f"{name} holds a classifier's own answers, and {cause}; put an x in the column "
            "'label_confirmed' beside those that are right, or give --all-checked if you have "
            "checked them all"
        )
    counts = {
        "Rows without a label": len(rows.unlabelled) - rows.unchecked,
        "Answers that nobody corrected or confirmed": rows.unchecked,
    }
    for what, count in counts.items():
        if count:
            common.inform(f"{what} are not scored ({count:,}).")


def _held_out(name: str, rows: "Lessons", examples: Any) -> "Lessons | None":
    """The rows that the classifier has not learned, or None if `rows` are just its examples."""
    unseen = rows.without(filter(None, examples.texts))  # an export's texts are empty
    if rows.texts and not unseen.texts:
        if not rows.equals(examples.listed()):
            raise InputError(
                f"every labelled text in {name} is one of the classifier's examples; score other "
                "texts, or give no file to leave out each example in turn"
            )
        common.inform(f"{name} holds the classifier's own examples, so each is left out in turn.")
        return None
    if seen := len(rows.texts) - len(unseen.texts):
        common.inform(f"Texts that are among the classifier's examples are not scored ({seen:,}).")
    return unseen
