"""fastfs train"""

from pathlib import Path
from typing import Annotated

import typer

from fastfs.cli import common, episodes
from fastfs.cli.groups import spreads_groups


@spreads_groups
def train(
    data: episodes.Data,
    out: Annotated[Path, typer.Option(help="The folder to save the model in.")],
    *,
    model: Annotated[
        str,
        typer.Option(
            help="signatures, signatures-plus, or parts as in idf+ridge or file.py:Name+ridge."
        ),
    ] = "signatures",
    splits: Annotated[
        str | None,
        typer.Option(
            help="A JSON file (FILE:2 is its second split) or a name. Default: drawn from --seed."
        ),
    ] = None,
    head: episodes.HeadOptions,
    inputs: episodes.InputOptions,
    features: episodes.Features = None,
    oov_model: common.OovModel = None,
    sizes: episodes.EpisodeOptions,
    training: episodes.TrainingOptions,
    file: episodes.DataFile,
    overwrite: common.Overwrite = False,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Train a model on episodes, and test it on other classes.

    An episode is a small task with --way classes and --shot labelled rows per class.
    The model is saved in --out. A run that was killed resumes when it is started again.
    A finished model there is replaced only with --overwrite.

    \b
    Example:
      fastfs train demo --model sentence+ridge --shot 1-5 --query 10 --dirichlet 2 --out runs/demo
    """
    from fastfs.experiments.folders import train_and_test
    from fastfs.experiments.settings import DataEntry

    settings = episodes.settings_of(head, inputs, sizes, training, file)
    with common.ranks_on(device) as chosen, common.progress("training", None) as update:
        run = train_and_test(
            DataEntry(path=data, splits=splits, features=features, seed=seed, **settings),
            model,
            out,
            oov_model=oov_model,
            overwrite=overwrite,
            device=chosen,
            may_use_cpu=device == "auto",
            progress=lambda done, total, note: update(done, note, total),
            inform=common.inform,
        )
    common.emit(run.to_json(), str(run), as_json)
