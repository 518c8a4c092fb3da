"""fastfs oov adapt: move a model to another domain."""

from dataclasses import dataclass
from typing import Annotated, Literal

import typer

import fastfs
from fastfs.cli.common import Json, progress
from fastfs.cli.groups import spreads_groups
from fastfs.cli.oov import common
from fastfs.overwriting import check_outputs
from fastfs.storage import check_folder


@dataclass(frozen=True)
class Adaptation(common.RunOptions):
    """Adapting"""

    method: Annotated[
        Literal["maml", "finetune"],
        typer.Option(
            help="finetune descends the new text's loss. maml does so after a few steps "
            "on contexts that the model kept from its first text."
        ),
    ] = "maml"
    second_order: Annotated[
        bool, typer.Option("--second-order", help="Differentiate through MAML's inner steps.")
    ] = False
    max_steps: common.MaxSteps = 200
    rate: common.Rate = 5e-4
    inner_steps: Annotated[int, typer.Option(help="MAML's steps on source episodes.")] = 4
    inner_rate: Annotated[
        float, typer.Option(min=0, help="The learning rate of MAML's inner steps.")
    ] = 5e-4
    min_count: common.MinCount = 6


@spreads_groups
def adapt(
    context: typer.Context,
    saved: common.SavedModel,
    new_corpus: common.Corpus,
    run: Adaptation,
    reading: common.Reading,
    as_json: Json = False,
) -> None:
    """Adapt a model to text from another domain.

    \b
    Example, with a model from `fastfs oov train`:
      fastfs oov adapt model notes.txt --out adapted
    """
    check_folder(run.out)
    check_outputs({"--out": run.out}, [saved.model_dir])
    model = saved.load()
    with common.notes(context), progress("Adapting", run.max_steps) as update:
        model = fastfs.oov.adapt(model, reading.texts(new_corpus), progress=update, **vars(run))
    common.report_training(model, run.out, as_json)
