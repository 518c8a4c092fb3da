"""Options and output that the commands share."""

import json
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)

from fastfs.episodes import ranks
from fastfs.errors import InputError

Seed = Annotated[
    int, typer.Option(min=0, max=2**64 - 1, metavar="N", help="Seed of every random choice.")
]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N, or auto for a GPU where it helps.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Let the output replace your own file, or a finished model."),
]
Encoding = Annotated[str, typer.Option(help="Text encoding of the input files.")]
OovModel = Annotated[
    Path | None, typer.Option(help="A HiCE model, to infer the words that the vectors lack.")
]
Precision = Annotated[
    Literal["auto", "float32", "int8"] | None,
    typer.Option(help="The encoder's arithmetic. Default: auto, which prefers int8."),
]

_silent = False  # this process has joined a job, and is not its first rank


def pick_device(name: str, *, small: bool = False) -> torch.device:
    """The device that --device names. Under torchrun, a GPU without a number is this rank's own.

    Under "auto", a `small` job stays on the CPU, where it ends sooner.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N; got {name!r}")
    if name == "cpu" or (name == "auto" and (small or not torch.cuda.is_available())):
        return torch.device("cpu")
    own = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if ranks.launched() else "cuda"
    chosen = name if ":" in name else own
    if int(chosen.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {chosen}: torch finds {torch.cuda.device_count()} GPUs here")
    if cause := _why_unusable(chosen):
        if name != "auto":
            raise InputError(f"--device {name}: {cause}")
        inform(f"Using the CPU, because {cause}")
        return torch.device("cpu")
    return torch.device(chosen)


def _why_unusable(gpu: str) -> str | None:
    """Try a kernel and give any error, since torch also lists cards that it has no code for."""
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on this GPU ({str(error).splitlines()[0]})"
    return None


@contextmanager
def ranks_on(device: str) -> Iterator[torch.device]:
    """Share the work among torchrun's processes, if it started this one; only the first speaks."""
    global _silent
    _silent = ranks.launched() and os.environ["RANK"] != "0"
    if _silent:
        logging.getLogger("fastfs").setLevel(logging.ERROR)
        warnings.simplefilter("ignore")
    own = pick_device(device)
    with ranks.joined(own):
        yield own


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal. Gives `update(done, note="", total=None)`."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    hidden = _silent or not console.is_terminal
    with Progress(*columns, console=console, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, note="")
        yield lambda done, note="", total=None: bar.update(
            task, completed=done, note=note, total=total
        )


def inform(message: str) -> None:
    """Print a line on stderr, for the person watching."""
    if not _silent:
        typer.echo(message, err=True)


def emit(value: Any, text: str, as_json: bool) -> None:
    """Print the command's result on stdout."""
    if not _silent:
        typer.echo(json.dumps(value, allow_nan=False) if as_json else text)
