"""One method's result on one data set and task, and differences between two of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import msgspec
import numpy as np
import torch
from torch import Tensor

from fastfs import storage
from fastfs.arguments import checks_types
from fastfs.episodes import EpisodeSampler, Evaluation
from fastfs.episodes.evaluation.statistics import Estimate, estimate
from fastfs.errors import InputError
from fastfs.experiments.records import Record, stopped_at_cap
from fastfs.experiments.task import Task
from fastfs.methods.registry import LEARNERS, REPRESENTATIONS
from fastfs.nn.names import HEADS
from fastfs.text import ClassSplit, Documents
from fastfs.text.streams import read_json

# Version 1 lacks the fields of a Summary that have defaults, and 2 lacks `untrained`.
FORMAT_VERSION = 3
RESULTS_FILE = "results.json"
_KIND = "comparison"
# With the data's fingerprint, these decide which episodes are drawn.
_PAIRING = ("splits", "way", "shot", "query", "skip_small", "seed", "stream_version")


@dataclass(frozen=True, kw_only=True)
class Summary(Record):
    """The record of a model's runs on one data set and task: one for each split and seed."""

    name: str
    dataset: str
    ci95_episodes: float | None  # this and the next three are those of an Estimate
    sd_episodes: float | None
    sd_seeds: float | None
    sd_splits: float | None
    splits: list[str]  # fingerprints
    classes: list[dict[str, Any]]  # for each split
    training_seeds: list[list[int]]  # for each split
    training: list[dict[str, Any] | None]  # for each run
    accuracies_file: str
    difference: dict[str, Any] | None = None  # the baseline's name, and an Estimate
    from_best: dict[str, Any] | None = None  # the name of the task's "best", and an Estimate
    auroc: dict[str, Any] | None = None  # with unseen classes: an Estimate, and its `difference`
    aurocs_file: str | None = None
    tested_heads: list[dict[str, Any]] = field(default_factory=list)  # for each run
    sweeps: list[list[dict[str, Any]]] = field(default_factory=list)  # for each run
    row_gaps: list[list[list[float | None]]] | None = None  # [splits, seeds, resamples]
    influences_file: str | None = None
    episode_fingerprints: list[str] | None = None  # for each split
    predictions_files: list[str] | None = None  # for each run

    @property
    def capped(self) -> bool:
        """Whether any run was ended by its limit on steps, and not by its validation."""
        return any(map(stopped_at_cap, self.training))

    @property
    def tests_untrained(self) -> bool:
        """Whether it is `untrained`. An older record shows that by its best steps and model."""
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
    classes were unseen, are [splits, seeds, episodes]. `influences` give its differences their
    intervals for new rows. They are [splits, 2, rows], by the number of episodes behind them.
    """

    record: dict[str, Any]
    accuracies: Tensor = field(repr=False)
    aurocs: Tensor | None = field(default=None, repr=False, kw_only=True)
    influences: dict[int, Tensor] = field(default_factory=dict, repr=False, kw_only=True)

    @property
    def summary(self) -> Summary:
        """Internal: the record, with its fields as attributes."""
        return msgspec.convert(self.record, Summary)


@checks_types
def difference(
    result: Result | Evaluation, baseline: Result | Evaluation, *, data: Documents | None = None
) -> Estimate:
    """`result` less `baseline`, episode by episode. Results of other episodes are refused.

    The answer has the `mean` difference as a fraction, and `ci95`, which is half the width of its
    95% interval. `ci95_rows` holds for new rows too; see docs/comparing.md#intervals. If one side
    has more episodes, only those that both have count.

    An Evaluation is paired with each seed of the Result's split that has its episodes. `data` is
    checked against a Result's fingerprint. A Result of format 1 needs it, to draw its episodes.
    """
    for each in (result, baseline):
        if isinstance(each, Result) and data is not None:
            _same("data", each.record["data"]["fingerprint"], data.fingerprint)
    if isinstance(result, Result) and isinstance(baseline, Result):
        _check_records(result.record, baseline.record)
    episodes = min(each.accuracies.shape[-1] for each in (result, baseline))
    sides = [_first(each, episodes) for each in (result, baseline)]
    shared = [each.fingerprint for each in sides if isinstance(each, Evaluation)]
    ours, theirs = (_figures(each, episodes, shared[0] if shared else None, data) for each in sides)
    gaps = influences = None
    if ours.gaps is not None and theirs.gaps is not None:
        count = min(ours.gaps.shape[2], theirs.gaps.shape[2])
        gaps = ours.gaps[..., :count] - theirs.gaps[..., :count]
    if ours.influences is not None and theirs.influences is not None:
        influences = ours.influences - theirs.influences
    return estimate(ours.accuracies - theirs.accuracies, gaps, influences)


def _first(found: Result | Evaluation, episodes: int) -> Result | Evaluation:
    """An Evaluation of only its first `episodes`, which then has their fingerprint."""
    longer = isinstance(found, Evaluation) and len(found.accuracies) > episodes
    return replace(found, accuracies=found.accuracies[:episodes]) if longer else found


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
    if all(known) and ours["episodes"] == theirs["episodes"]:
        _same("episodes' rows", *known)


class _Figures(NamedTuple):
    """The arguments of `estimate`, each with a row for each split."""

    accuracies: Tensor
    gaps: Tensor | None
    influences: Tensor | None


def _figures(
    found: Result | Evaluation, episodes: int, wanted: str | None, data: Documents | None
) -> _Figures:
    """Those of the first `episodes`: of every split, or of the one with the `wanted` episodes."""
    if isinstance(found, Evaluation):
        known, gaps = [found.fingerprint], found.row_gaps
        gaps = None if gaps is None else gaps[None, None]
        figures = _Figures(found.accuracies.cpu()[None, None], gaps, found.influences())
    else:
        # Influences from all of its episodes hold too, though with a wider interval.
        whole, gaps = found.accuracies.shape[-1], row_gaps(found.record.get("row_gaps"))
        influences = found.influences.get(episodes, found.influences.get(whole))
        figures = _Figures(found.accuracies[..., :episodes], gaps, influences)
        if wanted is not None:  # it has no fingerprint of fewer
            _same("the number of episodes", whole, episodes)
        known = [] if wanted is None else _fingerprints(found.summary, data)
    if wanted is None:
        return figures
    if wanted not in known:
        raise InputError(
            f"these results cannot be paired: their episodes have other rows ({wanted} and "
            f"{', '.join(known)}); both need the same labels, classes, sizes, seed and start"
        )
    split = known.index(wanted)
    accuracies, gaps, influences = figures
    others = (None if each is None else each[split, None] for each in (gaps, influences))
    return _Figures(accuracies[split, None], *others)


def _fingerprints(held: Summary, data: Documents | None) -> list[str]:
    """Those of each split's episodes, which are drawn again for a result of format 1."""
    if held.episode_fingerprints is not None:
        return held.episode_fingerprints
    if data is None or held.uneven:
        raise InputError(
            "this result has no fingerprint of its episodes; give `data=` the Documents of "
            f"{held.data['name']} to draw them again, or repeat its comparison"
        )
    _same("stream_version", held.stream_version, EpisodeSampler.stream_version)
    task = Task(way=held.way, shot=held.shot, query=held.query, skip_small=held.skip_small)
    splits = map(ClassSplit.from_dict, held.classes)
    samplers = (task.sampler(data, split, "test", held.seed) for split in splits)
    return [sampler.fingerprint(0, held.episodes) for sampler in samplers]


