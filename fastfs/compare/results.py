"""One method's result on one data set and task, and differences between two of them."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.arguments import explains_types
from fastfs.episodes.statistics import Estimate, estimate
from fastfs.errors import InputError
from fastfs.methods.registry import LEARNERS
from fastfs.text.files.streams import read_json

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
_KIND = "comparison"
# With the data's fingerprint, these decide which episodes are drawn.
_PAIRING = ("splits", "way", "shot", "query", "skip_small", "seed", "episodes", "stream_version")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A result's figures, which are None where unknown, and all that they depend on."""

    name: str
    dataset: str
    way: int | tuple[int, int]  # this and the next: a number, or an inclusive range
    shot: int | tuple[int, int]
    query: int
    skip_small: bool
    accuracy: float | None  # this and the next six are those of an Estimate
    ci95: float | None
    ci95_episodes: float | None
    sd_episodes: float | None
    sd_seeds: float | None
    sd_splits: float | None
    unsolved: int
    difference: dict[str, Any] | None = None  # the baseline's name, and an Estimate
    episodes: int
    seed: int
    training_seeds: list[list[int]]  # for each split
    model: str
    options: dict[str, Any]
    text: dict[str, int]
    data: dict[str, Any]  # this and the three sources below: a name and a fingerprint
    splits: list[str]  # fingerprints
    classes: list[dict[str, Any]]
    vectors: dict[str, Any] | None
    encoder: dict[str, Any] | None
    features: dict[str, Any] | None
    training: list[dict[str, Any] | None]  # for each run
    confusions: list[dict[str, Any]]
    accuracies_file: str
    stream_version: int
    fastfs_version: str
    backend: str
    uneven: dict[str, Any] | None = None  # a VariableSampler's queries, dirichlet, unseen, groups
    auroc: dict[str, Any] | None = None  # with unseen classes: an Estimate, and its `difference`
    aurocs_file: str | None = None
    head: dict[str, Any] = field(default_factory=dict)  # the settings given; a list was swept
    tested_heads: list[dict[str, Any]] = field(default_factory=list)  # each run's, in full
    sweeps: list[list[dict[str, Any]]] = field(default_factory=list)  # each run's candidates
    code: str | None = None  # a fingerprint of the user's own code
    sees_other_queries: bool = False

    @property
    def transductive(self) -> bool:
        learner = LEARNERS.get(self.model.partition("+")[2])  # older records have only the name
        return self.sees_other_queries or (learner is not None and learner.transductive)


@dataclass(frozen=True, eq=False)
class Result:
    """`record` is a Row as JSON holds it. Both tensors are [splits, seeds, episodes]."""

    record: dict[str, Any]
    accuracies: Tensor = field(repr=False)
    aurocs: Tensor | None = field(default=None, repr=False, kw_only=True)

    @property
    def row(self) -> Row:
        return msgspec.convert(self.record, Row)


@explains_types
def difference(result: Result, baseline: Result) -> Estimate:
    """`result` less `baseline`, episode by episode. Results of other episodes are refused."""
    ours, theirs = (
        {"data": each["data"]["fingerprint"], "number of seeds": len(each["training_seeds"][0])}
        | {key: each[key] for key in _PAIRING}
        | {"kind of episode": each.get("uneven")}
        for each in (result.record, baseline.record)
    )
    for key in ours:
        if ours[key] != theirs[key]:
            raise InputError(
                f"these results cannot be paired: they differ in {key} "
                f"({ours[key]} and {theirs[key]})"
            )
    return estimate(result.accuracies - baseline.accuracies)


def plain(found: Estimate) -> dict[str, Any]:
    """For JSON, which has no NaN."""
    return {key: None if math.isnan(value) else value for key, value in asdict(found).items()}


def to_json(results: Sequence[Result]) -> dict[str, Any]:
    records = [result.record for result in results]
    return {"kind": _KIND, "format_version": FORMAT_VERSION, "results": records}


def save_results(results: Sequence[Result], folder: Path) -> None:
    for result in results:
        with storage.atomic_write(folder / result.record["accuracies_file"], "wb") as file:
            np.save(file, result.accuracies.numpy())
        if result.aurocs is not None:
            with storage.atomic_write(folder / result.record["aurocs_file"], "wb") as file:
                np.save(file, result.aurocs.numpy())
    with storage.atomic_write(folder / RESULTS_FILE) as file:
        file.write(json.dumps(to_json(results), indent=2, allow_nan=False) + "\n")


@explains_types
def load_results(folder: storage.PathLike) -> list[Result]:
    """What a comparison saved in its `out` folder."""

    def figures(name: str) -> Tensor:
        return torch.from_numpy(np.load(Path(folder, name)))

    path = Path(folder, RESULTS_FILE)
    saved = read_json(path)
    if not isinstance(saved, dict) or saved.get("kind") != _KIND:
        raise InputError(f"{path} does not hold the results of a comparison")
    try:
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format than this fastfs reads; upgrade fastfs")
        return [
            Result(
                record,
                figures(record["accuracies_file"]),
                aurocs=figures(record["aurocs_file"]) if record.get("aurocs_file") else None,
            )
            for record in saved["results"]
        ]
    except InputError:
        raise
    except (KeyError, TypeError, OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from error
