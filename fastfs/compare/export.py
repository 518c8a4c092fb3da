"""The files of a comparison's folder that are for people and for other programs."""

import json
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

from fastfs import storage
from fastfs.compare import page, tables
from fastfs.compare.results import RESULTS_FILE, Result, save_results
from fastfs.compare.study import Study
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_json

_REPORTS = {
    "results.csv": tables.FORMATS["csv"],
    "results.md": tables.FORMATS["markdown"],
    "results.tex": tables.FORMATS["latex"],
    "report.html": page.html,
}
_MARK = ".fastfs-compare"
_EPISODES_A_CHUNK = 1024


def check_folder(folder: Path, data: Sequence[str]) -> None:
    """Raise if the reports would replace one of the `data` files, or what no comparison wrote."""
    storage.check_folder(folder)
    read = set(map(os.path.realpath, data))
    for path in (folder / name for name in (RESULTS_FILE, *_REPORTS)):
        if path.exists() and (os.path.realpath(path) in read or not (folder / _MARK).exists()):
            raise InputError(f"{path} would be replaced; give `out=` a new folder")


def write_reports(results: Sequence[Result], folder: Path) -> None:
    with storage.atomic_write(folder / _MARK) as file:
        file.write("fastfs compare replaces the reports in this folder.\n")
    save_results(results, folder)
    rows = [result.row for result in results]
    for name, render in _REPORTS.items():
        with storage.atomic_write(folder / name) as file:
            file.write(render(rows))


def write_episodes(study: Study, folder: Path) -> None:
    """JSON Lines for each split and task. Rows are the data file's, from 0 under its header."""
    stem = re.sub(r"[^\w-]", "_", study.name)[:40]
    if stem != study.name:
        stem += f"-{fingerprint_json(study.name)[:6]}"  # so that two names cannot meet
    file_rows = torch.tensor(study.documents.rows)
    for (number, split), task in product(enumerate(study.splits), study.tasks):
        sampler, labels = study.sampler(task, split), study.documents.classes
        path = folder / f"{stem}-split{number}-{task.way}way-{task.shot}shot.jsonl"
        with storage.atomic_write(path) as file:
            for start in range(0, study.episodes, _EPISODES_A_CHUNK):
                batch = sampler.sample(start, min(_EPISODES_A_CHUNK, study.episodes - start))
                rows = (file_rows[x.cpu()].unflatten(1, (task.way, -1)).tolist() for x in batch[1:])
                drawn = zip(batch.classes.tolist(), *rows, strict=True)
                for episode, (classes, support, query) in enumerate(drawn, start):
                    line = {"episode": episode, "classes": [labels[i] for i in classes]}
                    file.write(json.dumps(line | {"support": support, "query": query}) + "\n")
