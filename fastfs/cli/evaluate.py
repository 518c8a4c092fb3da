"""fastfs eval"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fastfs.cli import common, episodes
from fastfs.cli.groups import spreads_groups


@spreads_groups
def evaluate(
    model_dir: Annotated[Path, typer.Argument(help="A folder that `fastfs train` saved.")],
    data: episodes.Data,
    *,
    splits: Annotated[
        str | None,
        typer.Option(
            help="A JSON file (FILE:2 is its second split) or a name. Default: as in training."
        ),
    ] = None,
    part: Annotated[
        Literal["test", "val", "train", "all"] | None,
        typer.Option(help="The classes to draw from. Default: test."),
    ] = None,
    sizes: episodes.EpisodeOptions,
    even: Annotated[
        bool, typer.Option("--even", help="Drop training's --queries, --dirichlet and the like.")
    ] = False,
    testing: episodes.TestingOptions,
    model: Annotated[
        str | None, typer.Option(help="What `train` was given, if that named a file.py of yours.")
    ] = None,
    head: episodes.HeadOptions,
    vectors: Annotated[
        str | None, typer.Option(help="Where the model's vectors are, if they have moved.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Where the model's sentence encoder is, if it has moved.")
    ] = None,
    features: episodes.Features = None,
    oov_model: common.OovModel = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file from which a killed or longer run resumes.")
    ] = None,
    details: episodes.Details = False,
    export_episodes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the episodes, as JSON Lines.")
    ] = None,
    export_predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each query's class, as CSV.")
    ] = None,
    overwrite: common.Overwrite = False,
    file: episodes.DataFile,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Report a trained model's accuracy, with a 95% interval.

    Episodes are as in training, except for the flags that you give.

    \b
    Example, after the one in `fastfs train --help`:
      fastfs eval runs/demo demo --way 3 --unseen 1 --query 10
    """
    from fastfs.compare.details import run_report
    from fastfs.experiments.folders import evaluate_saved
    from fastfs.experiments.settings import DataEntry

    settings = episodes.settings_of(sizes, testing, head, file, splits=splits, seed=seed)
    with common.ranks_on(device) as chosen, common.progress("evaluating", None) as update:
        run = evaluate_saved(
            model_dir,
            DataEntry(path=data, vectors=vectors, encoder=encoder, features=features, **settings),
            model=model,
            part=part,
            even=even,
            oov_model=oov_model,
            checkpoint=checkpoint,
            details=details,
            export_episodes=export_episodes,
            export_predictions=export_predictions,
            overwrite=overwrite,
            device=chosen,
            progress=lambda done, total, note: update(done, note, total),
        )
    common.emit(run.to_json(), run_report(run), as_json)
