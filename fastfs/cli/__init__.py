"""The `fastfs` program. Each command parses its options, calls the library and prints."""

import signal
import sys

import typer

from fastfs._version import __version__
from fastfs.cli import (
    compare,
    demo,
    doctor,
    embed,
    evaluate,
    examples,
    export,
    failures,
    fit,
    oov,
    predict,
    profile,
    remove,
    score,
    suggest,
    train,
)
from fastfs.cli.flags import flags_of
from fastfs.episodes import ranks

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
app.command("fit")(fit.fit)
app.command("predict")(predict.predict)
app.command("suggest")(suggest.suggest)
app.command("score")(score.score)
app.command("examples")(examples.examples)
app.command("remove")(remove.remove)
app.command("export")(export.export)
app.command("embed")(embed.embed)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("compare")(compare.compare)
app.add_typer(oov.app, name="oov")
app.command("profile")(profile.profile)
app.command("doctor")(doctor.doctor)

_SHARED = ("train", "eval", "compare", "embed")  # among the ranks of a torchrun job


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fastfs {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Fast few-shot learning on text.

    \b
    Examples:
      fastfs demo
      fastfs fit demo --out model
      fastfs predict model demo --out answers.xlsx
    """
    name = context.invoked_subcommand
    if name not in _SHARED and ranks.spare():
        typer.echo(
            f"{name} runs in one process, so this rank of torchrun leaves it to rank 0", err=True
        )
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # keep the best weights then, too
    program = typer.main.get_command(app)
    with failures.reported(flags_of(program, sys.argv[1:])):
        program(prog_name="fastfs")
