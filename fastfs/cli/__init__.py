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
from fastfs.cli.sections import add_command
from fastfs.episodes import ranks

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
add_command(
    app, "fit", fit.fit, "--out --add --unlabelled --classes --class --multi-label --tune --encoder"
)
add_command(app, "predict", predict.predict, "--out --explain")
add_command(app, "suggest", suggest.suggest, "--out --count")
add_command(app, "score", score.score, "--html --out")
add_command(app, "examples", examples.examples, "--out --class --unlabelled")
add_command(app, "remove", remove.remove, "--text --class --unlabelled")
add_command(app, "export", export.export, "--out")
add_command(app, "embed", embed.embed, "--out --encoder --prompt")
add_command(app, "train", train.train, "--out --model --vectors --splits --way --shot --query")
add_command(app, "eval", evaluate.evaluate, "--way --shot --query --episodes --splits --part")
add_command(
    app,
    "compare",
    compare.compare,
    "--model --vectors --features --splits --way --shot --query --suite --out",
)
app.add_typer(oov.app, name="oov")
add_command(app, "profile", profile.profile, "--backward --batch --seconds")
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

    To label texts with your own classes, `fit` a classifier, `predict` with it and `score` it.
    To study a few-shot method on classes that it has never seen, `train`, `eval` or `compare` it.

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
