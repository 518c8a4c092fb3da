"""fastfs compare"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fastfs.cli import common
from fastfs.cli.common import Device, Json, LabelColumnName, Long, Precision, TextColumnName
from fastfs.cli.episodes import (
    Details,
    Dirichlet,
    EpisodeList,
    GroupsName,
    HeadSettings,
    Lam,
    Queries,
    Resamples,
    Unseen,
    head_settings,
    size,
)
from fastfs.cli.train import EncoderName, SkipSmall
from fastfs.errors import InputError

_WITH_VECTORS = ["avg+ridge", "idf+ridge", "signatures", "signatures-plus"]


def _sizes(what: str) -> Any:
    forms = "numbers, or ranges such as 2-5 to draw from"
    return typer.Option(metavar="N,...", help=f"{what}: {forms}. Default: 5.")


def _count(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=text)


def compare(
    context: typer.Context,
    data: Annotated[
        list[str],
        typer.Argument(
            help="Files of texts and labels, or labels alone beside --features; or a .toml plan."
        ),
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="The methods to compare, separated by commas. Either side of a + may be your "
            f"own file.py:Name. Default: {', '.join(_WITH_VECTORS)}."
        ),
    ] = None,
    head: HeadSettings = None,
    lam: Lam = None,
    baseline: Annotated[
        str | None, typer.Option(help="The model to take differences from. Default: the first.")
    ] = None,
    vectors: Annotated[
        str | None, typer.Option(help="Word vectors, or contextual:MODEL for an encoder's.")
    ] = None,
    encoder: EncoderName = None,
    precision: Precision = None,
    long: Long = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            help="A .npy or .safetensors file with a row per document; repeat to compare."
        ),
    ] = None,
    variant: Annotated[
        Literal["released", "paper"] | None, typer.Option(help="The signature models' form.")
    ] = None,
    splits: Annotated[
        list[str] | None,
        typer.Option(
            help="A JSON file or a split's name: several for one data set, or one for each. "
            "A number draws that many from --seed, and all tests on every class. Default: 1."
        ),
    ] = None,
    way: Annotated[list[str] | None, _sizes("Classes per episode")] = None,
    shot: Annotated[list[str] | None, _sizes("Labelled rows per class")] = None,
    query: Annotated[int | None, _count("Query rows of each class. Default: 25.")] = None,
    queries: Queries = None,
    dirichlet: Dirichlet = None,
    unseen: Unseen = None,
    groups: GroupsName = None,
    skip_small: SkipSmall = False,
    episodes: Annotated[int | None, _count("Test episodes of each run. Default: 1000.")] = None,
    episode_list: EpisodeList = None,
    resamples: Resamples = None,
    seeds: Annotated[int | None, _count("How many times to train each model. Default: 1.")] = None,
    max_steps: Annotated[int | None, _count("Stop training by this step.", 0)] = None,
    batch_size: Annotated[int | None, _count("Episodes per step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Adam's learning rate.")] = None,
    patience: Annotated[int | None, _count("Validations without gain before stopping.")] = None,
    max_tokens: Annotated[
        int | None, _count("Cut texts here for word vectors. Default: no cut.")
    ] = None,
    min_count: Annotated[int | None, _count("Rarer words get a zero vector.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the reports. A killed run resumes from it.")
    ] = None,
    export_episodes: Annotated[
        bool, typer.Option("--export-episodes", help="Also write the test episodes in --out.")
    ] = False,
    export_predictions: Annotated[
        bool, typer.Option("--export-predictions", help="Also write each query's class in --out.")
    ] = False,
    overwrite: common.Overwrite = False,
    details: Details = False,
    form: Annotated[
        Literal["table", "markdown", "latex", "csv"],
        typer.Option("--format", help="The form of the printed tables."),
    ] = "table",
    text_column: TextColumnName = None,
    label_column: LabelColumnName = None,
    encoding: Annotated[
        str | None, typer.Option(help="The data files' text encoding. Default: utf-8.")
    ] = None,
    seed: Annotated[
        int | None, _count("The episodes' seed, and the first training seed.", 0)
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Compare methods on the same episodes.

    An episode is a small task with --way classes and --shot labelled rows per class.
    The table has 95% intervals and paired differences. A flag replaces what a plan says.

    \b
    Example:
      fastfs compare demo --model sentence+ridge,sentence+logistic --query 15 --lam 0.1,1,10
    """
    from fastfs.compare import results, run, table
    from fastfs.compare.plan import DataSettings
    from fastfs.compare.runner import check_form

    check_form(form, details)
    names = _listed(model)
    if not (names or any(map(_is_plan, data))):
        implied = [(vectors, _WITH_VECTORS), (encoder, ["sentence"]), (features, ["features"])]
        names = [name for given, each in implied if given for name in each]
        if not names:
            raise InputError("there is nothing to compare: give --vectors, --encoder or --features")
    flags = {key: context.params.get(key) for key in DataSettings.__struct_fields__} | {
        "models": _models(names, features or [], vectors=vectors, encoder=encoder),
        "head": head_settings(head, lam) or None,
        "features": features[0] if features and len(features) == 1 else None,
        "splits": None,
        "ways": [size("--way", each, 2) for each in _listed(way)] or None,
        "shots": [size("--shot", each, 1) for each in _listed(shot)] or None,
        "skip_small": skip_small or None,
    }
    plan = _plan(data, splits or [], {key: each for key, each in flags.items() if each is not None})
    with common.ranks_on(device) as chosen, common.progress("comparing", None) as update:
        try:
            found = run(
                plan,
                out=out,
                export_episodes=export_episodes,
                export_predictions=export_predictions,
                overwrite=overwrite,
                device=chosen,
                sharded=True,
                progress=lambda done, total, note: update(done, note, total),
            )
        except KeyboardInterrupt:
            common.inform(
                "Interrupted. " + ("Run it again to resume." if out else "Nothing is kept.")
            )
            raise typer.Exit(130) from None
    if found:
        common.emit(
            results.to_json(found), table(found, form, details=details).rstrip("\n"), as_json
        )
    if out is not None:
        common.inform(f"Wrote {out / 'report.html'}, and the same results as JSON, CSV and tables.")


