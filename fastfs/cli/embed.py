"""fastfs embed"""

from pathlib import Path
from typing import Annotated

import torch
import typer

from fastfs.cli import common
from fastfs.cli.common import (
    Device,
    Encoding,
    Json,
    Long,
    Overwrite,
    Precision,
    Seed,
    TextColumnName,
)
from fastfs.episodes.ranks import Ranks, launched
from fastfs.errors import InputError
from fastfs.overwriting import check_outputs


def embed(
    file: Annotated[
        str, typer.Argument(help="A table with a text column, or one text per line; - for stdin.")
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The .npy file to write.")],
    encoder: Annotated[
        str | None,
        typer.Option(help="A sentence model's hub name or folder. Default: all-MiniLM-L6-v2."),
    ] = None,
    precision: Precision = None,
    prompt: Annotated[
        str | None, typer.Option(help="One of the model's prompts, or text to put before each.")
    ] = None,
    long: Long = None,
    text_column: TextColumnName = None,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write each text's sentence vector as a row of a table.

    The table is a .npy file of float32 numbers.

    \b
    Example:
      fastfs embed demo --out vectors.npy
    """
    from fastfs.encoders import streaming
    from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
    from fastfs.text.documents import read_texts

    if out.suffix.lower() != ".npy":
        raise InputError(f"--out must end in .npy; got {out}")
    if file == "-" and launched():
        raise InputError("every rank reads the texts, so give a file in place of stdin")
    check_outputs({"--out": out}, [file, encoder], overwrite=overwrite)
    texts = read_texts(file, text_column, encoding)
    with common.ranks_on(device) as chosen, streaming.counted(texts) as (count, texts):
        ranks, name = Ranks.of(sharded=True), encoder or DEFAULT_SENTENCE_MODEL

        def opened(precision: str) -> SentenceEncoder:
            return SentenceEncoder(
                name, precision=precision, device=chosen, prompt=prompt, long=long or "truncate"
            )

        model = opened(precision or "auto")
        agreed = "int8" if ranks.agree(int(model.precision == "int8")) else "float32"
        if agreed != model.precision:  # "auto" may choose otherwise on another machine
            model = opened(agreed)
        with common.progress("encoding", count) as update:
            streaming.write_vectors(model, texts, count, out, ranks, update)
        truncated = int(ranks.add_up(torch.tensor(model.truncated)))
    record = {"out": str(out), "texts": count, "dim": model.dim, "truncated": truncated}
    record |= {"encoder": model.identity(), "runs_on": model.runs_on}
    lines = [
        f"Wrote {count:,} vectors of {model.dim} numbers to {out}.",
        f"Encoder: {model.name}, {model.precision}, on {model.runs_on}.",
    ]
    if truncated:
        lines.append(f"Texts that were cut at {model.max_tokens} tokens: {truncated:,}.")
    common.emit(record, "\n".join(lines), as_json)
