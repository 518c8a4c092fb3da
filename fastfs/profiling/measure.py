"""Time, memory and traces of any call."""

import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from fastfs.storage import atomic_write

_FEWEST_CALLS = 3
_UNSTEADY = 1.5  # times the fastest call

Name = TypeVar("Name")


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    lower_quartile: float
    upper_quartile: float
    fastest: float
    calls: int

    @property
    def unsteady(self) -> bool:
        """Whether the median is far above the fastest call, which suggests a busy machine."""
        return self.median > _UNSTEADY * self.fastest


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def time_calls(call: Callable[[], object], device: torch.device, seconds: float) -> Timing:
    """Warm up for a fifth of `seconds`, then time calls one by one for `seconds`."""
    return race({"call": call}, device, seconds)["call"]


def race(
    calls: Mapping[Name, Callable[[], object]], device: torch.device, seconds: float
) -> dict[Name, Timing]:
    """`time_calls` for each of `calls`. They take turns, so that a busy moment slows them all."""

    def repeat(call: Callable[[], object], budget: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + budget
        while (began := time.perf_counter()) < end or not times:
            call()
            finish(device)
            times.append(time.perf_counter() - began)
        return times

    turn = seconds / _FEWEST_CALLS
    found: dict[Name, list[float]] = {name: [] for name in calls}
    for _ in range(_FEWEST_CALLS):
        for name, call in calls.items():
            if not found[name] or found[name][-1] < turn:  # a long call is warmed up only once
                repeat(call, turn / 5)
            found[name] += repeat(call, turn)
    return {name: _summary(times) for name, times in found.items()}


def _summary(times: list[float]) -> Timing:
    median, lower, upper = np.percentile(times, [50, 25, 75]).tolist()
    return Timing(median, lower, upper, min(times), len(times))


def record(
    call: Callable[[], object], device: torch.device, calls: int, *, detailed: bool = False
) -> profile:
    """torch.profiler's record of some calls; a `detailed` one has shapes and allocations."""
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (device.type == "cuda")
    with profile(
        activities=activities, record_shapes=detailed, profile_memory=detailed, acc_events=True
    ) as recorded:
        for _ in range(calls):
            call()
            finish(device)
    return recorded


def peak_memory(call: Callable[[], object], device: torch.device) -> int:
    """The most bytes of new tensors that one call holds at once, its outputs among them."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as recorded:
        call()
    changes = [event for event in recorded.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in changes), initial=0))


def write_trace(call: Callable[[], object], device: torch.device, path: Path) -> None:
    """A Chrome trace of a few calls."""
    with tempfile.TemporaryDirectory() as folder, atomic_write(path, "wb") as file:
        trace = Path(folder, path.name)  # torch takes only a name, and compresses by its ending
        record(call, device, _FEWEST_CALLS, detailed=True).export_chrome_trace(str(trace))
        file.write(trace.read_bytes())


def emit_nvtx(call: Callable[[], object], device: torch.device) -> None:
    """A few calls with every operator and stage as an NVTX range, between CUDA's profiler marks."""
    with (
        torch.cuda.device(device),
        torch.cuda.profiler.profile(),
        torch.autograd.profiler.emit_nvtx(),
    ):
        for _ in range(_FEWEST_CALLS):
            call()
