"""One op against the machine's limits."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastfs.ops import backends
from fastfs.ops.tensors import compute_dtype
from fastfs.profiling import limits
from fastfs.profiling.costs import Cost
from fastfs.profiling.data import RandomData
from fastfs.profiling.measure import Timing, time_calls
from fastfs.profiling.workloads import WORKLOADS, Call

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


def time_against_limits(
    call: Call, cost: Cost, data: RandomData, seconds: float
) -> tuple[Timing, Roofline]:
    """The limits are the higher of before and after, or a busy moment would flatter the call."""

    def peaks() -> tuple[float, float]:
        return (
            limits.flops_per_second(data.device, compute_dtype(data.dtype), seconds / 8),
            limits.bytes_per_second(data.device, cost.working_set, seconds / 8),
        )

    before, timing, after = peaks(), time_calls(call, data.device, seconds), peaks()
    rate, bandwidth = map(max, before, after)
    least, bound = max((cost.flops / rate, "arithmetic"), (cost.bytes / bandwidth, "bandwidth"))
    return timing, Roofline(
        flops=cost.flops,
        bytes=cost.bytes,
        working_set_bytes=cost.working_set,
        peak_flops_per_second=rate,
        peak_bytes_per_second=bandwidth,
        bound=bound,
        limit_seconds=least,
        share_of_limit=least / timing.median,
    )


def kernel(call: Call) -> str | None:
    with backends.watch() as ran:
        call()
    return backends.listed(ran)


def error_against_float64(op: str, data: RandomData, backward: bool) -> tuple[float, int]:
    """The largest relative error of an output or gradient, and how many episodes were checked."""
    shape = data.shape
    length = shape.length if op in ("pool", "attention", "bilstm", "signal") else 1
    fitting = _CHECKED_VALUES // (shape.episode_documents * length * shape.width)
    shape = replace(shape, batch=max(1, min(shape.batch, fitting)))
    work = WORKLOADS[op](RandomData(shape, data.dtype, data.device, data.seed))
    got = work.call(backward)()
    wide = [x.double() if _is_real(x) else x for x in work.inputs]
    with backends.backend("reference"):
        wanted = replace(work, inputs=tuple(wide)).call(backward)()
    return _relative_error(got, wanted), shape.batch


def _relative_error(got: tuple[Tensor, ...], wanted: tuple[Tensor, ...]) -> float:
    """The largest |a - b| / |b| among the pairs; NaN if any has a NaN."""
    errors = [
        (a.detach().double() - b.detach()).norm()
        / b.detach().double().norm().clamp(min=math.ulp(0))
        for a, b in zip(got, wanted, strict=True)
    ]
    return torch.stack(errors).max().item()


def _is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
