"""fastfs oov train: train HiCE on a corpus."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Device, Json, pick_device, progress
from fastfs.cli.groups import spreads_groups
from fastfs.cli.oov import common
from fastfs.errors import InputError

_WEIGHTS = {"mixed": {}, "cosine": {"contrastive": 0.0}, "contrastive": {"cosine": 0.0}}


@dataclass(frozen=True)
class Training(common.RunOptions):
    """Training"""

    vectors: Annotated[
        str | None, typer.Option(help="A vector file or folder. Default: train skip-gram first.")
    ] = None
    max_steps: common.MaxSteps = 10_000
    max_minutes: Annotated[
        float | None, typer.Option(help="End the steps after this long, with a finished model.")
    ] = None
    rate: common.Rate = 4e-3
    min_count: common.MinCount = 16
    dim: Annotated[int, typer.Option(help="Width of the skip-gram vectors.")] = 100
    fasttext: Annotated[
        bool, typer.Option("--fasttext", help="Also train the FastText baseline, for eval.")
    ] = False


@dataclass(frozen=True)
class Network:
    """The network"""

    linear_path: Annotated[
        bool, typer.Option(help="Add a weighted mean of the context words, which the paper lacks.")
    ] = True
    morphology: Annotated[
        Literal["concat", "gate", "none"],
        typer.Option(
            help="How spelling joins the contexts. gate mixes them by the number of contexts, "
            "and none reads no spelling."
        ),
    ] = "concat"
    ngrams: Annotated[
        bool | None,
        typer.Option(
            help="Spell by the known words' n-grams, or by the paper's character CNN. "
            "Default: n-grams, with the linear path and --morphology concat."
        ),
    ] = None
    width: Annotated[int, typer.Option(help="Width of the transformer blocks, with n-grams.")] = 32
    blocks: Annotated[int, typer.Option(help="Transformer blocks in each of the 2 stacks.")] = 1
    heads: Annotated[int, typer.Option(help="Attention heads.")] = 2
    dropout: Annotated[float, typer.Option(help="Dropout on the residual branches.")] = 0.0


@spreads_groups
def train(
    context: typer.Context,
    corpus: common.Corpus,
    run: Training,
    network: Network,
    reading: common.Reading,
    loss: Annotated[
        Literal["mixed", "cosine", "contrastive"],
        typer.Option(help="mixed is the sum of the others. The paper's is cosine."),
    ] = "mixed",
    shots: Annotated[
        str,
        typer.Option(
            help="Contexts per word: one number, or a range from which each word draws K in "
            "proportion to 1/K."
        ),
    ] = "1-10",
    exclude: Annotated[
        list[Path] | None,
        typer.Option(help="Never train on the first word of any line of this file."),
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train HiCE on a corpus. Run it again to resume after an interruption.

    \b
    Example, with a sentence or a paragraph on each line of corpus.txt:
      fastfs oov train corpus.txt --vectors glove.txt --max-steps 500 --out model
    """
    if not (limits := re.fullmatch(r"(\d+)(?:-(\d+))?", shots)):
        raise InputError(f"--shots must be a number or a range such as 1-10; got {shots!r}")
    with common.notes(context), progress("Training", run.max_steps) as update:
        model = fastfs.oov.train(
            reading.texts(corpus),
            config=fastfs.oov.HiCEConfig(**vars(network)),
            objective=fastfs.oov.Objective(**_WEIGHTS[loss]),
            shots=(int(limits[1]), int(limits[2] or limits[1])),
            exclude=fastfs.oov.files.read_first_words(exclude or (), reading.encoding),
            device=pick_device(device),
            progress=update,
            **vars(run),
        )
    common.report_training(model, run.out, as_json)
