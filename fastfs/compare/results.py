"""One method's result on one data set and task, and differences between two of them."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.episodes.statistics import Estimate, estimate
from fastfs.errors import InputError
from fastfs.text.files.streams import read_json

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
_KIND = "comparison"
# With the data's fingerprint, these decide which episodes are drawn.
_PAIRING = ("splits", "way", "shot", "query", "skip_small", "seed", "episodes", "stream_version")


@dataclass(frozen=True, eq=False)
class Result:
    """`record` is ready for JSON; `accuracies` are [splits, seeds, episodes]."""

    record: dict[str, Any]
    accuracies: Tensor = field(repr=False)


def difference(result: Result, baseline: Result) -> Estimate:
    """`result` less `baseline`, episode by episode. Results of other episodes are refused."""
    ours, theirs = (
        {"data": each["data"]["fingerprint"], "number of seeds": len(each["training_seeds"][0])}
        | {key: each[key] for key in _PAIRING}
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
    with storage.atomic_write(folder / RESULTS_FILE) as file:
        file.write(json.dumps(to_json(results), indent=2, allow_nan=False) + "\n")


def load_results(folder: storage.PathLike) -> list[Result]:
    """What `fastfs compare --out FOLDER` saved."""
    path = Path(folder, RESULTS_FILE)
    saved = read_json(path)
    if not isinstance(saved, dict) or saved.get("kind") != _KIND:
        raise InputError(f"{path} does not hold the results of fastfs compare")
    try:
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format than this fastfs reads; upgrade fastfs")
        return [
            Result(record, torch.from_numpy(np.load(Path(folder, record["accuracies_file"]))))
            for record in saved["results"]
        ]
    except InputError:
        raise
    except (KeyError, TypeError, OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from error
