"""fastfs fit"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import classifiers, common
from fastfs.cli.classifiers import (
    AllChecked,
    FalseAlarms,
    LabelColumns,
    Separator,
    Threshold,
    Vectors,
)
from fastfs.cli.common import (
    Device,
    Encoding,
    Json,
    LabelColumnName,
    Long,
    Precision,
    Seed,
    TextColumnName,
)
from fastfs.cli.train import OovModel
from fastfs.errors import InputError
from fastfs.overwriting import check_outputs

if TYPE_CHECKING:
    from fastfs.labelling.corrections import Lessons

_CONFIRM = "To confirm one, put an x in the column 'label_confirmed'; for all, give --all-checked."


def fit(
    out: Annotated[
        Path,
        typer.Option(help="The folder to save in. A classifier there is kept in OUT/previous."),
    ],
    file: Annotated[
        str | None,
        typer.Argument(
            help="Texts and labels: CSV, JSON Lines, xlsx or Parquet; - for stdin. Rows with an "
            "empty label are unlabelled text."
        ),
    ] = None,
    add: Annotated[
        bool,
        typer.Option(
            "--add", help="Add to the classifier in --out. A text's label replaces its old one."
        ),
    ] = False,
    all_checked: AllChecked = False,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Classes, which then need no examples: one name per line, or a table with the "
            "columns label and description.",
        ),
    ] = None,
    one_class: Annotated[
        list[str] | None,
        typer.Option(
            "--class",
            metavar="NAME[=DESCRIPTION]",
            help="A class that needs no examples. Repeatable.",
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="More of your texts, to learn from. Repeatable."),
    ] = None,
    self_training: Annotated[
        bool | None,
        typer.Option(
            help="Learn the classes from unlabelled text. Default: yes, but with --oov-model it "
            "only serves to infer words."
        ),
    ] = None,
    multi_label: Annotated[
        bool,
        typer.Option(
            "--multi-label",
            help="A text may have several labels, in one cell or as columns of 0 and 1.",
        ),
    ] = False,
    separator: Separator = None,
    label_columns: LabelColumns = None,
    threshold: Threshold = None,
    false_alarms: FalseAlarms = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="A sentence model's hub name or folder, or a folder from `fastfs train`. "
            "Default: sentence-transformers/all-MiniLM-L6-v2."
        ),
    ] = None,
    precision: Precision = None,
    long: Long = None,
    vectors: Vectors = None,
    oov_model: OovModel = None,
    names: Annotated[
        bool | None,
        typer.Option(help="Use each class's name as an example. Default: if that helps."),
    ] = None,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Fit a classifier to a few labelled examples per class.

    The names of the classes alone will also do. The classifier is saved in --out.

    \b
    Examples:
      fastfs fit demo --out model
      fastfs fit --class refund --class "delivery=a late parcel" --unlabelled demo --out named
      fastfs fit --out model --add --false-alarms 0.05
    """
    from fastfs import classify, storage
    from fastfs.classify import saving
    from fastfs.labelling import corrections as lessons
    from fastfs.labelling.labelled import Labelled
    from fastfs.locks import locked
    from fastfs.text.tables.columns import listed

    chosen = common.pick_device(device)
    if file is None and not (add or classes or one_class):
        raise InputError("give a file of labelled texts, or name the classes with --classes")
    if add and (precision or long):
        raise InputError("--add keeps the classifier's --precision and --long, so leave them out")
    previous = out / saving.PREVIOUS
    storage.check_writable(out, saving.KIND)
    if not add and storage.model_files(out):
        storage.check_writable(previous, saving.KIND)
    check_outputs({"--out": out}, [encoder])
    described = _described(classes, one_class or [], encoding)
    more = [text for path in unlabelled or () for text in _texts(path, text_column, encoding)]

    # Held from loading to saving, or one of two overlapping runs would lose its examples.
    with locked(out):
        classifier: Any = None
        if add:
            classifier = classify.load_classifier(
                out, encoder=encoder, vectors=vectors, device=chosen
            )
        known = classifier.classes_.tolist() if add else []
        several = classifier.report_.multi_label if add else multi_label
        reader = classifiers.label_reader(
            text_column,
            label_column,
            several or multi_label,
            [*known, *described],
            getattr(classifier, "declined", None),
            separator,
            label_columns,
        )
        if add and reader.several and not several:
            raise InputError(
                f"{out} gives each text one label; fit a new classifier, without --add"
            )
        read = Labelled("", [], reader.several)
        if file is not None:
            read = reader.read(file, encoding, needs_labels=not described)
        if not add:
            several = read.several
            kind = classify.MultiLabelClassifier if several else classify.FewShotClassifier
            classifier = kind(vectors=vectors, device=chosen)
        taught = lessons.Lessons.of(
            read,
            several=several,
            classes=known,
            stored=classifier.list_examples() if add else (),
            all_checked=all_checked,
        )
        if not (taught.texts or described or add):
            if taught.unchecked:
                raise InputError(f"{read.name} has only a classifier's own answers. {_CONFIRM}")
            raise InputError(f"{read.name} has no labels; fill some in, or give --classes")
        if not several:
            lessons.check_not_joined(read.name, taught.labels, [*known, *described])
        if not (taught.texts or add):
            _check_enough(described, 1 if several else 2)

        given: dict[str, Any] = {"encoder": encoder, "oov_model": oov_model, "use_names": names}
        given |= {"precision": precision, "long": long, "threshold": threshold}
        given |= {"false_alarms": false_alarms, "self_training": self_training}
        classifier.set_params(**classifiers.set_options(several, **given))
        pool = [*taught.unlabelled, *more]
        with common.progress("encoding", total := len(taught.texts) + len(pool)) as update:
            classifier.partial_fit(
                taught.texts,
                taught.labels,
                names=lessons.descriptions(read.names | described, known),
                unlabelled=pool or None,
                replace=add,
                progress=lambda done: update(min(done, total)),
            )
            update(total)
        before = _config(out)
        classifier.save(out, keep_previous=not add)
        kept = str(previous) if not add and before not in (None, _config(out)) else None

    report = classifier.report_
    if kept:
        common.inform(
            f"warning: this replaced the classifier in {out}, which is kept in {kept}; "
            "to add examples instead, give --add"
        )
    kinds = ("corrections", "confirmations", "unchecked", "guesses", "overruled")
    counts = {kind: getattr(taught, kind) for kind in kinds}
    record = {"out": str(out), **asdict(report), "previous": kept, **counts}
    lines = _rows_taken(taught) if add or any(counts.values()) else []
    if gone := [label for label in known if label not in classifier.classes_]:
        lines.append(f"Classes that lost their last example, and are gone: {listed(gone)}.")
    lines += [*classifiers.fit_summary(report), f"Saved in {out}."]
    if report.examples or report.pool:
        lines.append(
            "That folder holds your training texts. `fastfs export` makes one without them, to "
            "hand on."
        )
    common.emit(record, "\n".join(lines), as_json)


