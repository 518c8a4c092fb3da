"""Heads on fixed features, on balanced and uneven queries, with settings from validation classes.

    fastfs embed huffpost.jsonl --out huffpost.npy
    python -m bench.heads_table huffpost.jsonl huffpost huffpost.npy

The arguments are the data, its class split and its features. Episodes are 5-way, with 75 queries.
"""

import argparse
import itertools

import numpy as np
import torch

import fastfs
from fastfs import text
from fastfs.nn.names import HEADS
from fastfs.tables import aligned

GRIDS = {
    "ridge": {"lam": [0.1, 1, 10]},
    "logistic": {"lam": [0.1, 1]},
    "soft-kmeans": {"temperature": [5, 7, 10, 15], "steps": [3, 10]},
    "paddle": {"temperature": [7, 10, 15], "penalty": [0.25, 0.5], "steps": [10]},
    "tim": {"learning_rate": [1e-4, 1e-3], "center": [True]},
}
TASKS = list(itertools.product([None, 2.0], [1, 5]))  # the Dirichlet's concentration, and the shot
VALIDATION_EPISODES, TEST_EPISODES = 300, 2000


def choose(name, features, sampler):
    grid = GRIDS[name]
    tried = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return max(
        tried, key=lambda each: score(name, each, features, sampler, VALIDATION_EPISODES).mean
    )


def score(name, settings, features, sampler, episodes):
    return fastfs.evaluate(features, sampler, episodes=episodes, head=HEADS[name](**settings))


def table(validation, test):
    """From the features and labels of the validation classes, and those of the test classes."""
    rows = {name: [name] for name in GRIDS}
    for (dirichlet, shot), name in itertools.product(TASKS, GRIDS):
        choosing, testing = (
            (features, fastfs.VariableSampler(labels, shot=shot, dirichlet=dirichlet))
            for features, labels in (validation, test)
        )
        settings = choose(name, *choosing)
        result = score(name, settings, *testing, TEST_EPISODES)
        chosen = ", ".join(map(str, settings.values()))
        rows[name].append(f"{100 * result.mean:.1f} ± {100 * result.ci95:.1f} ({chosen})")
    header = [f"{'Dirichlet' if uneven else 'Balanced'}, {shot}-shot" for uneven, shot in TASKS]
    return aligned(["Head", *header], list(rows.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("data", "split", "features"):
        parser.add_argument(name)
    options = parser.parse_args()
    documents, split = text.read_documents(options.data), text.read_split(options.split)
    features, labels = torch.from_numpy(np.load(options.features)), documents.labels
    parts = [
        torch.isin(labels, torch.tensor(split.indices(documents, of))) for of in ("val", "test")
    ]
    print(table(*((features[rows], labels[rows]) for rows in parts)))


if __name__ == "__main__":
    main()
