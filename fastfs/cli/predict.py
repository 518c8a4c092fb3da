"""fastfs predict"""

import io
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Encoding, Json, Seed, TextColumnName
from fastfs.cli.fit import Threshold, Vectors
from fastfs.cli.outputs import check_outputs

_COLUMNS = ("text", "label", "probability")


def predict(
    model_dir: Annotated[Path, typer.Argument(help="A folder that `fastfs fit` saved.")],
    file: Annotated[
        str, typer.Argument(help="A table with a text column, or a text a line; - for stdin.")
    ] = "-",
    threshold: Threshold = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the nearest examples and the words' weights.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write the explanations as a page.")
    ] = None,
    neighbours: Annotated[int, typer.Option(min=0, help="Examples in an explanation.")] = 3,
    encoder: Annotated[
        str | None, typer.Option(help="Where the sentence model is, if it has moved.")
    ] = None,
    vectors: Vectors = None,
    text_column: TextColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Label texts. Prints CSV with each text, its label and that label's probability."""
    from fastfs import storage
    from fastfs.classify import explanations, saving
    from fastfs.text import read_documents, write_csv

    chosen = common.pick_device(device)
    saving.check_kind(model_dir)  # before waiting on stdin
    check_outputs({"--html": html}, [file, model_dir])
    if file == "-" and sys.stdin.isatty():
        common.inform("Type a text a line, then Ctrl-D.")
    texts = read_documents(file, text_column=text_column, encoding=encoding, labelled=False).raw
    classifier, kept, sources = saving.load(
        model_dir, encoder=encoder, vectors=vectors, device=chosen
    )
    check_outputs({"--html": html}, sources.values())
    with common.progress("predicting", len(texts)) as update:
        predictions = list(
            classifier.predict(
                texts,
                threshold=kept.threshold if threshold is None else threshold,
                declined=kept.declined,
                neighbours=neighbours if explain or html else None,
                progress=update,
            )
        )

    if html:
        with storage.atomic_write(html) as page:
            page.write(explanations.as_html(predictions))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, so that no text is lost
    if as_json:
        rows = [
            asdict(each) if explain else {name: getattr(each, name) for name in _COLUMNS}
            for each in predictions
        ]
        common.emit(rows, "", as_json)
    elif explain:
        typer.echo("\n\n".join(map(explanations.as_text, predictions)))
    else:
        cells = [(each.text, each.label, f"{each.probability:.4f}") for each in predictions]
        if sys.stdout.isatty():
            shown = explanations.one_line
            cells = [(shown(text), label and shown(str(label)), p) for text, label, p in cells]
        write_csv(sys.stdout, _COLUMNS, cells)
