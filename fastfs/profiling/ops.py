"""One op or module against the machine's limits, plain PyTorch and float64."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastfs.ops import backends
from fastfs.ops.tensors import compute_dtype
from fastfs.profiling import limits
from fastfs.profiling.costs import Cost
from fastfs.profiling.data import TARGETS, RandomData
from fastfs.profiling.measure import Timing, race
from fastfs.profiling.workload import Call, Workload
from fastfs.profiling.workloads import WORKLOADS

# The float64 reference holds a vector for every token, so it takes fewer episodes.
_CHECKED_VALUES = 2**23


@dataclass(frozen=True)
class Roofline:
    """The roofline model: no call beats the slower of its arithmetic and its memory traffic."""

    flops: int
    bytes: int
    working_set_bytes: int
    peak_flops_per_second: float
    peak_bytes_per_second: float  # at that working set
    bound: str  # "arithmetic" or "bandwidth"
    limit_seconds: float
    share_of_limit: float


def time_beside_plain(
    work: Workload, call: Call, data: RandomData, backward: bool, seconds: float
) -> tuple[Timing, dict[str, Timing]]:
    """The timing of `call`, and of each plain form. Those take half precision as float32."""
    forms = work.in_dtype(compute_dtype(data.dtype)).plain_calls(backward)
    timings = race({"": call, **forms}, data.device, seconds)
    return timings.pop(""), timings


def peaks(cost: Cost, data: RandomData, seconds: float) -> tuple[float, float]:
    """The machine's FLOPs and bytes per second, just now."""
    return (
        limits.flops_per_second(data.device, compute_dtype(data.dtype), seconds / 8),
        limits.bytes_per_second(data.device, cost.working_set, seconds / 8),
    )


def roofline(
    cost: Cost, timing: Timing, before: tuple[float, float], after: tuple[float, float]
) -> Roofline:
    """The limits are the higher of before and after, or a busy moment would flatter the call."""
    rate, bandwidth = map(max, before, after)
    least, bound = max((cost.flops / rate, "arithmetic"), (cost.bytes / bandwidth, "bandwidth"))
    return Roofline(
        flops=cost.flops,
        bytes=cost.bytes,
        working_set_bytes=cost.working_set,
        peak_flops_per_second=rate,
        peak_bytes_per_second=bandwidth,
        bound=bound,
        limit_seconds=least,
        share_of_limit=least / timing.median,
    )


def kernel(call: Call) -> str:
    with backends.watch() as ran:
        call()
    return backends.listed(ran) or "none, only PyTorch's operators"


def error_against_float64(op: str, data: RandomData, backward: bool) -> tuple[float, int]:
    """The largest relative error of an output or gradient, and how many episodes were checked."""
    shape = data.shape
    length = shape.length if "length" in TARGETS[op][1] else 1
    fitting = _CHECKED_VALUES // (shape.episode_documents * length * shape.width)
    shape = replace(shape, batch=max(1, min(shape.batch, fitting)))
    work = WORKLOADS[op](RandomData(shape, data.dtype, data.device, data.seed))
    got = work.call(backward)()
    with backends.backend("reference"):
        wanted = work.in_dtype(torch.float64).call(backward)()
    return relative_error(got, wanted), shape.batch


@torch.no_grad()
def relative_error(got: tuple[Tensor, ...], wanted: tuple[Tensor, ...]) -> float:
    """The largest |a - b| / |b| among the pairs; NaN if any has a NaN.

    A single number's gradient is a sum over the output whose terms may cancel, so it is set
    against the output's size if that is larger.
    """
    errors, output = [], wanted[0].double().norm()
    for a, b in zip(got, wanted, strict=True):
        size = b.double().norm() if b.dim() else output.maximum(b.abs())
        errors.append((a.double() - b).norm() / size.clamp(min=math.ulp(0)))
    return torch.stack(errors).max().item()
