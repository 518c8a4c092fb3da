"""Whole steps of the two models on random data, and their time stage by stage."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import torch
from torch import nn
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import record_function

from fastfs.episodes import EpisodeBatch
from fastfs.episodes.training import training_step
from fastfs.errors import InputError
from fastfs.methods import EmbeddedCorpus, Signatures, SourcePool
from fastfs.oov.hice import synthetic
from fastfs.oov.hice.targets import Draws
from fastfs.ops.episodes.reference import accuracies
from fastfs.profiling.data import RandomData
from fastfs.profiling.measure import record
from fastfs.text import Corpus

Step = Callable[[], object]

# Ranges that autograd and torch.optim name for themselves.
_TORCH_STAGES = {"autograd::engine::evaluate_function": "backward", "Optimizer.": "update"}


@dataclass(frozen=True)
class Part:
    """A stage or an operator: its mean seconds per step, under the profiler."""

    name: str
    seconds: float
    share: float
    gpu_seconds: float  # in the kernels that it launched


def signature_model(data: RandomData) -> Signatures:
    """A new model of a random corpus that has a document for each of `data.labels()`."""
    shape, labels = data.shape, data.labels()
    offsets = data.offsets(len(labels))
    text = Corpus([str(word) for word in range(shape.words)], data.ids(offsets), offsets)
    corpus = EmbeddedCorpus(text, data.normal(shape.words, shape.width))
    source = SourcePool.count(corpus, labels, range(shape.classes))
    model = Signatures(corpus, source, hidden=shape.hidden)
    return model.to(data.device, data.dtype)


def signatures_step(data: RandomData, backward: bool) -> Step:
    return episode_step(signature_model(data), data.sampler().sample, data.shape.batch, backward)


def episode_step(
    model: nn.Module, sample: Callable[[int, int], EpisodeBatch], size: int, backward: bool
) -> Step:
    """Draws `size` new episodes, and scores them or trains on them."""
    model.train(backward)
    optimizer = torch.optim.Adam(model.parameters(), fused=True) if backward else None
    starts = count(step=size)

    def step() -> object:
        with record_function("signatures.sample"):
            batch = sample(next(starts), size)
        if optimizer is not None:
            return training_step(model, optimizer, batch)
        with torch.no_grad():
            return accuracies(model(batch))

    return step


def hice_step(data: RandomData, backward: bool) -> Step:
    """A training step; bfloat16 runs under autocast."""
    if data.dtype not in (torch.float32, torch.bfloat16):
        raise InputError("hice trains in float32 or bfloat16")
    shape = data.shape
    draws = Draws(batch=shape.batch, shots=shape.shot, seed=data.seed)
    bf16 = data.dtype == torch.bfloat16
    return synthetic.training_step(
        draws, dim=shape.width, words=shape.words, bf16=bf16, device=data.device
    )


STEPS = {"signatures": signatures_step, "hice": hice_step}


def split(model: str, step: Step, device: torch.device, steps: int) -> dict[str, list[Part]]:
    """The "stages" of a step, which add up to all of it, and the fastfs "operators" inside them."""
    events = record(record_function("step")(step), device, steps).events()
    events = [event for event in events if event.device_type == DeviceType.CPU]
    spent: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0]))
    counted_until = 0.0
    for event in sorted(events, key=lambda event: event.time_range.start):
        stage = _stage(model, event.name)
        if stage and event.time_range.start >= counted_until:  # not inside another, on any thread
            counted_until, sums = event.time_range.end, spent["stages"][stage]
        elif event.name.startswith("fastfs::") and not _inside_itself(event):
            sums = spent["operators"][event.name]
        else:
            continue
        sums[0] += event.cpu_time_total
        sums[1] += event.device_time_total
    total = sum(event.cpu_time_total for event in events if event.name == "step")
    spent["stages"]["other"][0] = total - sum(host for host, _ in spent["stages"].values())
    per_step = 1e-6 / steps
    return {
        kind: [
            Part(name, host * per_step, host / total, gpu * per_step)
            for name, (host, gpu) in spent[kind].items()
        ]
        for kind in ("stages", "operators")
    }


def _stage(model: str, name: str) -> str | None:
    if name.startswith(f"{model}."):
        return name.removeprefix(f"{model}.")
    return next((stage for start, stage in _TORCH_STAGES.items() if name.startswith(start)), None)


def _inside_itself(event: FunctionEvent) -> bool:
    """An operator is recorded again when autograd hands it on to the kernel."""
    parent = event.cpu_parent
    while parent is not None and parent.name != event.name:
        parent = parent.cpu_parent
    return parent is not None
