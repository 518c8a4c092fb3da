"""fastfs oov train: train HiCE on a corpus."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Device, Encoding, Json, Overwrite, Seed, pick_device, progress
from fastfs.cli.oov.common import (
    BatchSize,
    Bf16,
    Corpus,
    MaxSteps,
    MinCount,
    Out,
    Pretokenized,
    Rate,
    notes,
    report_training,
)
from fastfs.errors import InputError

_WEIGHTS = {"mixed": {}, "cosine": {"contrastive": 0.0}, "contrastive": {"cosine": 0.0}}


def train(
    context: typer.Context,
    corpus: Corpus,
    out: Out,
    vectors: Annotated[
        str | None, typer.Option(help="A vector file or folder. Default: train skip-gram first.")
    ] = None,
    max_steps: MaxSteps = 10_000,
    max_minutes: Annotated[
        float | None, typer.Option(help="End the steps after this long, with a finished model.")
    ] = None,
    loss: Annotated[
        Literal["mixed", "cosine", "contrastive"], typer.Option(help="The paper's is cosine.")
    ] = "mixed",
    linear_path: Annotated[bool, typer.Option(help="The paper has no linear path.")] = True,
    morphology: Annotated[
        Literal["concat", "gate", "none"], typer.Option(help="How spelling joins the contexts.")
    ] = "concat",
    ngrams: Annotated[
        bool | None,
        typer.Option(
            help="Spell by the known words' n-grams, or by the paper's character CNN. "
            "Default: n-grams, with the linear path and --morphology concat."
        ),
    ] = None,
    width: Annotated[int, typer.Option(help="Width of the transformer blocks, with n-grams.")] = 32,
    shots: Annotated[str, typer.Option(help="Contexts per word: a range, or one number.")] = "1-10",
    blocks: Annotated[int, typer.Option(help="Transformer blocks in each of the 2 stacks.")] = 1,
    heads: Annotated[int, typer.Option(help="Attention heads.")] = 2,
    dropout: Annotated[float, typer.Option(help="Dropout on the residual branches.")] = 0.0,
    batch: BatchSize = 64,
    rate: Rate = 4e-3,
    min_count: MinCount = 16,
    exclude: Annotated[
        list[Path] | None,
        typer.Option(help="Never train on the first word of any line of this file."),
    ] = None,
    dim: Annotated[int, typer.Option(help="Width of the skip-gram vectors.")] = 100,
    fasttext: Annotated[
        bool, typer.Option("--fasttext", help="Also train the FastText baseline, for eval.")
    ] = False,
    bf16: Bf16 = False,
    pretokenized: Pretokenized = False,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train HiCE on a corpus. Run it again to resume after an interruption.

    \b
    Example, with a sentence or a paragraph on each line of corpus.txt:
      fastfs oov train corpus.txt --vectors glove.txt --max-steps 500 --out model
    """
    from fastfs.oov.files import read_first_words, read_texts

    if not (limits := re.fullmatch(r"(\d+)(?:-(\d+))?", shots)):
        raise InputError(f"--shots must be a number or a range such as 1-10; got {shots!r}")
    config = fastfs.oov.HiCEConfig(
        blocks=blocks,
        heads=heads,
        dropout=dropout,
        morphology=morphology,
        linear_path=linear_path,
        ngrams=ngrams,
        width=width,
    )
    with notes(context), progress("Training", max_steps) as update:
        model = fastfs.oov.train(
            read_texts(corpus, encoding=encoding, pretokenized=pretokenized),
            vectors=vectors,
            out=out,
            overwrite=overwrite,
            config=config,
            objective=fastfs.oov.Objective(**_WEIGHTS[loss]),
            max_steps=max_steps,
            max_minutes=max_minutes,
            batch=batch,
            rate=rate,
            shots=(int(limits[1]), int(limits[2] or limits[1])),
            min_count=min_count,
            exclude=read_first_words(exclude or (), encoding),
            dim=dim,
            fasttext=fasttext,
            bf16=bf16,
            seed=seed,
            device=pick_device(device),
            progress=update,
        )
    report_training(model, out, as_json)
