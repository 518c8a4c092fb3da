"""A profile as one JSON-ready record, and as a table."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from fastfs.errors import InputError
from fastfs.ops import backends
from fastfs.profiling import limits, measure, ops, stages
from fastfs.profiling.data import RandomData, sizes_of
from fastfs.profiling.workloads import WORKLOADS

Figures = dict[str, Any]

_MOST_PROFILED_STEPS = 20
_FREE_CORES = 0.8  # a smaller share of them means a busy machine


def profile(
    target: str, data: RandomData, *, backward: bool, seconds: float, encoder: Any = None
) -> tuple[Figures, Callable[[], object]]:
    """Measures an op or a model's step on the selected backend; also gives the call measured."""
    backward = backward or target == "hice"
    device = data.device
    record = {
        "target": target,
        "backward": backward,
        "shape": sizes_of(target, data.shape),
        "dtype": str(data.dtype).removeprefix("torch."),
        "backend": backends.selected(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
    }
    cores = limits.share_of_cores(seconds / 8)
    if target == "encoder":
        from fastfs.profiling.encoder import profile_encoder

        found, call = profile_encoder(encoder, data, seconds)
    else:
        found, call = (_op if target in WORKLOADS else _step)(target, data, backward, seconds)
    cores = min(cores, limits.share_of_cores(seconds / 8))
    return record | found | {
        "peak_memory_bytes": measure.peak_memory(call, device),
        "share_of_cores": cores,
        "unsound": _doubt(measure.Timing(**found["seconds"]), cores, device),
    }, call


def _doubt(timing: measure.Timing, cores: float, device: torch.device) -> str | None:
    """Why the times are not to be trusted, if there is a reason."""
    if cores < _FREE_CORES and device.type == "cpu":
        return f"the machine is busy, and the threads had their cores for {cores:.0%} of the time"
    if timing.unsteady:
        ratio = timing.median / timing.fastest
        return f"the median is {ratio:.1f} times the fastest call, so the machine may be busy"
    return None


def _op(
    op: str, data: RandomData, backward: bool, seconds: float
) -> tuple[Figures, Callable[[], object]]:
    work = WORKLOADS[op](data)
    if backward and not work.learned:
        raise InputError(f"{op} has no backward pass")
    call = work.call(backward)
    cost = work.cost(backward) if work.cost else None
    before = ops.peaks(cost, data, seconds) if cost else None
    timing, forms = ops.time_beside_plain(work, call, data, backward, seconds)
    found: Figures = {"kernel": ops.kernel(call), "seconds": asdict(timing), "pytorch": None}
    if cost and before:
        found |= asdict(ops.roofline(cost, timing, before, ops.peaks(cost, data, seconds)))
    if forms:
        name, best = min(forms.items(), key=lambda form: form[1].median)
        speedup = best.median / timing.median
        found["pytorch"] = {"form": name, "seconds": asdict(best), "speedup": speedup}
    if data.device.type == "cpu":
        found["stages"] = list(map(asdict, stages.of_op(call, data.device, timing.calls // 3)))
    else:
        parts = stages.of_step(op, call, data.device, min(timing.calls, _MOST_PROFILED_STEPS))
        found["operators"] = list(map(asdict, parts["operators"]))
    error, checked = ops.error_against_float64(op, data, backward)
    return found | {
        "error": error if math.isfinite(error) else None,
        "episodes_checked": checked,
    }, call


def _step(
    model: str, data: RandomData, backward: bool, seconds: float
) -> tuple[Figures, Callable[[], object]]:
    from fastfs.profiling import steps  # loads both models

    step = steps.STEPS[model](data, backward)
    timing = measure.time_calls(step, data.device, seconds)
    parts = stages.of_step(model, step, data.device, min(timing.calls, _MOST_PROFILED_STEPS))
    listed = {kind: [asdict(part) for part in each] for kind, each in parts.items()}
    return {"seconds": asdict(timing), **listed}, step


def title(record: Figures) -> str:
    names = (
        ("forward", "forward and backward") if "kernel" in record else ("evaluation", "training")
    )
    return f"{record['target']}, {names[record['backward']]}, {record['dtype']}"


def table(record: Figures) -> str:
    times, batch = record["seconds"], record["shape"]["batch"]
    middle = " to ".join(scaled(times[f"{end}_quartile"], "s") for end in ("lower", "upper"))
    threads = f", {record['threads']} thread(s)" * (record["device"] == "cpu")
    each = f"per {_unit(record)}"
    rows = {
        "shape": ", ".join(f"{name} {size}" for name, size in record["shape"].items()),
        "device": record["device"] + threads,
        **({"kernel": record["kernel"]} if "kernel" in record else {"backend": record["backend"]}),
        "median": f"{scaled(times['median'], 's')}, {scaled(times['median'] / batch, 's')} {each}",
        "spread": f"{middle} (middle half of {times['calls']} calls)",
        "peak memory": f"{scaled(record['peak_memory_bytes'], 'B')} of new tensors",
    }
    if "kernel" in record:
        rows |= _op_rows(record) | (_limit_rows(record) if "flops" in record else {})
    elif "model" in record:
        rows["model"] = f"{record['model']}, on {record['tokens']:,} tokens"
        rows["limit"] = f"{scaled(record['limit_seconds'], 's')}, set by arithmetic"
        rows["share of it"] = f"{record['share_of_limit']:.0%}"
    if record["unsound"]:
        rows["UNSOUND"] = record["unsound"]
    lines = [title(record), *(f"  {name:14}{value}" for name, value in rows.items())]
    for kind in ("stages", "operators"):
        if kind in record:
            clocked = kind == "stages" and "kernel" in record
            width = max([26, *(len(part["name"]) + 1 for part in record[kind])])
            lines += ["", kind if clocked else f"{kind}, under the profiler"]
            lines += [_part_line(part, width, record["device"] != "cpu") for part in record[kind]]
    return "\n".join(lines)


def _unit(record: Figures) -> str:
    """What the batch counts."""
    units = {"hice": "word", "encoder": "text", "AttentionPool": "text"}
    return units.get(record["target"], "episode")


def _op_rows(record: Figures) -> dict[str, str]:
    error = "not finite" if record["error"] is None else f"{record['error']:.1e}"
    checked = f"{record['episodes_checked']} {_unit(record)}(s)"
    beside = "this call is plain PyTorch itself"
    if plain := record["pytorch"]:
        beside = (
            f"{scaled(plain['seconds']['median'], 's')} in its fastest form ({plain['form']}); "
            f"fastfs is {plain['speedup']:.2f} times as fast"
        )
    return {"PyTorch": beside, "error": f"{error}, relative to float64 on {checked}"}


def _limit_rows(record: Figures) -> dict[str, str]:
    def rate(name: str, unit: str) -> str:
        reached, peak = (
            record[name] / record["seconds"]["median"],
            record[f"peak_{name}_per_second"],
        )
        return (
            f"{scaled(record[name], unit)} at {scaled(reached, unit)}/s, "
            f"{reached / peak:.0%} of {scaled(peak, unit)}/s"
        )

    working_set = scaled(record["working_set_bytes"], "B")
    return {
        "arithmetic": rate("flops", "FLOP"),
        "bandwidth": f"{rate('bytes', 'B')} (working set {working_set})",
        "limit": f"{scaled(record['limit_seconds'], 's')}, set by {record['bound']}",
        "share of it": f"{record['share_of_limit']:.0%}",
    }


def _part_line(part: Figures, width: int, gpu: bool) -> str:
    line = f"  {part['name']:{width}}{scaled(part['seconds'], 's'):>9}{part['share']:6.0%}"
    return line + f"   GPU {scaled(part['gpu_seconds'], 's'):>9}" * gpu


def scaled(value: float, unit: str) -> str:
    """Three digits and an SI prefix."""
    value = float(f"{value:.3g}")
    power = max(-3, min(4, math.floor(math.log10(value) / 3))) if value > 0 else 0
    return f"{value / 1000**power:.3g} {'num kMGT'[power + 3].strip()}{unit}"
