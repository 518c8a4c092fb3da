"""The files of a comparison's folder that are for people and for other programs."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from fastfs import storage
from fastfs.compare import details, lists, page, tables
from fastfs.compare.results import RESULTS_FILE, Result, save_results
from fastfs.compare.study import Study
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json
from fastfs.methods.fitting import Fitting
from fastfs.methods.task import Task
from fastfs.methods.wording import span
from fastfs.text import ClassSplit

_REPORTS = {
    "results.csv": tables.FORMATS["csv"],
    "results-classes.csv": details.classes_csv,
    "results-hardest.csv": details.hardest_csv,
    "results.md": tables.FORMATS["markdown"],
    "results.tex": tables.FORMATS["latex"],
    "report.html": page.html,
}
_MARK = ".fastfs-compare"


def check_folder(folder: Path, inputs: Sequence[str], exported: Iterable[str] = ()) -> None:
    """Raise if a report would replace what no comparison wrote, or if a report or one of the
    `exported` files would replace one of the `inputs`."""
    storage.check_folder(folder)
    read, reports = set(map(os.path.realpath, inputs)), (RESULTS_FILE, *_REPORTS)
    for name in (*reports, *exported):
        path, foreign = folder / name, name in reports and not (folder / _MARK).exists()
        if path.exists() and (foreign or os.path.realpath(path) in read):
            raise InputError(f"{path} would be replaced; give `out=` a new folder")


def write_reports(results: Sequence[Result], folder: Path) -> None:
    with storage.atomic_write(folder / _MARK) as file:
        file.write("fastfs compare replaces the reports in this folder.\n")
    save_results(results, folder)
    rows = [result.row for result in results]
    for name, render in _REPORTS.items():
        with storage.atomic_write(folder / name) as file:
            file.write(render(rows))


def episode_files(study: Study) -> dict[str, tuple[Task, ClassSplit]]:
    """The name of each task's and split's file in the comparison's folder."""
    return {
        f"episodes/{_stem(study.name)}-split{number}-{_sizes(task)}.jsonl": (task, split)
        for (number, split), task in product(enumerate(study.splits), study.tasks)
    }


def write_episodes(study: Study, folder: Path) -> None:
    for name, drawn in episode_files(study).items():
        sampler = study.sampler(*drawn)
        lists.write_episodes(folder / name, sampler, study.documents, episodes=study.episodes)


def predictions_name(study: Study, fitting: Fitting) -> str:
    """Of a run's file in the comparison's folder. Other settings give another name."""
    run = fingerprint_json([fitting.key, *study.tested, study.episodes])
    method = _stem(fitting.method.name.replace("+", "-"))
    return f"predictions/{_stem(study.name)}-{_sizes(fitting.task)}-{method}-{run}.csv"


def _sizes(task: Task) -> str:
    return f"{span(task.way)}way-{span(task.shot)}shot"


def _stem(name: str) -> str:
    """A name as part of a file's. Two names never give the same."""
    stem = re.sub(r"[^\w-]", "_", name)[:40]
    return stem if stem == name else f"{stem}-{fingerprint_json(name)[:6]}"