def _plan(data: list[str], splits: list[str], flags: dict[str, Any]) -> Any:
    from fastfs.compare import Plan, read_plan

    given: list[Any] = [int(each) if each.isdecimal() else each for each in splits]
    entries: list[dict[str, Any]] = [{"path": path} for path in data]
    if len(data) == len(given) > 1:
        entries = [entry | {"splits": each} for entry, each in zip(entries, given, strict=True)]
    elif len(data) > 1 and len(given) > 1:
        raise InputError(f"give --splits once, or once for each of the {len(data)} data sets")
    elif given:
        flags["splits"] = given[0] if len(given) == 1 else splits
    if any(map(_is_plan, data)):
        if len(data) > 1:
            raise InputError("a .toml plan names its own data sets, so give nothing beside it")
        return read_plan(data[0]).overridden(flags)
    return Plan.from_dict({"data": entries, **flags})


def _is_plan(path: str) -> bool:
    return path.lower().endswith(".toml")


def _models(names: list[str], features: list[str], **inputs: Any) -> list[Any] | None:
    """With several feature files, a model that reads features is run on each."""
    from fastfs.methods.user.adapters import as_method

    if len(features) < 2:
        return names or None
    models: list[Any] = []
    for name in names or ["features"]:
        method = as_method(name, features=features, **inputs)
        rest = method.name.removeprefix("features+")
        each_file = [
            {"model": name, "features": file, "name": f"{file}+{rest}"} for file in features
        ]
        models += each_file if "features" in method.reads else [name]
    return models


def _listed(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]
