"""The groups of options that the `oov` commands share. Their names are the library's."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import fastfs
from fastfs.cli.common import Device, Encoding, Overwrite, Seed, emit, inform, pick_device
from fastfs.cli.flags import flags_of, with_flags

Corpus = Annotated[list[str], typer.Argument(help="Text files, or folders of *.txt files.")]
TextFile = Annotated[str, typer.Argument(help="One sentence or paragraph per line; - for stdin.")]
Pretokenized = Annotated[
    bool, typer.Option("--pretokenized", help="Split the text at white space only, and keep case.")
]
MaxContexts = Annotated[int, typer.Option(help="Use at most this many occurrences of a word.")]
MaxSteps = Annotated[int, typer.Option(help="Optimiser steps.")]
Rate = Annotated[float, typer.Option(help="The peak learning rate.")]
MinCount = Annotated[int, typer.Option(help="Use words that occur at least this often.")]


@dataclass(frozen=True)
class SavedModel:
    """The model"""

    model_dir: Annotated[Path, typer.Argument(help="A folder made by `oov train` or `oov adapt`.")]
    vectors: Annotated[
        str | None, typer.Option(help="Where the model's vectors are, if they moved.")
    ] = None
    device: Device = "auto"

    def load(self) -> "fastfs.oov.Embedder":
        device = pick_device(self.device)
        return fastfs.oov.Embedder.load(self.model_dir, vectors=self.vectors, device=device)


@dataclass(frozen=True)
class Reading:
    """Reading the text"""

    pretokenized: Pretokenized = False
    encoding: Encoding = "utf-8"

    def texts(self, paths: list[str]) -> Iterable[Any]:
        return fastfs.oov.files.read_texts(paths, **vars(self))


@dataclass(frozen=True)
class NewWords:
    """Choosing the new words"""

    min_count: Annotated[
        int, typer.Option(min=1, help="Leave out new words that occur less often than this.")
    ] = 1
    numbers: Annotated[
        bool, typer.Option(help="Count numbers, such as 3.75, among the new words.")
    ] = True
    compounds: Annotated[
        bool, typer.Option("--compounds", help="Keep words with hyphens, such as IL-2, whole.")
    ] = False


@dataclass(frozen=True)
class Inference:
    """Inferring a vector"""

    morphology: Annotated[bool, typer.Option(help="Show the model each word's spelling.")] = True
    max_contexts: MaxContexts = 64


@dataclass(frozen=True)
class RunOptions:
    """Training"""

    out: Annotated[Path, typer.Option(help="The folder to save the model in.")]
    overwrite: Overwrite = False
    batch: Annotated[int, typer.Option(help="Words per step.")] = 64
    bf16: Annotated[
        bool,
        typer.Option(
            "--bf16",
            help="Multiply in bfloat16: faster with AVX-512 BF16 or AMX, and far slower without.",
        ),
    ] = False
    seed: Seed = 0


@contextmanager
def notes(context: typer.Context) -> Iterator[None]:
    """Show the library's notes on its stages as plain lines on stderr, not as warnings."""

    def divert(note: logging.LogRecord) -> bool:
        inform(with_flags(note.getMessage(), flags_of(context.command, [])))
        return False

    log = logging.getLogger("fastfs.oov")
    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(divert)
    try:
        yield
    finally:
        log.removeFilter(divert)
        log.setLevel(level)


def report_training(model: "fastfs.oov.Embedder", out: Path, as_json: bool) -> None:
    history = model.provenance.history
    first, best = history.losses[0][1], history.best_loss
    value = {"out": str(out), "steps": history.step, "best_step": history.best_step}
    lines = [
        f"Validation loss {first:.4f} at the start, {best:.4f} at step {history.best_step} "
        f"of {history.step}. Saved in {out}.",
        "Mean reciprocal rank of the validation words: "
        + "; ".join(f"{name} {mrr:.3f}" for name, mrr in Counter(history.mrr).most_common())
        + ".",
    ]
    value |= {"first_loss": first, "best_loss": best, "mrr": history.mrr}
    emit(value, "\n".join(lines), as_json)
