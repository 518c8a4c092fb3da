"""fastfs compare"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fastfs.cli import common, episodes
from fastfs.cli.groups import spreads_groups
from fastfs.errors import InputError

_WITH_VECTORS = ["avg+ridge", "idf+ridge", "signatures", "signatures-plus"]


@spreads_groups
def compare(
    data: Annotated[
        list[str],
        typer.Argument(
            help="Files of texts and labels, or labels alone beside --features; or a .toml plan."
        ),
    ],
    *,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="The methods to compare, separated by commas. Either side of a + may be your "
            f"own file.py:Name. Default: {', '.join(_WITH_VECTORS)}."
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run a plan that comes with fastfs on the folder DATA. five-splits has five "
            "data sets, each on its five published class splits.",
        ),
    ] = None,
    head: episodes.HeadOptions,
    baseline: Annotated[
        str | None, typer.Option(help="The model to take differences from. Default: the first.")
    ] = None,
    inputs: episodes.InputOptions,
    features: Annotated[
        list[str] | None,
        typer.Option(
            help="A .npy or .safetensors file with a row per document; repeat to compare."
        ),
    ] = None,
    splits: Annotated[
        list[str] | None,
        typer.Option(
            help="A JSON file of one split or several, or a split's name: several for one data "
            "set, or one for each. A number draws that many from --seed, and all tests on every "
            "class. Default: 1."
        ),
    ] = None,
    sizes: episodes.EpisodeOptions,
    testing: episodes.TestingOptions,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="How many times to train each model. Default: 1.")
    ] = None,
    training: episodes.TrainingOptions,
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
    details: episodes.Details = False,
    form: Annotated[
        Literal["table", "markdown", "latex", "csv"],
        typer.Option("--format", help="The form of the printed tables."),
    ] = "table",
    file: episodes.DataFile,
    seed: Annotated[
        int | None, typer.Option(min=0, help="The episodes' seed, and the first training seed.")
    ] = None,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Compare methods on the same episodes.

    An episode is a small task with --way classes and --shot labelled rows per class.
    The table has 95% intervals and paired differences. A flag replaces what a plan says.

    \b
    Example:
      fastfs compare demo --model sentence+ridge,sentence+logistic --query 15 --lam 0.1,1,10
    """
    from fastfs.compare import results, run, table
    from fastfs.compare.reports import check_form

    check_form(form, details)
    groups = (head, inputs, sizes, testing, training, file)
    flags = episodes.settings_of(*groups, grid=True, baseline=baseline, seeds=seeds, seed=seed)
    stored = _stored_plan(data, suite)
    flags |= _models(episodes.split_commas(model), features or [], inputs, stored is not None)
    plan = _plan(stored, data, splits or [], flags)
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
    if found:  # only the first rank has them
        text = table(found, form, details=details).rstrip("\n")
        common.emit(results.to_json(found), text, as_json)
    if out is not None:
        common.inform(f"Wrote {out / 'report.html'}, and the same results as JSON, CSV and tables.")


def _stored_plan(data: list[str], suite: str | None) -> Any:
    """The plan of a suite or of a .toml file; or None if `data` are data sets."""
    from fastfs.compare import read_plan, read_suite

    if suite is None and not any(path.lower().endswith(".toml") for path in data):
        return None
    if len(data) > 1:
        raise InputError(
            "--suite takes one folder, which holds all of its data sets"
            if suite
            else "a .toml plan names its own data sets, so give nothing beside it"
        )
    return read_plan(data[0]) if suite is None else read_suite(suite, data[0])


def _plan(stored: Any, data: list[str], splits: list[str], flags: dict[str, Any]) -> Any:
    from fastfs.compare import Plan

    given: list[Any] = [int(each) if each.isdecimal() else each for each in splits]
    entries: list[dict[str, Any]] = [{"path": path} for path in data]
    if len(data) == len(given) > 1:
        entries = [entry | {"splits": each} for entry, each in zip(entries, given, strict=True)]
    elif len(data) > 1 and len(given) > 1:
        raise InputError(f"give --splits once, or once for each of the {len(data)} data sets")
    elif given:
        flags["splits"] = given[0] if len(given) == 1 else splits
    return stored.overridden(flags) if stored else Plan.from_dict({"data": entries, **flags})


def _models(
    names: list[str], features: list[str], inputs: episodes.InputOptions, planned: bool
) -> dict[str, Any]:
    """A plan's `models` and `features`. A model that reads features is run on each file of them."""
    from fastfs.methods.user.adapters import as_method

    vectors, encoder = inputs.vectors, inputs.encoder
    if not (names or planned):
        implied = [(vectors, _WITH_VECTORS), (encoder, ["sentence"]), (features, ["features"])]
        names = [name for given, each in implied if given for name in each]
        if not names:
            raise InputError("there is nothing to compare: give --vectors, --encoder or --features")
    if len(features) < 2:
        found = {"models": names, "features": features and features[0]}
        return {key: value for key, value in found.items() if value}
    models: list[Any] = []
    for name in names or ["features"]:
        method = as_method(name, vectors=vectors, encoder=encoder, features=features)
        rest = method.name.removeprefix("features+")
        each_file = [
            {"model": name, "features": file, "name": f"{file}+{rest}"} for file in features
        ]
        models += each_file if "features" in method.reads else [name]
    return {"models": models}
