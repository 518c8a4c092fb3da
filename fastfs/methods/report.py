"""Testing a trained model, with a record of all that the result depends on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastfs._version import __version__
from fastfs.episodes import EpisodeSampler, Evaluation, ListSampler, evaluate
from fastfs.episodes.ranks import Ranks
from fastfs.episodes.resume import Journal
from fastfs.episodes.samplers import contents
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files, fingerprint_json
from fastfs.methods.checksums import software
from fastfs.methods.fitting import backend_of
from fastfs.methods.inputs import Inputs
from fastfs.methods.registry import Method
from fastfs.methods.settings import is_untrained
from fastfs.methods.task import Task, classes_of
from fastfs.methods.trained import TrainedModel
from fastfs.methods.wording import UNTRAINED, describe_sizes, describe_uneven
from fastfs.text import ClassSplit, Documents

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Trial:
    """The episodes that a model is tested on."""

    documents: Documents
    split: ClassSplit
    task: Task
    episodes: int
    seed: int
    device: torch.device
    part: str = "test"
    features: Path | None = None  # the documents' features, if not those of training
    listed: ListSampler | None = None  # the episodes themselves, if none are to be drawn

    def sampler(self) -> Any:
        sampler = self.listed or self.task.sampler(self.documents, self.split, self.part, self.seed)
        return sampler.to(self.device)


@dataclass(frozen=True)
class Assessment:
    accuracy: float
    ci95: float | None
    episodes: int
    unsolved: int
    conditions: dict[str, Any]  # any AUROC, and all else that the figures depend on
    evaluation: Evaluation | None = field(default=None, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        figures = ("accuracy", "ci95", "episodes", "unsolved")
        return {name: getattr(self, name) for name in figures} | self.conditions

    def __str__(self) -> str:
        interval = "" if self.ci95 is None else f" +/- {100 * self.ci95:.2f} (95% interval)"
        unsolved = f"; {self.unsolved:,} could not be solved" if self.unsolved else ""
        held = self.conditions
        what = f"{describe_sizes(held['way'], held['shot'])} accuracy on {held['part']} classes"
        text = f"{what}: {self.accuracy:.2%}{interval} over {self.episodes:,} episodes{unsolved}"
        if held["untrained"]:
            text += f"\n{UNTRAINED}"
        if held.get("ci95_rows") is not None:
            text += f"\nFor new rows of these classes, it is +/- {100 * held['ci95_rows']:.2f}."
        if "auroc" in held:
            width = "" if held["auroc_ci95"] is None else f" +/- {100 * held['auroc_ci95']:.2f}"
            text += f"\nAUROC of seen classes against unseen ones: {held['auroc']:.2%}{width}"
        if "uneven" in held and held["part"] != "listed":
            text += f"\nAn episode has {describe_uneven(held['uneven'])}."
        return text


def assess(
    trained: TrainedModel,
    module: nn.Module,
    trial: Trial,
    *,
    progress: Callable[[int], None] | None = None,
    checkpoint: Path | None = None,
    inputs: Inputs | None = None,
    sharded: bool = False,
    method: Method | None = None,
    **options: Any,
) -> Assessment:
    """Evaluate `module`: `trained` bound to the trial's documents, by `method` if not its own.

    A `checkpoint` serves only the `inputs` that the module was built on. `options` are further
    ones of `evaluate`.
    """
    method = method or trained.method()
    documents, conditions = trial.documents, _conditions(trained, trial)
    if method.settings or method.code:
        conditions |= {"head": method.settings, "code": method.code}
    if listed := trial.listed:
        classes = [listed.classes[code] for code in listed._pool.tolist()]
        fingerprint = contents.fingerprint(listed, 0, len(listed))
        conditions |= {"part": "listed", "split": None, "episode_list": fingerprint}
    else:
        classes = classes_of(documents, trial.split, trial.part)
    trained.warn_of_seen_classes(documents, classes)
    journal = None
    if checkpoint is not None:
        settings = {key: each for key, each in conditions.items() if key != "fastfs_version"}
        read = inputs and inputs.contents(method.reads)
        key = fingerprint_json([trained.fingerprint, settings, read])
        journal = Journal(checkpoint, f"{key} {software()}")
        if Ranks.of(sharded).first:
            journal.discard_unless_from(software())
    result = evaluate(
        module.to(trial.device),
        trial.sampler(),
        episodes=trial.episodes,
        progress=progress,
        sharded=sharded,
        journal=journal,
        **options,
    )
    if result.unsolved == trial.episodes:
        raise InputError(
            "no episode could be solved: the vectors or features hold NaN, or are too large "
            "for float32"
        )
    conditions |= {"backend": result.backend or conditions["backend"]}
    conditions |= {"tested_head": method.tested_head(module), "transductive": method.transductive}
    conditions["untrained"] = is_untrained(module, trained.training["best_step"])
    if result.aurocs is not None:
        conditions |= {"auroc": result.auroc, "auroc_ci95": _interval(Evaluation(result.aurocs))}
    if not math.isnan(result.ci95_rows):
        conditions["ci95_rows"] = result.ci95_rows
    figures = (result.mean, _interval(result), trial.episodes, result.unsolved)
    return Assessment(*figures, conditions, result)


def _interval(result: Evaluation) -> float | None:
    return None if math.isnan(result.ci95) else result.ci95


def _conditions(trained: TrainedModel, trial: Trial) -> dict[str, Any]:
    """Stored journals are keyed by a hash of this, so its order is fixed."""
    used = {kind: getattr(trained, kind) for kind in ("vectors", "encoder", "features")}
    if file := trial.features:
        used["features"] = {"name": str(file), "fingerprint": fingerprint_files([file])}
    return {
        "model": trained.name,
        "options": trained.options,
        **{key: size for key, size in trial.task.to_dict().items() if key != "skip_small"},
        "part": trial.part,
        "seed": trial.seed,
        "data": {"name": trial.documents.name, "fingerprint": trial.documents.fingerprint},
        "split": None if trial.part == "all" else trial.split.fingerprint,
        **{
            kind: each
            and {key: each[key] for key in ("name", "fingerprint", "commit", "oov") if key in each}
            for kind, each in used.items()
        },
        "training": trained.training,
        "stream_version": EpisodeSampler.stream_version,
        "fastfs_version": __version__,
        "backend": backend_of(trial.device),
        "format_version": FORMAT_VERSION,
    }
