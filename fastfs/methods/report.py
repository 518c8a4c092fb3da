"""Testing a trained model, with a record of all that the result depends on."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastfs._version import __version__
from fastfs.episodes import evaluate
from fastfs.episodes.resume import Journal
from fastfs.errors import InputError
from fastfs.fingerprints import fingerprint_files, fingerprint_json
from fastfs.methods.fitting import backend_of
from fastfs.methods.task import Task, classes_of
from fastfs.methods.trained import TrainedModel
from fastfs.text import ClassSplit, Documents

FORMAT_VERSION = 1


def assess(
    trained: TrainedModel,
    module: nn.Module,
    documents: Documents,
    *,
    split: ClassSplit,
    part: str,
    task: Task,
    episodes: int,
    seed: int,
    device: torch.device,
    progress: Callable[[int], None] | None = None,
    features: Path | None = None,
    checkpoint: Path | None = None,
    sharded: bool = False,
) -> dict[str, Any]:
    """Evaluate `module`, which is `trained` bound to `documents`; the result is ready for JSON.

    `features` is the file that it was bound to, if that is not the one it was trained on.
    """
    trained.warn_of_seen_classes(documents, classes_of(documents, split, part))
    sampler = task.sampler(documents, split, part, seed).to(device)
    used = {kind: getattr(trained, kind) for kind in ("vectors", "encoder", "features")}
    if features is not None:
        used["features"] = {"name": str(features), "fingerprint": fingerprint_files([features])}
    settings = {
        "model": trained.name,
        "options": trained.options,
        "way": task.way,
        "shot": task.shot,
        "query": task.query,
        "part": part,
        "seed": seed,
        "data": {"name": documents.name, "fingerprint": documents.fingerprint},
        "split": None if part == "all" else split.fingerprint,
        **{
            kind: each and {key: each[key] for key in ("name", "fingerprint", "oov") if key in each}
            for kind, each in used.items()
        },
        "training": trained.training,
        "stream_version": sampler.stream_version,
        "fastfs_version": __version__,
        "backend": backend_of(device),
        "format_version": FORMAT_VERSION,
    }
    journal = None
    if checkpoint is not None:
        journal = Journal(checkpoint, fingerprint_json([trained.fingerprint, settings]))
    result = evaluate(
        module.to(device),
        sampler,
        episodes=episodes,
        progress=progress,
        sharded=sharded,
        journal=journal,
    )
    if result.unsolved == episodes:
        raise InputError(
            "no episode could be solved: the vectors or features hold NaN, or are too large "
            "for float32"
        )
    return {
        "accuracy": result.mean,
        "ci95": None if math.isnan(result.ci95) else result.ci95,
        "episodes": episodes,
        "unsolved": result.unsolved,
        **settings,
    }


def summary(record: dict[str, Any]) -> str:
    interval = "" if record["ci95"] is None else f" +/- {100 * record['ci95']:.2f} (95% interval)"
    unsolved = f"; {record['unsolved']:,} could not be solved" if record["unsolved"] else ""
    return (
        f"{record['way']}-way {record['shot']}-shot accuracy on {record['part']} classes: "
        f"{record['accuracy']:.2%}{interval} over {record['episodes']:,} episodes{unsolved}"
    )
