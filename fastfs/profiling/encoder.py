"""The sentence encoder's time, stage by stage, on random texts."""

import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from fastfs.encoders.native.model import STAGES, NativeModel
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.errors import InputError
from fastfs.profiling import limits, measure
from fastfs.profiling.data import RandomData

# Multiply-adds at the kernel's best, for each that float32 does in that time on Intel processors.
_GAIN = {"float32": 1, "portable": 1, "maddubs": 2, "vnni": 4}
_WORDS = "how do i change the name on my card when it was sent to an old address last week"


def profile_encoder(
    encoder: SentenceEncoder, data: RandomData, seconds: float
) -> tuple[dict[str, Any], Callable[[], object]]:
    """The record's own entries, and the call that was measured."""
    model = encoder.model
    if not isinstance(model, NativeModel):
        raise InputError(
            f"only the native encoder has stages, and this one runs on {encoder.runs_on}"
        )
    words = _WORDS.split()
    offsets = data.offsets(data.shape.batch)
    drawn = iter((data.uniform(int(offsets[-1])) * len(words)).long().tolist())
    texts = [" ".join(words[i] for i in islice(drawn, count)) for count in offsets.diff().tolist()]

    def call() -> object:
        return model.encode(texts)

    before = limits.flops_per_second(data.device, torch.float32, seconds / 8)
    timing = measure.time_calls(call, data.device, seconds)
    peak = max(before, limits.flops_per_second(data.device, torch.float32, seconds / 8))
    stages, lengths = _split(model, texts, min(timing.calls, 5))
    sizes, total = model.description.architecture, sum(stages.values())
    depth = 2 * sizes.num_hidden_layers * sizes.hidden_size
    linear = depth * int(lengths.sum()) * (4 * sizes.hidden_size + 2 * sizes.intermediate_size)
    least = (
        linear / _GAIN[model.kernel.split()[1]] + depth * 2 * int(lengths.square().sum())
    ) / peak
    return {
        "model": encoder.name,
        "dtype": model.precision,
        "backend": encoder.runs_on,
        "seconds": asdict(timing),
        "tokens": int(lengths.sum()),
        "limit_seconds": least,
        "share_of_limit": least / timing.median,
        "stages": [
            {"name": name, "seconds": each, "share": each / total, "gpu_seconds": 0.0}
            for name, each in stages.items()
        ],
    }, call


def _split(
    model: NativeModel, texts: list[str], calls: int
) -> tuple[dict[str, float], torch.Tensor]:
    """Mean seconds per call in each stage, and the texts' lengths in tokens."""
    threads, outer = (
        torch.zeros(len(STAGES), dtype=torch.float64),
        torch.zeros(3, dtype=torch.float64),
    )
    for _ in range(calls):
        times = [time.perf_counter()]
        ids, offsets, _ = model.tokenize(texts)
        times.append(time.perf_counter())
        pooled = model.pool(ids, offsets, 0, threads)
        times.append(time.perf_counter())
        model.finish(pooled)
        outer += torch.tensor([*times, time.perf_counter()], dtype=torch.float64).diff()
    inner = (threads / torch.get_num_threads() / calls).tolist()
    tokenising, layers, last = (outer / calls).tolist()
    stages = {"tokenising": tokenising, **dict(zip(STAGES, inner, strict=True))}
    return stages | {"last modules": last, "idle threads": layers - sum(inner)}, offsets.diff()
