"""The fastest that this machine multiplies and reads, measured now.

A CPU runs the extension's bare loops, in the instruction set that the kernels use. A GPU, or a
CPU without the extension, runs a large matrix product and a sum.
"""

import time
from collections.abc import Callable

import torch

from fastfs.ops.native import extension
from fastfs.profiling.measure import time_calls

_BEYOND_ANY_CACHE = 2**30  # bytes


def flops_per_second(device: torch.device, dtype: torch.dtype, seconds: float) -> float:
    call, operations = _multiply_adds(device, dtype), set()
    best = _fastest(lambda: operations.add(call()), device, seconds)
    return operations.pop() / best


def share_of_cores(seconds: float) -> float:
    """The share of the time that torch's threads get to run, when each of them has work."""
    cpu = torch.device("cpu")
    call = _multiply_adds(cpu, torch.float32)
    began, used = time.perf_counter(), time.process_time()
    time_calls(call, cpu, seconds)
    share = (time.process_time() - used) / (time.perf_counter() - began) / torch.get_num_threads()
    return min(share, 1.0)


def _multiply_adds(device: torch.device, dtype: torch.dtype) -> Callable[[], float]:
    """A call that does nothing else, and gives its number of operations."""
    if device.type == "cpu" and extension is not None:
        loop, done = extension.multiply_adds, torch.empty(torch.get_num_threads(), dtype=dtype)

        def in_registers() -> float:
            loop(done, 2**20, len(done))
            return sum(done.tolist())

        return in_registers
    order = 8192 if device.type == "cuda" else 1024
    matrix = torch.ones(order, order, dtype=dtype, device=device)
    return lambda: 2 * order * (matrix @ matrix).numel()


def bytes_per_second(device: torch.device, working_set: int, seconds: float) -> float:
    """Reading `working_set` bytes again and again, from whichever cache or memory holds them."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    pages = max(1, min(working_set, _BEYOND_ANY_CACHE) // (4096 * threads))
    values = torch.ones(threads, pages * 1024, device=device)
    # Enough rounds that starting them takes no time in comparison.
    rounds = max(1, (2**32 if device.type == "cuda" else 2**27 * threads) // values.nbytes)
    if device.type == "cpu" and extension is not None:
        sums = torch.empty(threads)
        best = _fastest(lambda: extension.sum_array(values, sums, rounds, threads), device, seconds)
    else:
        repeated = values.view(-1, 1024).expand(rounds, -1, -1)
        best = _fastest(lambda: repeated.sum(2), device, seconds)
    return rounds * values.nbytes / best


def _fastest(call: Callable[[], object], device: torch.device, seconds: float) -> float:
    return time_calls(call, device, seconds).fastest
