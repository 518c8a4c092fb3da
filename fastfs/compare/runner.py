"""Runs a plan, and gathers each model's runs into its result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from fastfs import storage
from fastfs.arguments import as_device, checks_types
from fastfs.compare import export, tables
from fastfs.compare.details import tables as detail_tables
from fastfs.compare.plan import Plan
from fastfs.compare.results import Result, Summary, difference, pair_with_best, plain, row_gaps
from fastfs.episodes.evaluation.statistics import estimate
from fastfs.episodes.ranks import Ranks
from fastfs.errors import InputError
from fastfs.experiments.lists import write_episodes
from fastfs.experiments.runs import Runner
from fastfs.experiments.settings import named_files
from fastfs.experiments.study import Job, Study, refuse_repeats
from fastfs.experiments.testing import class_details, conditions
from fastfs.experiments.trials import Trial
from fastfs.fingerprints import fingerprint_json
from fastfs.ops import backends
from fastfs.overwriting import check_outputs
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

    def claim(names: Iterable[str]) -> None:
        if folder is not None and ranks.first:
            storage.check_folder(folder)
            for name in names:
                check_outputs({"the output": folder / name}, inputs, overwrite=overwrite)

    claim(export.REPORTS)
    studies = [Study(data, models, device) for data, models in entries]
    refuse_repeats([study.name for study in studies], "data sets")
    _refuse_unused([each for study in studies for each in study.settings])
    work = [study.all_jobs() for study in studies]
    lists = [export.episode_files(study) if export_episodes else {} for study in studies]
    predicted = (job for jobs in work for job in jobs.values() if export_predictions)
    claim(chain(*lists, map(export.predictions_name, predicted)))
    total, done, found = sum(map(len, work)), 0, []

    def note(text: str) -> None:
        if progress is not None:
            progress(done, total, text)

    def predictions(job: Job) -> Path | None:
        return folder / export.predictions_name(job) if folder and export_predictions else None

    runner = Runner(folder and folder / "runs", ranks, note, predictions)
    while studies:  # a finished study's corpus is let go
        study, files, tested = studies.pop(0), lists.pop(0), {}
        for key, result in runner.run(work.pop(0)):
            tested[key], done = result, done + 1
            note("")
        for trials in study.trials if ranks.first else ():
            found += _results(study, trials, tested, export_predictions)
        if folder is not None and ranks.first:
            for name, trial in files.items():
                sampler = trial.sampler()
                write_episodes(folder / name, sampler, trial.documents, episodes=trial.episodes)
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


def _results(
    study: Study, trials: list[Trial], tested: dict[str, Any], exported: bool
) -> list[Result]:
    """The results of all models on one task, with the differences between them."""
    found = {name: _result(study, name, trials, tested, exported) for name in study.models}
    fingerprints = [trial.sampler().fingerprint(0, trial.episodes) for trial in trials]
    for result in found.values():
        result.record["episode_fingerprints"] = fingerprints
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
    study: Study, name: str, trials: list[Trial], tested: dict[str, Any], exported: bool
) -> Result:
    jobs = study.jobs(name, trials)
    runs, tests = zip(*(tested[job.key] for job in jobs), strict=True)
    accuracies = torch.stack([each.accuracies.cpu() for each in tests])
    accuracies = accuracies.unflatten(0, (len(trials), -1))
    kept = [each.aurocs.cpu() for each in tests if each.aurocs is not None]
    aurocs = torch.stack(kept).view_as(accuracies) if kept else None
    each_run = (each.row_gaps for each in runs)
    gaps = [[next(each_run) for _ in seeds] for seeds in study.seeds] if runs[0].row_gaps else None
    figures = plain(estimate(accuracies, row_gaps(gaps)))
    stem = f"accuracies/{fingerprint_json([[job.key for job in jobs], trials[0].episodes])}"
    summary = Summary(
        name=name,
        dataset=study.name,
        **conditions(study.models[name], trials[0]),
        **class_details(trials, accuracies, tests),
        accuracy=figures.pop("mean"),
        **figures,
        row_gaps=gaps,
        auroc=None if aurocs is None else plain(estimate(aurocs)) | {"difference": None},
        splits=[trial.split.fingerprint for trial in trials],
        classes=[trial.split.to_dict() for trial in trials],
        training_seeds=study.seeds,
        training=[each.training for each in runs],
        tested_heads=[each.tested_head for each in runs],
        sweeps=[each.sweep for each in runs if each.sweep],
        untrained=any(each.untrained for each in runs),
        backend=backends.listed(each.backend for each in runs) or "",
        accuracies_file=f"{stem}.npy",
        aurocs_file=None if aurocs is None else f"{stem}.aurocs.npy",
        predictions_files=[*map(export.predictions_name, jobs)] if exported else None,
    )
    record = {"name": name, "dataset": study.name} | asdict(summary)  # the names come first
    return Result(record, accuracies, aurocs=aurocs)
