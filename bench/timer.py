"""The benchmarks' one timer: `race` for calls that can be repeated, and `once` for long jobs."""

import resource
import sys
import time
from typing import Any, NamedTuple

import torch

from fastfs.profiling.measure import time_calls

CPU, ROUNDS = torch.device("cpu"), 3


class Spent(NamedTuple):
    result: Any
    seconds: float
    cpu_seconds: float  # of all threads


def race(calls, seconds, device=CPU):
    """The `Timing` of each of `calls`, by name, from about `seconds` of calling it.

    The calls take turns, so that a busy moment slows all of them, and each keeps its middle round.
    """
    count = ROUNDS if seconds else 1
    rounds = [
        {name: time_calls(call, device, seconds / count) for name, call in calls.items()}
        for _ in range(count)
    ]
    return {
        name: sorted((each[name] for each in rounds), key=lambda timing: timing.median)[count // 2]
        for name in calls
    }


def once(function, *arguments, **options):
    """Calls `function` once, with no warming up."""
    began, used = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return Spent(result, time.perf_counter() - began, time.process_time() - used)


def peak_bytes():
    """The most memory that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
