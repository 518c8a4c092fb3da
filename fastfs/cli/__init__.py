"""The `fastfs` program. Each command parses its options, calls the library and prints."""

import logging
import signal
import sys
import warnings

import typer

from fastfs._version import __version__
from fastfs.cli import compare, demo, doctor, evaluate, fit, oov, predict, profile, train
from fastfs.cli.flags import with_flags
from fastfs.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
app.command("fit")(fit.fit)
app.command("predict")(predict.predict)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("compare")(compare.compare)
app.add_typer(oov.app, name="oov")
app.command("profile")(profile.profile)
app.command("doctor")(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fastfs {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Fast few-shot learning on text."""


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningFormatter())
    logging.getLogger("fastfs").addHandler(handler)
    warnings.formatwarning = lambda message, *_, **__: _line("warning", message) + "\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # keep the best weights then, too
    try:
        app(prog_name="fastfs")
    except InputError as error:
        typer.echo(_line("error", error), err=True)
        sys.exit(2)


def _line(kind: str, message: object) -> str:
    return f"{kind}: {with_flags(str(message), typer.main.get_command(app), sys.argv[1:])}"


class _WarningFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _line("warning", record.getMessage())
