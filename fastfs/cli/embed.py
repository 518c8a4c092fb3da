"""fastfs embed"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common
from fastfs.cli.classifiers import given
from fastfs.cli.groups import EncoderOptions, TextFile, spreads_groups


@spreads_groups
def embed(
    file: Annotated[
        str, typer.Argument(help="A table with a text column, or one text per line; - for stdin.")
    ],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The .npy file to write.")],
    encoder: Annotated[
        str | None,
        typer.Option(help="An encoder's hub name or folder. Default: all-MiniLM-L6-v2."),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help="One of the model's prompts, or text to put before each.")
    ] = None,
    *,
    running: EncoderOptions,
    reading: TextFile,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Write each text's sentence vector as a row of a table.

    The table is a .npy file of float32 numbers.

    \b
    Example:
      fastfs embed demo --out vectors.npy
    """
    from fastfs.encoders.streaming import embed_file
    from fastfs.overwriting import check_outputs

    check_outputs({"--out": out}, [file, encoder], overwrite=overwrite)
    options = given(name=encoder, prompt=prompt, **vars(running), **vars(reading))
    with common.ranks_on(device) as chosen:
        model, count, truncated = embed_file(file, out, common.progress, device=chosen, **options)
    record = {"out": str(out), "texts": count, "dim": model.dim, "truncated": truncated}
    record |= {"encoder": model.identity(), "runs_on": model.runs_on}
    lines = [
        f"Wrote {count:,} vectors of {model.dim} numbers to {out}.",
        f"Encoder: {model.name}, {model.precision}, on {model.runs_on}.",
    ]
    if truncated:
        lines.append(f"Texts that were cut at {model.max_tokens} tokens: {truncated:,}.")
    common.emit(record, "\n".join(lines), as_json)