def _same(what: str, *both: Any) -> None:
    if both[0] != both[1]:
        raise InputError(
            f"these results cannot be paired: they differ in {what} ({both[0]} and {both[1]})"
        )


def row_gaps(stored: list[Any] | None) -> Tensor | None:
    """Turn a record's `row_gaps` into a tensor, with NaN for None."""
    return None if stored is None else torch.from_numpy(np.array(stored, np.float64))


def to_json(results: Sequence[Result]) -> dict[str, Any]:
    records = [result.record for result in results]
    return {"kind": _KIND, "format_version": FORMAT_VERSION, "results": records}


def save_results(results: Sequence[Result], folder: Path) -> None:
    for result in results:
        for key, held in (("accuracies_file", result.accuracies), ("aurocs_file", result.aurocs)):
            if held is not None:
                with storage.atomic_write(folder / result.record[key], "wb") as file:
                    np.save(file, held.numpy())
        arrays: dict[str, Any] = {str(key): each.numpy() for key, each in result.influences.items()}
        if arrays:
            with storage.atomic_write(folder / result.record["influences_file"], "wb") as file:
                np.savez_compressed(file, **arrays)
    with storage.atomic_write(folder / RESULTS_FILE) as file:
        file.write(json.dumps(to_json(results), indent=2, allow_nan=False) + "\n")


@checks_types
def load_results(folder: storage.PathLike) -> list[Result]:
    """What a comparison saved in its `out` folder."""

    def figures(name: str) -> Tensor:
        return torch.from_numpy(np.load(Path(folder, name)))

    def influences(name: str) -> dict[int, Tensor]:
        with np.load(Path(folder, name)) as arrays:
            return {int(count): torch.from_numpy(each) for count, each in arrays.items()}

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
                influences=influences(name) if (name := record.get("influences_file")) else {},
            )
            for record in saved["results"]
        ]
    except InputError:
        raise
    except (KeyError, TypeError, OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from error
