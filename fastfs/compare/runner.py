"""Runs a plan, and gathers each model's runs into its result."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.arguments import as_device, checks_types
from fastfs.compare.plan import Plan
from fastfs.compare.reports import REPORTS, write_reports
from fastfs.compare.results import Result, Summary, difference, row_gaps
from fastfs.episodes import Evaluation
from fastfs.episodes.evaluation.statistics import Estimate, estimate
from fastfs.episodes.ranks import Ranks
from fastfs.errors import InputError
from fastfs.experiments.records import figure
from fastfs.experiments.runs import Runner
from fastfs.experiments.settings import named_files
from fastfs.experiments.study import Job, Study, refuse_repeats
from fastfs.experiments.testing import Progress, class_details, conditions
from fastfs.experiments.trials import Trial
from fastfs.fingerprints import fingerprint_json
from fastfs.ops import backends
from fastfs.overwriting import check_outputs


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
    progress: Progress | None = None,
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
    inputs = [file for data, models in entries for file in named_files(data, *models)]
    if folder is None and (export_episodes or export_predictions):
        raise InputError("exported episodes and predictions need a folder: give `out=`")

    def claim(names: Iterable[str]) -> None:
        if folder is not None and ranks.first:
            storage.check_folder(folder)
            for name in names:
                check_outputs({"the output": folder / name}, inputs, overwrite=overwrite)

    claim(REPORTS)
    studies = [Study(data, models, device) for data, models in entries]
    refuse_repeats([study.name for study in studies], "data sets")
    _refuse_unused([each for study in studies for each in study.head_keys])
    work = [study.all_jobs() for study in studies]
    if export_episodes:
        claim(name for study in studies for name in study.episode_files())
    if export_predictions:
        claim(job.predictions_file for jobs in work for job in jobs.values())
    runner, found = Runner(folder, ranks, export_predictions, progress, sum(map(len, work))), []
    while studies:  # a finished study's corpus is let go
        study = studies.pop(0)
        tested = runner.run(work.pop(0))
        for trials in study.trials if ranks.first else ():
            found += _results(study, trials, tested, export_predictions)
        if folder is not None and ranks.first and export_episodes:
            for name, trial in study.episode_files().items():
                trial.write(folder / name)
    if folder is not None and ranks.first:
        write_reports(found, folder)
    return found


def _refuse_unused(settings: list[tuple[str, bool]]) -> None:
    """Refuse a head's setting that reaches none of the models that it was given to."""
    for key, _ in settings:
        if (key, True) not in settings:
            raise InputError(f"none of these models' heads has the setting {key.lstrip('*.')!r}")


def _results(
    study: Study, trials: list[Trial], tested: dict[str, Any], exported: bool
) -> list[Result]:
    """The results of all models on one task, with the differences between them."""
    found = {name: _result(study, name, trials, tested, exported) for name in study.models}
    fingerprints = {
        count: [trial.sampler().fingerprint(0, count) for trial in trials]
        for count in set(study.episodes.values())
    }
    for result in found.values():
        result.record["episode_fingerprints"] = fingerprints[result.record["episodes"]]
    fewest = min(study.episodes.values())
    best = max(
        found.values(),
        key=lambda each: _plain(estimate(each.accuracies[..., :fewest]))["mean"] or 0,
    )
    baseline = found[study.baseline]
    for result in found.values():
        record = result.record
        if result is not best:
            record["from_best"] = {"best": best.record["name"], **_plain(difference(result, best))}
        if result is not baseline:
            gap = _plain(difference(result, baseline))
            record["difference"] = {"baseline": study.baseline, **gap}
            if result.aurocs is not None and baseline.aurocs is not None:
                shared = min(record["episodes"], baseline.record["episodes"])
                gains = result.aurocs[..., :shared] - baseline.aurocs[..., :shared]
                record["auroc"]["difference"] = _plain(estimate(gains))
    return list(found.values())


def _result(
    study: Study, name: str, trials: list[Trial], tested: dict[str, Any], exported: bool
) -> Result:
    jobs = study.jobs(name, trials)
    runs, tests = zip(*(tested[job.name] for job in jobs), strict=True)
    accuracies = torch.stack([each.accuracies.cpu() for each in tests])
    accuracies = accuracies.unflatten(0, (len(trials), -1))
    kept = [each.aurocs.cpu() for each in tests if each.aurocs is not None]
    aurocs = torch.stack(kept).view_as(accuracies) if kept else None
    each_run = (each.row_gaps for each in runs)
    gaps = [[next(each_run) for _ in seeds] for seeds in study.seeds] if runs[0].row_gaps else None
    episodes = study.episodes[name]
    counts = {min(count, episodes) for count in study.episodes.values()}  # shared with another
    influences = {count: _influences(jobs, tests, len(trials), count) for count in sorted(counts)}
    figures = _plain(estimate(accuracies, row_gaps(gaps), influences[episodes]))
    stem = f"accuracies/{fingerprint_json([[job.key for job in jobs], episodes])}"
    summary = Summary(
        name=name,
        dataset=study.name,
        **conditions(study.models[name], jobs[0].trial),
        **class_details(trials, accuracies, tests),
        accuracy=figures.pop("mean"),
        **figures,
        row_gaps=gaps,
        auroc=None if aurocs is None else _plain(estimate(aurocs)) | {"difference": None},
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
        influences_file=f"{stem}.influences.npz",
        predictions_files=[job.predictions_file for job in jobs] if exported else None,
    )
    record = {"name": name, "dataset": study.name} | asdict(summary)  # the names come first
    return Result(record, accuracies, aurocs=aurocs, influences=influences)


def _influences(jobs: list[Job], tests: Sequence[Evaluation], splits: int, episodes: int) -> Tensor:
    """The rows' influences [splits, 2, rows] on the first `episodes`, averaged over the seeds."""
    found = (
        replace(test, sampler=job.trial.sampler(), transductive=job.fitting.method.transductive)
        for job, test in zip(jobs, tests, strict=True)
    )
    each_run = [each for test in found if (each := test.influences(episodes)) is not None]
    return torch.cat(each_run).unflatten(0, (splits, -1)).mean(1)


def _plain(found: Estimate) -> dict[str, Any]:
    """Turn an Estimate into a dict that JSON can hold."""
    return {key: figure(value) for key, value in asdict(found).items()}
