"""Turns what a user can mend into one line on stderr, and exit status 2."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import typer

from fastfs.cli.flags import with_flags
from fastfs.errors import InputError

_SIZES = ("episodes", "batch", "batch-size", "way", "shot", "query", "max-tokens", "width", "rows")


@contextmanager
def reported(flags: set[str]) -> Iterator[None]:
    """Word errors and warnings for a command that has `flags`."""

    def line(kind: str, message: object) -> str:
        return f"{kind}: {with_flags(str(message), flags)}"

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return line("warning", record.getMessage())

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.getLogger("fastfs").addHandler(handler)
    warnings.formatwarning = lambda message, *_, **__: line("warning", message) + "\n"
    try:
        try:
            yield
        finally:
            _flush()
    except Exception as error:
        if (cause := _cause(error, flags)) is None:
            raise
        typer.echo(line("error", cause), err=True)
        sys.exit(2)
    finally:
        logging.getLogger("fastfs").removeHandler(handler)


def _cause(error: Exception, flags: set[str]) -> str | None:
    """The message for an error; None for a fault of ours, which keeps its traceback."""
    if isinstance(error, InputError):
        return str(error)
    # On a CPU, torch's allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        sizes = [f"--{size}" for size in _SIZES if f"--{size}" in flags]
        given = [word.partition("=")[0] for word in sys.argv]
        lower = " or ".join([flag for flag in sizes if flag in given] or sizes)
        return "there is not enough memory; " + (f"lower {lower}" if lower else "use fewer rows")
    if isinstance(error, OverflowError):
        return f"a number is too large ({error})"
    if isinstance(error, OSError):
        return f"cannot use {error.filename or 'the input or output'}: {error.strerror or error}"
    return None


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes again
        if not isinstance(error, BrokenPipeError):
            raise