def _rows_taken(taught: "Lessons") -> list[str]:
    """Say how many of the file's rows were learned, and how many answers were not."""
    lines = [f"Labelled rows: {len(taught.texts):,}."] if taught.texts or taught.unlabelled else []
    if taught.corrections or taught.confirmations or taught.guesses:
        confirmed = taught.confirmations + taught.guesses
        lines[0] += f" Corrected answers: {taught.corrections:,}. Confirmed: {confirmed:,}."
    if taught.unchecked:
        lines += [
            f"Unchecked answers, whose labels are not learned: {taught.unchecked:,}.",
            _CONFIRM,
        ]
    if taught.overruled:
        lines.append(f"Unchanged answers that yield to your own label: {taught.overruled:,}.")
    return lines


def _config(folder: Path) -> bytes | None:
    """Read a saved model's config, or return None if the folder has none."""
    from fastfs.storage import model_files

    files = model_files(folder)
    return files[0].read_bytes() if len(files) == 2 else None


def _described(file: str | None, typed: list[str], encoding: str) -> dict[str, str]:
    from fastfs.labelling.descriptions import read_descriptions
    from fastfs.text.documents import as_label

    found = read_descriptions(file, encoding) if file else {}
    for each in typed:
        name, _, words = each.partition("=")
        if not as_label(name):
            raise InputError(f"--class {each!r} has no name")
        found[as_label(name)] = words.strip()
    return found


def _check_enough(described: dict[str, str], least: int) -> None:
    """For a classifier that has nothing else to go by."""
    for name, words in described.items():
        if not any(map(str.isalpha, words or name)):
            raise InputError(f"the class {name!r} has no examples, so describe it in words")
    if len(described) < least:
        raise InputError("name two classes or more")


def _texts(path: str, text_column: str | None, encoding: str) -> list[str]:
    """The labelled file's --text-column holds for other tables, but not for one text per line."""
    from fastfs.labelling.labelled import read_stored_texts
    from fastfs.text.streams import format_suffix

    column = None if format_suffix(path) in (".txt", "") else text_column
    return read_stored_texts(path, column, encoding)
