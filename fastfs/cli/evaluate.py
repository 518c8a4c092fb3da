"""fastfs eval"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Encoding, Json, LabelColumnName, Seed, TextColumnName
from fastfs.cli.episodes import (
    Details,
    Dirichlet,
    EpisodeList,
    GroupsName,
    Queries,
    Resamples,
    Unseen,
    head_settings,
    size,
)
from fastfs.cli.train import Data, Episodes, Features, OovModel, SkipSmall
from fastfs.errors import InputError
from fastfs.overwriting import check_outputs

_AS_TRAINED = "Default: as in training."
_DRAWING = ("splits", "part", "way", "shot", "query", "queries", "dirichlet", "unseen", "groups")


def _size(what: str) -> Any:
    return typer.Option(metavar="N", help=f"{what}, or a range such as 2-5. {_AS_TRAINED}")


def evaluate(
    context: typer.Context,
    model_dir: Annotated[Path, typer.Argument(help="A folder that `fastfs train` saved.")],
    data: Data,
    splits: Annotated[
        str | None, typer.Option(help=f"A JSON file or a split's name. {_AS_TRAINED}")
    ] = None,
    part: Annotated[
        Literal["test", "val", "train", "all"], typer.Option(help="The classes to draw from.")
    ] = "test",
    episodes: Episodes = 1000,
    episode_list: EpisodeList = None,
    resamples: Resamples = None,
    way: Annotated[str | None, _size("Classes per episode")] = None,
    shot: Annotated[str | None, _size("Labelled rows per class")] = None,
    query: Annotated[
        int | None, typer.Option(min=1, help=f"Query rows per class. {_AS_TRAINED}")
    ] = None,
    queries: Queries = None,
    dirichlet: Dirichlet = None,
    unseen: Unseen = None,
    groups: GroupsName = None,
    even: Annotated[
        bool, typer.Option("--even", help="Drop training's --queries, --dirichlet and the like.")
    ] = False,
    skip_small: SkipSmall = False,
    model: Annotated[
        str | None, typer.Option(help="What `train` was given, if that named a file.py of yours.")
    ] = None,
    head: Annotated[
        list[str] | None, typer.Option(metavar="NAME=X", help="Replace a setting of the head.")
    ] = None,
    lam: Annotated[str | None, typer.Option(metavar="X", help="Short for --head lam=X.")] = None,
    vectors: Annotated[
        str | None, typer.Option(help="Where the model's vectors are, if they have moved.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Where the model's sentence encoder is, if it has moved.")
    ] = None,
    features: Features = None,
    oov_model: OovModel = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file from which a killed or longer run resumes.")
    ] = None,
    details: Details = False,
    export_episodes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the episodes, as JSON Lines.")
    ] = None,
    export_predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each query's class, as CSV.")
    ] = None,
    overwrite: common.Overwrite = False,
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Encoding = "utf-8",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Report a trained model's accuracy, with a 95% interval.

    Episodes are as in training, except for the flags that you give.

    \b
    Example, after the one in `fastfs train --help`:
      fastfs eval runs/demo demo --way 3 --unseen 1 --query 10
    """
    from fastfs.compare import lists
    from fastfs.compare.predictions import predictions_file
    from fastfs.methods import TrainedModel, report
    from fastfs.methods.data import open_documents, open_groups, open_split

    read = (model_dir, data, splits, vectors, encoder, features, oov_model, groups, episode_list)
    written = {"--export-episodes": export_episodes, "--export-predictions": export_predictions}
    # A checkpoint grows in place, and refuses by itself any file that is not its own.
    check_outputs({"--checkpoint": checkpoint, **written}, read, overwrite=True)
    check_outputs(written, overwrite=overwrite)
    trained = TrainedModel.load(model_dir)
    method = trained.method(model, head_settings(head, lam))
    columns = {"text_column": text_column, "label_column": label_column}
    documents = open_documents(data, needs_text=method.needs_text, encoding=encoding, **columns)
    task = trained.task
    if even:
        task = replace(task, queries=None, dirichlet=None, unseen=0, groups=None)
    given: dict[str, Any] = {
        "way": None if way is None else size("--way", way, 2),
        "shot": None if shot is None else size("--shot", shot, 1),
        "query": query,
        "skip_small": skip_small or None,
        "queries": queries,
        "dirichlet": dirichlet,
        "unseen": unseen,
        "groups": open_groups(groups or (task.groups and task.groups.name), data, encoding),
    }
    task = replace(task, queries=None) if query else task
    task = replace(task, **{name: value for name, value in given.items() if value is not None})
    split = open_split(splits, documents) if splits else trained.split
    listed = None
    if episode_list is not None:
        for name in (name for name in _DRAWING if _is_given(context, name)):
            raise InputError(f"--episode-list sets the episodes, so leave out --{name}")
        listed = lists.read_episodes(episode_list, documents, seed=seed)
        task, part = lists.task_of(listed), "all"
        episodes = episodes if _is_given(context, "episodes") else len(listed)
    total = episodes * (1 + (resamples or 0))
    with common.ranks_on(device) as chosen, common.progress("evaluating", total) as update:
        if not splits and part != "all" and documents.fingerprint != trained.data["fingerprint"]:
            common.inform(
                f"warning: the model's class split was made for {trained.data['name']}; "
                "for other data, give --splits or --part all"
            )
        used, filled = trained.vectors or {}, None
        if filler := oov_model or used.get("oov", {}).get("name"):
            from fastfs.oov.filling import fill_missing_words

            words = trained.open_vectors(vectors)
            filled = fill_missing_words(words, filler, documents.texts, chosen)
            trained.vectors = used | filled.identity_details
        inputs = trained.open_inputs(documents, filled or vectors, encoder, features, chosen)
        module = trained.build(inputs, method)
        trial = report.Trial(documents, split, task, episodes, seed, chosen, part, features, listed)
        if export_episodes is not None and common.speaks():
            lists.write_episodes(export_episodes, trial.sampler(), documents, episodes=episodes)
        with predictions_file(export_predictions, documents, writes=common.speaks()) as receive:
            found = report.assess(
                trained,
                module,
                trial,
                progress=update,
                checkpoint=checkpoint,
                inputs=inputs,
                sharded=True,
                method=method,
                by_class=details,
                predictions=receive,
                resamples=resamples or 0,
            )
    more, text = _details(documents, found, trained.training) if details else ({}, "")
    common.emit(found.to_json() | more, f"{found}{text}", as_json)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _details(documents: Any, tested: Any, training: Any) -> tuple[dict[str, Any], str]:
    """For JSON, and as tables."""
    from fastfs.compare import details
    from fastfs.compare.results import stopped_at_cap
    from fastfs.rendering.tables import terminal

    result = tested.evaluation
    marks = {name: tested.conditions[name] for name in ("transductive", "untrained")}
    accuracies = result.accuracies[None, None]
    found = details.gathered(documents, [result.sampler], accuracies, [result.counts.table()])
    tables = details.run_tables(found, capped=stopped_at_cap(training), **marks)
    return found, "".join(f"\n\n{terminal(each).rstrip()}" for each in tables)
