"""From a plan to its results."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from fastfs import storage
from fastfs._version import __version__
from fastfs.arguments import as_device, checks_types
from fastfs.compare import export, tables
from fastfs.compare.details import gathered
from fastfs.compare.details import tables as detail_tables
from fastfs.compare.plan import Plan, named_files
from fastfs.compare.results import Result, Row, difference, pair_with_best, plain, row_gaps
from fastfs.compare.runs import Outcome, Runs
from fastfs.compare.study import Contender, Study, refuse_repeats
from fastfs.episodes import EpisodeSampler
from fastfs.episodes.evaluation.statistics import estimate
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.samplers import contents
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.fitting import backend_of
from fastfs.methods.task import Task
from fastfs.ops import backends
from fastfs.rendering.tables import FORMS


@checks_types
def run(
    plan: Plan,
    *,
    out: storage.PathLike | None = None,
    export_episodes: bool = False,
    export_predictions: bool = False,
    overwrite: bool = False,
    device: torch.device | str = "cpu",
    sharded: bool = False,
    progress: Callable[[int, int, str], None] | None = None,
) -> list[Result]:
    """Train and test every model of `plan`: a result for each data set, task and model.

    The folder `out` gets the reports, and lets a killed or enlarged plan carry on from the work
    already done. It can also get the test episodes, and each run's predictions for them. A file
    there that fastfs did not write, or that was edited since, is replaced only with `overwrite`.

    With `sharded`, every rank of the torch.distributed job must make this call,
    and only the first gets the results. `progress` is told the runs done, their total and a note.
    """
    folder, ranks, device = None if out is None else Path(out), Ranks.of(sharded), as_device(device)
    entries = plan.studies()
    inputs = [file for data, _ in entries for file in named_files(data)]
    if folder is None and (export_episodes or export_predictions):
        raise InputError("exported episodes and predictions need a folder: give `out=`")
    if folder is not None and ranks.first:
        export.claim(folder, export.REPORTS, inputs, overwrite)
    studies = [Study(data, models, device) for data, models in entries]
    if folder is not None and ranks.first:
        names = (export.exported_names(s, export_episodes, export_predictions) for s in studies)
        export.claim(folder, chain(*names), inputs, overwrite)
    refuse_repeats([study.name for study in studies], "data sets")
    _refuse_unused([each for study in studies for each in study.settings])
    work = [_fittings(study) for study in studies]
    total, done, found = sum(map(len, work)), 0, []

    def note(text: str) -> None:
        if progress is not None:
            progress(done, total, text)

    while studies:  # a finished study's corpus is let go
        study, fittings, outcomes = studies.pop(0), work.pop(0), {}
        runs = Runs(
            study, folder and folder / "runs", ranks, note, folder if export_predictions else None
        )
        for key, outcome in runs.outcomes(fittings):
            outcomes[key], done = outcome, done + 1
            note("")
        if ranks.first:
            for task in study.tasks:
                found += _results(study, task, outcomes, export_predictions)
            if folder is not None and export_episodes:
                export.write_episodes(study, folder)
    if folder is not None and ranks.first:
        export.write_reports(found, folder)
    return found


def table(results: Sequence[Result], form: str = "table", *, details: bool = False) -> str:
    """What the command prints for `results`: a "table", "markdown", "latex" or "csv".

    `details` adds each class's accuracy and the hardest episodes.
    """
    check_form(form, details)
    rows = [result.row for result in results]
    further = map(FORMS[form], detail_tables(rows)) if details else []
    return "\n".join([tables.FORMATS[form](rows), *further])


def check_form(form: str, details: bool) -> None:
    if form not in tables.FORMATS:
        raise InputError(f"`form=` must be one of {', '.join(tables.FORMATS)}; got {form!r}")
    if details and form not in FORMS:
        raise InputError(
            "a CSV file holds one table, so `details=True` needs another format; "
            "`out=` gets them as CSV"
        )


def _refuse_unused(settings: list[tuple[str, bool]]) -> None:
    for key, _ in settings:
        if (key, True) not in settings:
            raise InputError(f"none of these models' heads has the setting {key.lstrip('*.')!r}")


def _fittings(study: Study) -> dict[str, Any]:
    """By key, so that runs which cannot differ are done once."""
    return {
        fitting.key: fitting
        for contender in study.contenders
        for task in study.tasks
        for fitting in study.fittings(contender, task)
    }


def _results(study: Study, task: Task, outcomes: dict[str, Any], exported: bool) -> list[Result]:
    samplers = [study.sampler(task, split) for split in study.splits]
    found = {each.name: _result(study, task, each, outcomes, samplers) for each in study.contenders}
    fingerprints = [contents.fingerprint(sampler, 0, study.episodes) for sampler in samplers]
    for each in study.contenders:
        files = [
            export.predictions_name(study, run) for run in study.fittings(each, task) if exported
        ]
        found[each.name].record.update(
            episode_fingerprints=fingerprints, predictions_files=files or None
        )
    pair_with_best(list(found.values()))
    for name, result in found.items():
        if name != study.baseline:
            baseline = found[study.baseline]
            paired = plain(difference(result, baseline))
            result.record["difference"] = {"baseline": study.baseline, **paired}
            if result.aurocs is not None and baseline.aurocs is not None:
                paired = plain(estimate(result.aurocs - baseline.aurocs))
                result.record["auroc"]["difference"] = paired
    return list(found.values())


def _result(
    study: Study,
    task: Task,
    contender: Contender,
    outcomes: dict[str, Outcome],
    samplers: list[Any],
) -> Result:
    keys = [fitting.key for fitting in study.fittings(contender, task)]
    runs = [outcomes[key] for key in keys]
    accuracies = torch.stack([run.accuracies for run in runs]).unflatten(0, (len(study.splits), -1))
    each_run = (run.row_gaps or [] for run in runs)
    gaps = [[next(each_run) for _ in seeds] for seeds in study.seeds] if study.resamples else None
    figures = plain(estimate(accuracies, row_gaps(gaps)))
    documents, inputs = study.documents, contender.inputs
    method, tested = contender.method, fingerprint_json([keys, *study.tested, study.episodes])
    kept = [run.aurocs for run in runs if run.aurocs is not None]
    aurocs = torch.stack(kept).view_as(accuracies) if kept else None
    sources: dict[str, Any] = inputs.identity(contender.method.reads)
    row = Row(
        name=contender.name,
        dataset=study.name,
        **task.to_dict(),
        accuracy=figures.pop("mean"),
        **figures,
        episodes=study.episodes,
        seed=study.seed,
        training_seeds=study.seeds,
        model=contender.method.name,
        options=contender.options,
        text={"max_tokens": inputs.max_tokens, "min_count": inputs.min_count},
        data={"name": documents.name, "fingerprint": documents.fingerprint},
        splits=[split.fingerprint for split in study.splits],
        classes=[split.to_dict() for split in study.splits],
        **sources,
        training=[run.training for run in runs],
        **gathered(documents, samplers, accuracies, [run.counts for run in runs]),
        row_gaps=gaps,
        episode_list=study.episode_list,
        accuracies_file=f"accuracies/{tested}.npy",
        auroc=None if aurocs is None else plain(estimate(aurocs)) | {"difference": None},
        aurocs_file=None if aurocs is None else f"accuracies/{tested}.aurocs.npy",
        head=method.settings,
        tested_heads=[run.head for run in runs],
        sweeps=[run.sweep for run in runs if run.sweep],
        code=method.code,
        untrained=any(run.untrained for run in runs),
        sees_other_queries=method.transductive,
        stream_version=EpisodeSampler.stream_version,
        fastfs_version=__version__,
        backend=backends.listed(run.backend for run in runs) or backend_of(study.device),
    )
    return Result(asdict(row), accuracies, aurocs=aurocs)
