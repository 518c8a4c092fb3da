"""The files of a comparison's folder that are for people and for other programs."""

import re
from collections.abc import Sequence
from pathlib import Path

from fastfs import storage
from fastfs.compare import details, page, tables
from fastfs.compare.results import RESULTS_FILE, Result, save_results
from fastfs.experiments.study import Job, Study
from fastfs.experiments.trials import Trial
from fastfs.experiments.wording import span
from fastfs.fingerprints import fingerprint_json

_REPORTS = {
    "results.csv": tables.FORMATS["csv"],
    "results-classes.csv": details.classes_csv,
    "results-hardest.csv": details.hardest_csv,
    "results.md": tables.FORMATS["markdown"],
    "results.tex": tables.FORMATS["latex"],
    "report.html": page.html,
}
REPORTS = (RESULTS_FILE, *_REPORTS)


def write_reports(results: Sequence[Result], folder: Path) -> None:
    save_results(results, folder)
    rows = [result.row for result in results]
    for name, render in _REPORTS.items():
        with storage.atomic_write(folder / name) as file:
            file.write(render(rows))


def episode_files(study: Study) -> dict[str, Trial]:
    """Each trial, by the name of its file in the comparison's folder."""
    return {
        f"episodes/{_stem(study.name)}-split{number}-{_sizes(trial)}.jsonl": trial
        for trials in study.trials
        for number, trial in enumerate(trials)
    }


def predictions_name(job: Job) -> str:
    """The name of a run's file in the comparison's folder. Other settings give another."""
    run = fingerprint_json([job.key, job.trial.episodes])
    method = _stem(job.fitting.method.name.replace("+", "-"))
    return f"predictions/{_stem(job.dataset)}-{_sizes(job.trial)}-{method}-{run}.csv"


def _sizes(trial: Trial) -> str:
    return f"{span(trial.task.way)}way-{span(trial.task.shot)}shot"


def _stem(name: str) -> str:
    """A name as part of a file's. Two names never give the same."""
    stem = re.sub(r"[^\w-]", "_", name)[:40]
    return stem if stem == name else f"{stem}-{fingerprint_json(name)[:6]}"
