"""One method's result on one data set and task, and differences between two of them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.arguments import check_type, checks_types
from fastfs.episodes import EpisodeSampler, Evaluation
from fastfs.episodes.evaluation.statistics import Estimate, estimate
from fastfs.episodes.samplers import contents
from fastfs.errors import InputError
from fastfs.methods.registry import LEARNERS, REPRESENTATIONS
from fastfs.methods.task import Task
from fastfs.nn.names import HEADS
from fastfs.text import ClassSplit, Documents
from fastfs.text.streams import read_json

# Version 1 lacks the fields of a Row that have defaults, and 2 lacks `untrained`.
FORMAT_VERSION = 3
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
    text: dict[str, int | None]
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
    ci95_rows: float | None = None  # that of an Estimate, with resamples
    row_gaps: list[list[list[float | None]]] | None = None  # [splits, seeds, resamples]
    from_best: dict[str, Any] | None = None  # the name of the task's "best", and an Estimate
    episode_fingerprints: list[str] | None = None  # for each split
    episode_list: dict[str, Any] | None = None  # its name and fingerprint, if none were drawn
    class_accuracies: list[dict[str, Any]] | None = None  # with `confusions`, over every run
    hardest: list[dict[str, Any]] | None = None
    predictions_files: list[str] | None = None  # for each run
    untrained: bool | None = None  # some run tested the weights that it started from

    @property
    def capped(self) -> bool:
        """Whether any run was ended by its limit on steps, and not by its validation."""
        return any(stopped_at_cap(run) for run in self.training if run is not None)

    @property
    def tests_untrained(self) -> bool:
        """`untrained`, or for an older record what its best steps and its model's name show."""
        if self.untrained is not None:
            return self.untrained
        first, _, learner = self.model.partition("+")
        fixed = first in REPRESENTATIONS and REPRESENTATIONS[first].fixed and learner in HEADS
        return not fixed and any(run is not None and run["best_step"] == 0 for run in self.training)

    @property
    def transductive(self) -> bool:
        learner = LEARNERS.get(self.model.partition("+")[2])  # older records have only the name
        return self.sees_other_queries or (learner is not None and learner.transductive)


@dataclass(frozen=True, eq=False)
class Result:
    """One model's result on one data set, at one way and shot.

    `record` holds its figures and settings, as results.json does. `accuracies`, and `aurocs` if
    classes were unseen, are [splits, seeds, episodes].
    """

    record: dict[str, Any]
    accuracies: Tensor = field(repr=False)
    aurocs: Tensor | None = field(default=None, repr=False, kw_only=True)

    @property
    def row(self) -> Row:
        """Internal: the record, with its fields as attributes."""
        return msgspec.convert(self.record, Row)


@checks_types
def difference(
    result: Result | Evaluation, baseline: Result | Evaluation, *, data: Documents | None = None
) -> Estimate:
    """`result` less `baseline`, episode by episode. Results of other episodes are refused.

    The answer has the `mean` difference as a fraction, and `ci95`, which is half the width of its
    95% interval. See docs/reporting.md for what that covers.

    An Evaluation is paired with each seed of the Result's split that has its episodes. `data` is
    checked against a Result's fingerprint. A Result of format 1 needs it, to draw its episodes.
    """
    check_type("result", result, Result | Evaluation, "a Result or an Evaluation")
    check_type("baseline", baseline, Result | Evaluation, "a Result or an Evaluation")
    for each in (result, baseline):
        if isinstance(each, Result) and data is not None:
            _same("data", each.record["data"]["fingerprint"], data.fingerprint)
    if isinstance(result, Result) and isinstance(baseline, Result):
        _check_records(result.record, baseline.record)
    _same("the number of episodes", result.accuracies.shape[-1], baseline.accuracies.shape[-1])
    shared = [each.fingerprint for each in (result, baseline) if isinstance(each, Evaluation)]
    (ours, our_gaps), (theirs, their_gaps) = (
        _figures(each, shared[0] if shared else None, data) for each in (result, baseline)
    )
    if our_gaps is None or their_gaps is None:
        return estimate(ours - theirs)
    count = min(our_gaps.shape[2], their_gaps.shape[2])
    return estimate(ours - theirs, our_gaps[..., :count] - their_gaps[..., :count])


