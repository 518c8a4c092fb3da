"""The sentence encoder's time, stage by stage, on random texts: encoding, or training."""

import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fastfs.encoders.native.model import NativeModel
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.encoders.trainable import TrainableEncoder
from fastfs.errors import InputError
from fastfs.ops.encoder.cpu import STAGES, Engine
from fastfs.ops.encoder.spec import Spec
from fastfs.profiling import limits, measure
from fastfs.profiling.data import RandomData

# Multiply-adds at the kernel's best, for each that float32 does in that time on Intel processors.
_GAIN = {"float32": 1, "portable": 1, "maddubs": 2, "vnni": 4, "dotprod": 4}
_WORDS = "how do i change the name on my card when it was sent to an old address last week"


def profile_encoder(
    encoder: SentenceEncoder | TrainableEncoder, data: RandomData, seconds: float
) -> tuple[dict[str, Any], Callable[[], object]]:
    """The record's own entries, and the call that was measured."""
    reader = encoder.base if isinstance(encoder, TrainableEncoder) else encoder
    model = reader.model
    if not isinstance(model, NativeModel) or not model.has_engine:
        raise InputError(f"only the C++ encoder has stages, and this one runs on {reader.runs_on}")
    words = _WORDS.split()
    offsets = data.offsets(data.shape.batch)
    drawn = iter((data.uniform(int(offsets[-1])) * len(words)).long().tolist())
    texts = [" ".join(words[i] for i in islice(drawn, count)) for count in offsets.diff().tolist()]

    def call() -> object:
        if not isinstance(encoder, TrainableEncoder):
            return model.encode(texts)
        return torch.autograd.grad(encoder(texts)[:, 0].sum(), list(encoder.parameters()))

    before = limits.flops_per_second(data.device, torch.float32, seconds / 8)
    timing = measure.time_calls(call, data.device, seconds)
    peak = max(before, limits.flops_per_second(data.device, torch.float32, seconds / 8))
    updates = None
    if isinstance(encoder, TrainableEncoder):
        updates = torch.cat(list(encoder.parameters()), 1).detach()
    stages, lengths = _split(model, texts, updates, min(timing.calls, 5))
    least = _float32_flops(model.engine, lengths, 0 if updates is None else len(updates)) / peak
    total = sum(stages.values())
    return {
        "model": encoder.name,
        "dtype": model.precision,
        "backend": reader.runs_on,
        "seconds": asdict(timing),
        "tokens": int(lengths.sum()),
        "limit_seconds": least,
        "share_of_limit": least / timing.median,
        "stages": [
            {"name": name, "seconds": each, "share": each / total, "gpu_seconds": 0.0}
            for name, each in stages.items()
        ],
    }, call


def _float32_flops(engine: Engine, lengths: Tensor, rank: int) -> float:
    """The arithmetic of all products, with that in int8 counted by the time that it takes.

    Training goes forward twice, and then back. The way back takes one product for each frozen one,
    but for the very first, and two for each of attention's and the updates'.
    """
    spec, tokens = engine.spec, int(lengths.sum())
    frozen = [
        outputs * inputs / _GAIN[engine.multiplier] for _, (outputs, inputs) in spec.linears()
    ]
    attention = 2 * spec.projections[0] * _attended_pairs(spec, lengths)
    if not rank:
        return 2 * (tokens * sum(frozen) + attention)
    updates = rank * sum(spec.factors().values())
    return 2 * (tokens * (3 * sum(frozen) - frozen[0] + 4 * updates) + 4 * attention)


def _attended_pairs(spec: Spec, lengths: Tensor) -> int:
    """How many pairs of a query and a key that it reaches one head of all the layers has."""
    kinds = map(spec.attention_of, range(spec.layers))
    # On each side, the pairs out of reach form a triangle.
    sides = [
        (lengths - 1 - reach).clamp(min=0) for kind in kinds for reach in (kind.before, kind.after)
    ]
    return int(spec.layers * lengths.square().sum() - sum((n * (n + 1) // 2).sum() for n in sides))


def _split(
    model: NativeModel,
    texts: list[str],
    updates: Tensor | None,
    calls: int,
) -> tuple[dict[str, float], Tensor]:
    """Mean seconds per call in each stage, and the texts' lengths in tokens."""
    threads = torch.zeros(len(STAGES), dtype=torch.float64)
    outer = torch.zeros(3, dtype=torch.float64)
    for _ in range(calls):
        times = [time.perf_counter()]
        ids, offsets, _ = model.tokenize(texts)
        times.append(time.perf_counter())
        pooled = model.engine.forward(ids, offsets, 0, updates, threads)
        if updates is not None:
            model.engine.backward(pooled, ids, offsets, 0, updates, threads)
        times.append(time.perf_counter())
        model.finish(pooled)
        outer += torch.tensor([*times, time.perf_counter()], dtype=torch.float64).diff()
    inner = (threads / torch.get_num_threads() / calls).tolist()
    tokenising, layers, last = (outer / calls).tolist()
    stages = {"tokenising": tokenising, **dict(zip(STAGES, inner, strict=True))}
    if updates is None:
        del stages["low-rank updates"]
    return stages | {"last modules": last, "idle threads": layers - sum(inner)}, offsets.diff()
