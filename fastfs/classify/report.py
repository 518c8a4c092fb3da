"""Testing a trained model, with a record of all that the result depends on."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fastfs._version import __version__
from fastfs.classify.task import Task, classes_of
from fastfs.classify.trained import TrainedModel
from fastfs.episodes import evaluate
from fastfs.errors import InputError
from fastfs.ops import backends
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
) -> dict[str, Any]:
    """Evaluate `module`, which is `trained` bound to `documents`; the result is ready for JSON."""
    trained.warn_of_seen_classes(documents, classes_of(documents, split, part))
    sampler = task.sampler(documents, split, part, seed).to(device)
    result = evaluate(module.to(device), sampler, episodes=episodes, progress=progress)
    if result.unsolved == episodes:
        raise InputError("no episode could be solved: the vectors are too large for float32")
    return {
        "accuracy": result.mean,
        "ci95": None if math.isnan(result.ci95) else result.ci95,
        "episodes": episodes,
        "unsolved": result.unsolved,
        "model": trained.name,
        "options": trained.options,
        "way": task.way,
        "shot": task.shot,
        "query": task.query,
        "part": part,
        "seed": seed,
        "data": {"name": documents.name, "fingerprint": documents.fingerprint},
        "split": None if part == "all" else split.fingerprint,
        "vectors": {key: trained.vectors[key] for key in ("name", "fingerprint")},
        "training": trained.training,
        "stream_version": sampler.stream_version,
        "fastfs_version": __version__,
        "backend": backends.describe("ridge", device, torch.float32, 1, 1, 1, 1),
        "format_version": FORMAT_VERSION,
    }


def summary(record: dict[str, Any]) -> str:
    interval = "" if record["ci95"] is None else f" +/- {100 * record['ci95']:.2f} (95% interval)"
    unsolved = f"; {record['unsolved']:,} could not be solved" if record["unsolved"] else ""
    return (
        f"{record['way']}-way {record['shot']}-shot accuracy on {record['part']} classes: "
        f"{record['accuracy']:.2%}{interval} over {record['episodes']:,} episodes{unsolved}"
    )
