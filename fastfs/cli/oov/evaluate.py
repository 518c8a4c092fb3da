"""fastfs oov eval: score a model beside the baselines."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Json, Seed, emit, progress
from fastfs.cli.flags import flags_of, with_flags
from fastfs.cli.groups import spreads_groups
from fastfs.cli.oov.common import Pretokenized, SavedModel


@dataclass(frozen=True)
class TaskOptions:
    """Reading the task"""

    min_count: Annotated[
        int, typer.Option(help="For held-out, test words that occur at least this often.")
    ] = 50
    pretokenized: Pretokenized = False
    encoding: Annotated[
        str | None, typer.Option(help="Text encoding. Default: UTF-8, or Latin-1 for chimera.")
    ] = None
    seed: Seed = 0


@spreads_groups
def evaluate(
    context: typer.Context,
    saved: SavedModel,
    task: Annotated[
        Literal["held-out", "chimera", "nonce", "crw", "tagging"], typer.Argument(metavar="TASK")
    ],
    path: Annotated[list[str], typer.Argument(help="The task's folder or file.")],
    options: TaskOptions,
    as_json: Json = False,
) -> None:
    """Score a model beside the baselines. TASK is held-out, chimera, nonce, crw or tagging.

    \b
    Example, with a model that `fastfs oov train` made from corpus.txt:
      fastfs oov eval model held-out corpus.txt
    """
    from fastfs.oov.benchmarks.scores import markdown_table

    model = saved.load()
    with progress("Scoring", None) as update:
        report = fastfs.oov.evaluate(model, task, path, progress=update, **vars(options))
    scores = {
        method: {name: {"value": s.value, "interval": s.interval} for name, s in row.items()}
        for method, row in report.scores.items()
    }
    flags = flags_of(context.find_root().command, ["oov", "train"])
    missing = {name: with_flags(why, flags) for name, why in report.missing.items()}
    lines = [f"{report.summary}. ± is half a 95% bootstrap interval.\n"]
    lines += [markdown_table(report.scores), *(f"No {m}: {why}." for m, why in missing.items())]
    value = {"task": task, "summary": report.summary, "scores": scores, "missing": missing}
    emit(value, "\n".join(lines), as_json)
