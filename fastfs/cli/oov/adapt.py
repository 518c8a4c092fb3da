"""fastfs oov adapt: move a model to another domain."""

from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Device, Encoding, Json, Overwrite, Seed, progress
from fastfs.cli.oov.common import (
    BatchSize,
    Bf16,
    Corpus,
    MaxSteps,
    MinCount,
    ModelDir,
    Moved,
    Out,
    Pretokenized,
    Rate,
    load_model,
    notes,
    report_training,
)
from fastfs.overwriting import check_outputs
from fastfs.storage import check_folder


def adapt(
    context: typer.Context,
    model_dir: ModelDir,
    new_corpus: Corpus,
    out: Out,
    method: Annotated[Literal["maml", "finetune"], typer.Option(help="How to adapt.")] = "maml",
    second_order: Annotated[
        bool, typer.Option("--second-order", help="Differentiate through MAML's inner steps.")
    ] = False,
    max_steps: MaxSteps = 200,
    batch: BatchSize = 64,
    rate: Rate = 5e-4,
    inner_steps: Annotated[int, typer.Option(help="MAML's steps on source episodes.")] = 4,
    inner_rate: Annotated[
        float, typer.Option(min=0, help="The learning rate of MAML's inner steps.")
    ] = 5e-4,
    min_count: MinCount = 6,
    bf16: Bf16 = False,
    vectors: Moved = None,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Adapt a model to text from another domain.

    \b
    Example, with a model from `fastfs oov train`:
      fastfs oov adapt model notes.txt --out adapted
    """
    from fastfs.oov.files import read_texts

    check_folder(out)
    check_outputs({"--out": out}, [model_dir])
    model = load_model(model_dir, vectors, device)
    with notes(context), progress("Adapting", max_steps) as update:
        model = fastfs.oov.adapt(
            model,
            read_texts(new_corpus, encoding=encoding, pretokenized=pretokenized),
            out=out,
            overwrite=overwrite,
            method=method,
            second_order=second_order,
            max_steps=max_steps,
            batch=batch,
            rate=rate,
            inner_steps=inner_steps,
            inner_rate=inner_rate,
            min_count=min_count,
            bf16=bf16,
            seed=seed,
            progress=update,
        )
    report_training(model, out, as_json)
