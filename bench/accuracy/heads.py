"""Heads on fixed features, on balanced and uneven queries, with settings from validation classes.

    fastfs embed huffpost.jsonl --precision int8 --out huffpost.npy
    python -m bench.accuracy.heads huffpost.jsonl huffpost huffpost.npy

The arguments are the data, its class split and its features. Episodes are 5-way, with 75 queries.
The table is saved under the name of the features' file.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import fastfs
from bench import results
from fastfs import text
from fastfs.nn.names import HEADS

GRIDS = {
    "ridge": {"lam": [0.1, 1, 10]},
    "logistic": {"lam": [0.1, 1]},
    "soft-kmeans": {
        "similarity": ["distance", "cosine", "dot"],
        "temperature": [10, 20],
        "steps": [3, 10],
    },
    "paddle": {"temperature": [10, 15], "penalty": [0.25, 0.5], "steps": [10]},
    "bd-cspn": {"temperature": [1, 5], "center": [True]},
    "laplacian-shot": {"weight": [0.1, 0.7], "center": [True]},
    "tim": {"learning_rate": [1e-4, 1e-3], "center": [True]},
    "pt-map": {"temperature": [5, 10], "power": [1], "steps": [10], "learning_rate": [1]},
    "alpha-tim": {"learning_rate": [1e-4, 1e-3], "steps": [100], "center": [True]},
}
TASKS = list(itertools.product([None, 2.0], [1, 5]))  # the Dirichlet's concentration, and the shot
VALIDATION_EPISODES, TEST_EPISODES = 200, 1000


class Cell(NamedTuple):
    validation: float  # the accuracy of the chosen settings
    test: str
    settings: str


def score(name, settings, features, sampler, episodes):
    return fastfs.evaluate(features, sampler, episodes=episodes, head=HEADS[name](**settings))


def varied(name):
    return [key for key, values in GRIDS[name].items() if len(values) > 1]


def cell(name, validation, test):
    """From the features and sampler of the validation classes, and those of the test classes."""
    grid = GRIDS[name]
    tried = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    scores = [score(name, each, *validation, VALIDATION_EPISODES).mean for each in tried]
    settings = tried[scores.index(max(scores))]
    result = score(name, settings, *test, TEST_EPISODES)
    chosen = ", ".join(str(settings[key]) for key in varied(name))
    return Cell(max(scores), f"{100 * result.mean:.1f} ± {100 * result.ci95:.1f}", chosen)


def column(names, parts, dirichlet, shot):
    """Each head's cell, and then that of the head which validated best."""
    validation, test = (
        (features, fastfs.VariableSampler(labels, shot=shot, dirichlet=dirichlet))
        for features, labels in parts
    )
    cells = {name: cell(name, validation, test) for name in names}
    best = max(cells, key=lambda name: cells[name].validation)
    each_head = [f"{each.test} ({each.settings})" for each in cells.values()]
    return [*each_head, f"{cells[best].test} (`{best}`)"]


def main():
    parser = results.parser(__doc__)
    for name in ("data", "split", "features"):
        parser.add_argument(name)
    parser.add_argument("--heads", nargs="+", choices=GRIDS, default=GRIDS, help="only these rows")
    options = parser.parse_args()
    documents, split = text.read_documents(options.data), text.read_split(options.split)
    features, labels = torch.from_numpy(np.load(options.features)), documents.labels
    members = (
        torch.isin(labels, torch.tensor(split.indices(documents, of))) for of in ("val", "test")
    )
    parts = [(features[rows], labels[rows]) for rows in members]
    header = [f"{'Dirichlet' if uneven else 'Balanced'}, {shot}-shot" for uneven, shot in TASKS]
    names = [f"`{name}` (`{'`, `'.join(varied(name))}`)" for name in options.heads]
    columns = [column(options.heads, parts, *task) for task in TASKS]
    rows = list(zip([*names, "Best on validation"], *columns, strict=True))
    name = f"accuracy/heads-{Path(options.features).stem}"
    results.report(options, name, ["Head (settings)", *header], rows)


if __name__ == "__main__":
    main()
