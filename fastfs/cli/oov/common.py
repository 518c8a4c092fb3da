"""Options and steps that the `oov` commands share."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import fastfs
from fastfs.cli.common import emit, inform, pick_device
from fastfs.cli.flags import flags_of, with_flags

ModelDir = Annotated[Path, typer.Argument(help="A folder made by `oov train` or `oov adapt`.")]
Corpus = Annotated[list[str], typer.Argument(help="Text files, or folders of *.txt files.")]
TextFile = Annotated[str, typer.Argument(help="One sentence or paragraph per line; - for stdin.")]
Out = Annotated[Path, typer.Option(help="The folder to save the model in.")]
Moved = Annotated[str | None, typer.Option(help="Where the model's vectors are, if they moved.")]
Pretokenized = Annotated[
    bool, typer.Option("--pretokenized", help="Split the text at white space only, and keep case.")
]
Spelling = Annotated[bool, typer.Option(help="Show the model each word's spelling.")]
MaxContexts = Annotated[int, typer.Option(help="Use at most this many occurrences of a word.")]
MaxSteps = Annotated[int, typer.Option(help="Optimiser steps.")]
BatchSize = Annotated[int, typer.Option(help="Words per step.")]
Rate = Annotated[float, typer.Option(help="The peak learning rate.")]
MinCount = Annotated[int, typer.Option(help="Use words that occur at least this often.")]
Bf16 = Annotated[bool, typer.Option("--bf16", help="Multiply in bfloat16, if that is fast here.")]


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


def load_model(folder: Path, vectors: str | None, device: str) -> "fastfs.oov.Embedder":
    return fastfs.oov.Embedder.load(folder, vectors=vectors, device=pick_device(device))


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
