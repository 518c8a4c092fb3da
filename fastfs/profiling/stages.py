"""How the time of a call divides: among Python and the kernels' stages, or a model's stages."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import record_function

from fastfs.ops.native import extension
from fastfs.profiling.measure import finish, record

PYTHON, TORCH = "Python and dispatch", "PyTorch's operators"
# Ranges that autograd and torch.optim name for themselves.
_TORCH_STAGES = {"autograd::engine::evaluate_function": "backward", "Optimizer.": "update"}


@dataclass(frozen=True)
class Part:
    """A stage or an operator, with its mean seconds per call."""

    name: str
    seconds: float
    share: float
    gpu_seconds: float = 0.0  # in the kernels that it launched


def of_op(call: Callable[[], object], device: torch.device, calls: int) -> list[Part]:
    """The stages of an op's or a module's call, which add up to all of it.

    The C++ kernels time their own stages, during ordinary calls. torch.profiler slows a call and
    may change its path, so it only estimates how much of the rest is in PyTorch's operators.
    """
    with _kernel_clock() as kernels:
        began = time.perf_counter()
        for _ in range(calls):
            call()
            finish(device)
        total = time.perf_counter() - began
    rest = total - sum(kernels.values())
    in_torch = rest * _share_in_torch(call, device, min(5, max(1, calls // 10)))
    spent = {PYTHON: rest - in_torch, TORCH: in_torch, **kernels}
    return [Part(name, each / calls, each / total) for name, each in spent.items()]


@contextmanager
def _kernel_clock() -> Iterator[dict[str, float]]:
    """Once it ends, this thread's seconds in each "kernel: stage", in order of first use."""
    spent: dict[str, float] = defaultdict(float)
    if extension is not None:
        extension.start_stage_clock()
    try:
        yield spent
    finally:
        for kernel, stage, seconds in [] if extension is None else extension.stop_stage_clock():
            spent[f"{kernel}: {stage}" if stage else kernel] += seconds


def _share_in_torch(call: Callable[[], object], device: torch.device, calls: int) -> float:
    """Of the time outside the C++ kernels."""
    with _kernel_clock() as kernels:
        events, total = _events(call, device, calls)
    outermost = (e for e in events if e.name.startswith("aten::") and not _inside(e, "aten::"))
    return min(
        1.0, sum(e.cpu_time_total for e in outermost) / (total - 1e6 * sum(kernels.values()))
    )


def of_step(
    model: str, step: Callable[[], object], device: torch.device, steps: int
) -> dict[str, list[Part]]:
    """The "stages" of a step, which add up to all of it, and the fastfs "operators" inside them."""
    events, total = _events(step, device, steps)
    spent: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0]))
    counted_until = 0.0
    for event in sorted(events, key=lambda event: event.time_range.start):
        stage = _stage(model, event.name)
        if stage and event.time_range.start >= counted_until:  # not inside another, on any thread
            counted_until, sums = event.time_range.end, spent["stages"][stage]
        # An operator is recorded again when autograd hands it on to the kernel.
        elif event.name.startswith("fastfs::") and not _inside(event, event.name):
            sums = spent["operators"][event.name]
        else:
            continue
        sums[0] += event.cpu_time_total
        sums[1] += event.device_time_total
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


def _events(
    call: Callable[[], object], device: torch.device, calls: int
) -> tuple[list[FunctionEvent], float]:
    """torch.profiler's events on the CPU, and the microseconds that the calls took in all."""
    events = record(record_function("step")(call), device, calls).events()
    events = [event for event in events if event.device_type == DeviceType.CPU]
    return events, sum(event.cpu_time_total for event in events if event.name == "step")


def _inside(event: FunctionEvent, prefix: str) -> bool:
    parent = event.cpu_parent
    while parent is not None and not parent.name.startswith(prefix):
        parent = parent.cpu_parent
    return parent is not None
