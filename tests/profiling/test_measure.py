from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fastfs.ops.native import extension
from fastfs.profiling import limits, measure

CPU = torch.device("cpu")


def test_timing_leaves_out_the_warm_up(monkeypatch):
    now, durations = [0.0], iter([100.0, 3.0, 1.0, 2.0])
    monkeypatch.setattr(measure.time, "perf_counter", lambda: now[0])
    timing = measure.time_calls(lambda: now.insert(0, now[0] + next(durations)), CPU, 0)
    assert timing == measure.Timing(2.0, 1.5, 2.5, 1.0, 3)


def test_rivals_take_turns():
    order = []
    measure.race({name: partial(order.append, name) for name in "ab"}, CPU, 0)
    assert "".join(order) == "aabbabab"  # each warms up first


def test_peak_memory_is_the_most_held_at_once():
    def call():
        kept = torch.empty(1000)
        for _ in range(3):
            torch.empty(500)
        return kept

    assert measure.peak_memory(call, CPU) == 6000


@pytest.fixture
def results(monkeypatch):
    """Every timed call runs once and takes two seconds; this gathers what the calls return."""
    found = []
    monkeypatch.setattr(limits, "_fastest", lambda call, *_: found.append(call()) or 2.0)
    return found


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_arithmetic_limit_counts_every_lane_of_every_thread(results, dtype):
    lanes = {"baseline": 16, "avx2": 32, "avx512": 64}[extension.current_isa()] // dtype.itemsize
    operations = torch.get_num_threads() * 2**20 * 12 * lanes * 2  # rounds of 12 multiply-adds
    assert limits.flops_per_second(CPU, dtype, 0) == operations / 2


def test_the_bandwidth_limit_counts_the_bytes_that_were_read(monkeypatch, results):
    def sum_array(values, sums, *rest):
        extension.sum_array(values, sums, *rest)
        return sums

    monkeypatch.setattr(limits, "extension", SimpleNamespace(sum_array=sum_array))
    rate = limits.bytes_per_second(CPU, 50_000, 0)
    assert rate == pytest.approx(4 * results[0].sum().item() / 2)  # it adds up float32 ones


def test_the_limits_without_the_extension_count_what_pytorch_did(monkeypatch, results):
    monkeypatch.setattr(limits, "extension", None)
    with FlopCounterMode(display=False) as counter:
        assert limits.flops_per_second(CPU, torch.float32, 0) == counter.get_total_flops() / 2
    assert limits.bytes_per_second(CPU, 50_000, 0) == 4 * results[1].double().sum().item() / 2
