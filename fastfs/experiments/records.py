"""What a result records: its figures and all that they depend on, and the words for them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

UNTRAINED = "Its weights are untrained: it took no steps, or none of them validated better."


@dataclass(frozen=True, kw_only=True)
class Record:
    """The keys of every result, be it of one run or of several. An unknown figure is None."""

    model: str
    way: int | tuple[int, int]  # this and the next: a number, or an inclusive range
    shot: int | tuple[int, int]
    query: int
    skip_small: bool
    accuracy: float | None
    ci95: float | None
    unsolved: int
    episodes: int
    seed: int  # of the episodes
    options: dict[str, Any]
    text: dict[str, int | None]
    data: dict[str, Any]  # this and the next three: a name and a fingerprint
    vectors: dict[str, Any] | None
    encoder: dict[str, Any] | None
    features: dict[str, Any] | None
    stream_version: int
    fastfs_version: str
    backend: str
    uneven: dict[str, Any] | None = None  # a VariableSampler's queries, dirichlet, unseen, groups
    head: dict[str, Any] = field(default_factory=dict)  # the settings given; a list was swept
    code: str | None = None  # a fingerprint of the user's own code
    sees_other_queries: bool = False
    reads_class_names: bool = False
    untrained: bool | None = None  # a run tested the weights that it started from
    ci95_rows: float | None = None  # for new rows of the test classes too
    episode_list: dict[str, Any] | None = None  # its name and fingerprint, if none were drawn
    confusions: list[dict[str, Any]] | None = None
    class_accuracies: list[dict[str, Any]] | None = None
    hardest: list[dict[str, Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class Run(Record):
    """The record of one model that was trained once, and tested on one class split."""

    part: str  # the split's classes that were tested, or "all", or "listed"
    split: str | None  # a fingerprint
    training_seed: int
    training: dict[str, Any] | None  # the schedule and how it went; None with nothing to train
    tested_head: dict[str, Any]  # all of its settings, with any learned values
    sweep: list[dict[str, Any]] | None = None  # each candidate's settings and accuracy
    auroc: float | None = None  # with unseen classes
    auroc_ci95: float | None = None
    row_gaps: list[float | None] | None = None  # [resamples]
    format_version: int = 2

    def to_json(self) -> dict[str, Any]:
        """The record, without the optional keys that do not apply."""
        optional = {each.name for each in fields(self) if each.default is None}
        found = asdict(self).items()
        return {key: value for key, value in found if value is not None or key not in optional}

    def notes(self) -> list[str]:
        """Internal: what a comparison's table would mark the model for, as sentences."""
        notes = {
            "The model sees the episode's other queries.": self.sees_other_queries,
            "The model reads the classes' names.": self.reads_class_names,
            UNTRAINED: self.untrained,
        }
        return [text for text, holds in notes.items() if holds]

    def __str__(self) -> str:
        digits = decimals(self.ci95)
        interval = "" if self.ci95 is None else f" +/- {points(self.ci95)} (95% interval)"
        unsolved = f"; {self.unsolved:,} could not be solved" if self.unsolved else ""
        what = f"{describe_sizes(self.way, self.shot)} accuracy on {self.part} classes"
        text = f"{what}: {self.accuracy:.{digits}%}{interval} over {self.episodes:,} episodes"
        text += unsolved + "".join(f"\n{note}" for note in self.notes())
        if self.ci95_rows is not None:
            text += f"\nFor new rows of these classes, it is +/- {points(self.ci95_rows)}."
        if self.auroc is not None:
            digits = decimals(self.auroc_ci95)
            width = "" if self.auroc_ci95 is None else f" +/- {points(self.auroc_ci95)}"
            text += f"\nAUROC of seen classes against unseen ones: {self.auroc:.{digits}%}{width}"
        if self.uneven and self.part != "listed":
            text += f"\nAn episode has {describe_uneven(self.uneven)}."
        return text


def stopped_at_cap(training: Mapping[str, Any] | None) -> bool:
    """Whether a run's `training` was ended by its limit on steps, and not by its validation."""
    if training is None or training.get("decay", "none") != "none":  # that plans to take them all
        return False
    idle = training["steps"] - training["best_step"]
    stalled = idle >= training["patience"] * training["validate_every"]
    return 0 < training["max_steps"] <= training["steps"] and not stalled


def figure(value: float) -> float | None:
    """A number as JSON can hold it, with None for NaN."""
    return None if math.isnan(value) else value


_ROUNDING = 1e-7  # of accuracies in float32


def decimals(interval: float | None) -> int:
    """How many decimals a percentage needs for its `interval` to show: two, or more below 0.01."""
    small = interval is not None and _ROUNDING < interval < 1e-4
    return -math.floor(math.log10(interval or 1)) - 1 if small else 2


def points(interval: float) -> str:
    """An interval in percentage points. It reads as zero only if nothing varied at all."""
    return f"{100 * interval:.{decimals(interval)}f}" if interval > _ROUNDING else "0"


def span(size: int | Sequence[int]) -> int | str:
    """A number, or a range as the command line takes it."""
    return size if isinstance(size, int) else "{}-{}".format(*size)


def describe_sizes(way: int | Sequence[int], shot: int | Sequence[int]) -> str:
    return f"{span(way)}-way {span(shot)}-shot"


def describe_uneven(uneven: Mapping[str, Any]) -> str:
    """What an episode of a VariableSampler has."""
    text = f"{uneven['queries']} queries"
    if uneven["dirichlet"] is not None:
        text += f" in Dirichlet({uneven['dirichlet']:g}) proportions"
    if unseen := uneven["unseen"]:
        text += f", some of {unseen} unseen class{'es' if unseen > 1 else ''}"
    return text + (", and rows of one group" if uneven["groups"] else "")
