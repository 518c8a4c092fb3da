"""fastfs fit"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import common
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
from fastfs.cli.outputs import check_outputs
from fastfs.cli.train import OovModel
from fastfs.errors import InputError

if TYPE_CHECKING:
    from fastfs.classify.model import FitReport

Vectors = Annotated[
    str | None, typer.Option(help="Where a signature model's vectors are, if they have moved.")
]
Threshold = Annotated[
    float | None,
    typer.Option(min=0, max=1, metavar="P", help="Give no label below this probability."),
]


def fit(
    file: Annotated[
        str, typer.Argument(help="Texts and labels: CSV, JSON Lines, xlsx or Parquet; - for stdin.")
    ],
    out: Annotated[
        Path,
        typer.Option(help="The folder to save in. A classifier there is kept in OUT/previous."),
    ],
    add: Annotated[
        bool, typer.Option("--add", help="Add the examples to the classifier in --out.")
    ] = False,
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
    unlabelled: Annotated[
        list[str] | None, typer.Option(help="More of your texts, for --oov-model. Repeatable.")
    ] = None,
    names: Annotated[
        bool | None,
        typer.Option(help="Use each class's name as an example. Default: if that helps."),
    ] = None,
    threshold: Threshold = None,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Fit a classifier to a few labelled examples a class, and save it."""
    from fastfs import storage
    from fastfs.classify import FewShotClassifier, saving
    from fastfs.locks import locked
    from fastfs.text import read_documents

    chosen = common.pick_device(device)
    if add and (precision or long):
        raise InputError("--add keeps the classifier's --precision and --long, so leave them out")
    previous = out / saving.PREVIOUS
    storage.check_writable(out, saving.KIND)
    if not add and storage.model_files(out):
        storage.check_writable(previous, saving.KIND)
    check_outputs({"--out": out}, [encoder])
    documents = read_documents(
        file, text_column=text_column, label_column=label_column, encoding=encoding
    )
    labels: list[Any] = [documents.classes[code] for code in documents.labels.tolist()]
    pairs = zip(documents.classes, documents.class_names, strict=True)
    named: dict[Any, str] = {label: name for label, name in pairs if name != label}
    more = [text for path in unlabelled or () for text in _texts(path, text_column, encoding)]

    given = {"encoder": encoder, "oov_model": oov_model, "use_names": names, "threshold": threshold}
    given |= {"precision": precision, "long": long}
    # Held from loading to saving, or one of two overlapping runs would lose its examples.
    with locked(out), common.progress("encoding", len(labels)) as update:
        classifier = FewShotClassifier(vectors=vectors, device=chosen)
        if add:
            classifier = FewShotClassifier.load(
                out, encoder=encoder, vectors=vectors, device=chosen
            )
            if own := _as_numbers(documents.classes, classifier.classes_.tolist(), out):
                labels, named = [own[each] for each in labels], {own[k]: named[k] for k in named}
        classifier.set_params(**{name: value for name, value in given.items() if value is not None})
        classifier.partial_fit(
            documents.raw,
            labels,
            names=named,
            unlabelled=more if unlabelled else None,
            progress=lambda done: update(min(done, len(labels))),
        )
        update(len(labels))
        before = _config(out)
        classifier.save(out, keep_previous=not add)
        kept = str(previous) if not add and before not in (None, _config(out)) else None
    if kept:
        common.inform(
            f"warning: this replaced the classifier in {out}, which is kept in {kept}; "
            "to add examples instead, give --add"
        )
    report = classifier.report_
    record = {"out": str(out), **asdict(report), "previous": kept}
    common.emit(record, _summary(report, out), as_json)


def _config(folder: Path) -> bytes | None:
    """That of a whole model, which names its tensors by their checksum."""
    from fastfs.storage import model_files

    files = model_files(folder)
    return files[0].read_bytes() if len(files) == 2 else None


def _as_numbers(labels: list[str], classes: list[Any], out: Path) -> dict[str, Any] | None:
    """Each label's class, if the classes are numbers, as they may be from Python."""
    from fastfs.text.labels import unify_labels

    if isinstance(classes[0], str):
        return None
    spelled = {str(label): label for label in classes}
    unified = unify_labels(labels, known=spelled)
    if new := set(unified) - set(spelled):
        raise InputError(
            f"the classes of {out} are numbers, and a file's labels are text; add the new "
            f"class {min(new)!r} with partial_fit in Python"
        )
    return {label: spelled[each] for label, each in zip(labels, unified, strict=True)}


def _summary(report: "FitReport", out: Path) -> str:
    sizes = report.class_sizes
    each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
    lines = [f"Fitted {report.examples:,} examples in {len(sizes):,} classes ({each} a class)."]
    if report.repeated:
        lines.append(f"Rows that repeat an example, which counts once: {report.repeated:,}.")
    if report.inferred_words:
        lines.append(f"Missing words that were inferred: {report.inferred_words:,}.")
    if report.uses_names:
        lines.append("The class names serve as examples too.")
    if report.loo_accuracy is None:
        lines.append("No estimate of accuracy: that needs a class with two examples.")
    else:
        partial = f", without the classes of one example ({sizes.count(1):,})" if 1 in sizes else ""
        lines.append(f"Leave-one-out accuracy: {report.loo_accuracy:.1%}{partial}.")
    return "\n".join([*lines, f"Saved in {out}."])


def _texts(path: str, text_column: str | None, encoding: str) -> list[str]:
    """The labelled file's --text-column holds for other tables, but not for a text a line."""
    from fastfs.text import read_documents
    from fastfs.text.files.streams import format_suffix

    column = None if format_suffix(path) in (".txt", "") else text_column
    return read_documents(path, text_column=column, encoding=encoding, labelled=False).raw
