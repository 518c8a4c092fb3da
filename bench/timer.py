"""The benchmarks' one timer: `race` for calls that can be repeated, and `once` for long jobs."""

import resource
import sys
import time
from typing import Any, NamedTuple

import torch

from fastfs.profiling import measure

CPU = torch.device("cpu")


class Spent(NamedTuple):
    result: Any
    seconds: float
    cpu_seconds: float  # of all threads


def race(calls, seconds, device=CPU):
    """The `Timing` of each of `calls`, by name, from about `seconds` of calling it in turns."""
    return measure.race(calls, device, seconds)


def once(function, *arguments, **options):
    """Calls `function` once, with no warming up."""
    began, used = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return Spent(result, time.perf_counter() - began, time.process_time() - used)


def peak_bytes():
    """The most memory that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