def pair_with_best(results: Sequence[Result]) -> None:
    """Give the records of one data set and task their `from_best`."""
    best = max(results, key=lambda each: each.record["accuracy"] or 0)
    for result in results:
        if result is not best:
            gap = plain(difference(result, best))
            result.record["from_best"] = {"best": best.record["name"], **gap}


def _check_records(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    _same("data", *(each["data"]["fingerprint"] for each in (ours, theirs)))
    _same("number of seeds", *(len(each["training_seeds"][0]) for each in (ours, theirs)))
    known = [each.get("episode_fingerprints") for each in (ours, theirs)]
    if all(known) and known[0] == known[1]:
        return  # though one may have drawn them, and the other read them from a list
    for key in _PAIRING:
        _same(key, ours[key], theirs[key])
    _same("kind of episode", ours.get("uneven"), theirs.get("uneven"))
    lists = ((each.get("episode_list") or {}).get("fingerprint") for each in (ours, theirs))
    _same("list of episodes", *lists)
    if all(known):
        _same("episodes' rows", *known)


def _figures(
    found: Result | Evaluation, wanted: str | None, data: Documents | None
) -> tuple[Tensor, Tensor | None]:
    """Accuracies and row gaps [splits,seeds,...]; only the split with the `wanted` episodes."""
    if isinstance(found, Evaluation):
        known, accuracies = [found.fingerprint], found.accuracies.cpu()[None, None]
        gaps = None if found.row_gaps is None else found.row_gaps[None, None]
    else:
        accuracies, gaps = found.accuracies, row_gaps(found.record.get("row_gaps"))
        known = [] if wanted is None else _fingerprints(found.row, data)
    if wanted is None:
        return accuracies, gaps
    if wanted not in known:
        raise InputError(
            f"these results cannot be paired: their episodes have other rows ({wanted} and "
            f"{', '.join(known)}); both need the same labels, classes, sizes, seed and start"
        )
    split = known.index(wanted)
    return accuracies[split, None], None if gaps is None else gaps[split, None]


def _fingerprints(row: Row, data: Documents | None) -> list[str]:
    if row.episode_fingerprints is not None:
        return row.episode_fingerprints
    if data is None or row.uneven or isinstance(row.way, tuple) or isinstance(row.shot, tuple):
        raise InputError(
            "this result has no fingerprint of its episodes; give `data=` the Documents of "
            f"{row.data['name']} to draw them again, or repeat its comparison"
        )
    _same("stream_version", row.stream_version, EpisodeSampler.stream_version)
    task = Task(way=row.way, shot=row.shot, query=row.query, skip_small=row.skip_small)
    splits = map(ClassSplit.from_dict, row.classes)
    samplers = (task.sampler(data, split, "test", row.seed) for split in splits)
    return [contents.fingerprint(sampler, 0, row.episodes) for sampler in samplers]


def _same(what: str, *both: Any) -> None:
    if both[0] != both[1]:
        raise InputError(
            f"these results cannot be paired: they differ in {what} ({both[0]} and {both[1]})"
        )


def stopped_at_cap(run: Mapping[str, Any]) -> bool:
    """Whether a training run, as results and saved models record it, ran out of steps."""
    stalled = run["steps"] - run["best_step"] >= run["patience"] * run["validate_every"]
    return 0 < run["max_steps"] <= run["steps"] and not stalled


def row_gaps(stored: list[Any] | None) -> Tensor | None:
    """A Row's, with NaN for None."""
    return None if stored is None else torch.from_numpy(np.array(stored, np.float64))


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


@checks_types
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
