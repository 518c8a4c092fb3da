"""The files of a comparison's folder that are for people and for other programs."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from fastfs import outputs, storage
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
REPORTS = (RESULTS_FILE, *_REPORTS)


def claim(folder: Path, names: Iterable[str], inputs: Sequence[str], overwrite: bool) -> None:
    """Raise if a file of one of these `names` is among the `inputs`, or is a person's own."""
    storage.check_folder(folder)
    read = set(map(os.path.realpath, inputs))
    for path in (folder / name for name in names):
        if os.path.realpath(path) in read:
            raise InputError(f"the input {path} would be replaced; give `out=` a new folder")
        outputs.claim(path, overwrite)


def exported_names(study: Study, episodes: bool, predictions: bool) -> list[str]:
    """The files that a study exports, of the kinds that were asked for."""
    each_task = product(study.contenders, study.tasks) if predictions else ()
    runs = (fitting for pair in each_task for fitting in study.fittings(*pair))
    names = [predictions_name(study, fitting) for fitting in runs]
    return [*(episode_files(study) if episodes else ()), *names]


def write_reports(results: Sequence[Result], folder: Path) -> None:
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
