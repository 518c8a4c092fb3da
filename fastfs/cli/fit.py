"""fastfs fit"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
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
    out: Annotated[Path, typer.Option(help="The folder to save the classifier in.")],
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
    from fastfs.classify import FewShotClassifier, saving
    from fastfs.storage import check_writable
    from fastfs.text import read_documents
    from fastfs.text.labels import unify_labels

    chosen = common.pick_device(device)
    check_writable(out, saving.KIND)
    check_outputs({"--out": out}, [encoder])
    documents = read_documents(
        file, text_column=text_column, label_column=label_column, encoding=encoding
    )
    labels: list[Any] = [documents.classes[code] for code in documents.labels.tolist()]
    pairs = zip(documents.classes, documents.class_names, strict=True)
    named: dict[Any, str] = {label: name for label, name in pairs if name != label}
    more = [text for path in unlabelled or () for text in _texts(path, text_column, encoding)]

    classifier = FewShotClassifier(vectors=vectors, device=chosen)
    if add:
        classifier = FewShotClassifier.load(out, encoder=encoder, vectors=vectors, device=chosen)
        saved = {str(label): label for label in classifier.classes_.tolist()}
        if not isinstance(classifier.classes_[0], str):  # from Python, they may be numbers
            labels = unify_labels(labels, known=saved)
            if new := set(labels) - set(saved):
                raise InputError(
                    f"the classes of {out} are numbers, and a file's labels are text; add the new "
                    f"class {min(new)!r} with partial_fit in Python"
                )
            labels, named = [saved[each] for each in labels], {saved[k]: named[k] for k in named}
    given = {"encoder": encoder, "oov_model": oov_model, "use_names": names, "threshold": threshold}
    classifier.set_params(**{name: value for name, value in given.items() if value is not None})
    with common.progress("encoding", len(labels)) as update:
        classifier.partial_fit(
            documents.raw,
            labels,
            names=named,
            unlabelled=more if unlabelled else None,
            progress=lambda done: update(min(done, len(labels))),
        )
        update(len(labels))
    classifier.save(out)
    report = classifier.report_
    common.emit({"out": str(out), **asdict(report)}, _summary(report, out), as_json)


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
