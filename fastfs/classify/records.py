"""What a classifier hands back: predictions, reports and leave-one-out results."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fastfs.classify.examples import Label


@dataclass(frozen=True)
class Neighbour:
    """A stored example. With several labels per text, `label` is a list of them."""

    text: str
    label: Label | list[Label]
    similarity: float  # cosine


@dataclass(frozen=True)
class Prediction:
    """One text's answer. `words` is None with a sentence encoder.

    A text is `declined` for a `reason`: "unfamiliar" if it seems to fit no class, or else
    "unsure" if it is under the threshold. It keeps its `best_guess`. A text that seems to fit no
    class is marked `unfamiliar` even if it is not declined, so that a person can review it.
    """

    text: str
    label: Label | None
    probability: float  # of the best guess
    neighbours: list[Neighbour]  # labelled examples, nearest first
    words: list[tuple[str, float]] | None  # tokens in order, with their weights
    declined: bool = False  # then `label` is the one that stands for that, by default None
    best_guess: Label | None = None
    runner_up: Label | None = None
    runner_up_probability: float = 0.0
    reason: Literal["unsure", "unfamiliar"] | None = None
    familiarity: float = 0.0  # as `score_samples` gives it
    unfamiliar: bool = False

    @property
    def certainty(self) -> float:
        return self.probability


@dataclass(frozen=True)
class MultiLabelPrediction:
    """One text's labels, likeliest first. The `runner_up` is the likeliest of the others."""

    text: str
    labels: list[Label]
    probabilities: list[float]  # of `labels`
    runner_up: Label | None
    runner_up_probability: float
    neighbours: list[Neighbour]
    words: list[tuple[str, float]] | None

    @property
    def certainty(self) -> float:
        """The probability of its least sure decision, be that to give a label or to withhold it."""
        return min([*self.probabilities, 1 - self.runner_up_probability])


@dataclass(frozen=True)
class PoolReport:
    """What became of the unlabelled texts."""

    texts: int  # kept
    used: int  # learned from; 0 if fitting backed off
    note: str | None  # a sentence on why some or all were not


@dataclass(frozen=True, kw_only=True)
class TuningReport:
    """What came of tuning the encoder."""

    share: float = 0.0  # of the update that was kept; 0 if the encoder is as it was
    steps: int = 0  # that made that update
    tokens: int = 0  # that training read, with the trials
    # The accuracy or micro-F1 of the examples that trials held out, without tuning and with it.
    # A trial that stops early has held out only some of them.
    before: float | None = None
    after: float | None = None
    note: str | None = None  # why it was not tuned, as the end of a sentence


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """The figures of a fit. `new_classes`, `replaced` and `removed` are of the last call alone."""

    examples: int
    repeated: int  # rows that repeat an example
    classes: list[Label]
    class_sizes: list[int]
    loo_accuracy: float | None
    uses_names: bool
    lam: float
    temperature: float
    encoder: str | None
    inferred_words: int
    seconds: dict[str, float]
    described: list[Label]  # classes that are known by a description alone
    new_classes: list[Label] = field(default_factory=list)
    replaced: int = 0  # texts whose labels changed
    removed: int = 0
    pool: PoolReport | None
    tuning: TuningReport | None = None  # None with `tune=False`
    multi_label: bool = False
    loo_f1: float | None = None  # with several labels per text: micro-F1, and the threshold for it
    threshold: float | None = None


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The examples that could be left out, each as judged by a classifier that lacks it."""

    texts: list[str]
    labels: list[Any]  # a label for each text, or a list of labels
    classes: list[Label]
    probabilities: np.ndarray  # [texts,classes]
    familiarity: np.ndarray | None  # [texts]; None with several labels per text
