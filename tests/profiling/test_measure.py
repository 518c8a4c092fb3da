import pytest
import torch

from fastfs.profiling import limits, measure

CPU = torch.device("cpu")


def test_timing_leaves_out_the_warm_up(monkeypatch):
    now, durations = [0.0], iter([100.0, 3.0, 1.0, 2.0])
    monkeypatch.setattr(measure.time, "perf_counter", lambda: now[0])
    timing = measure.time_calls(lambda: now.insert(0, now[0] + next(durations)), CPU, 0)
    assert timing == measure.Timing(2.0, 1.5, 2.5, 1.0, 3)


def test_peak_memory_is_the_most_held_at_once():
    def call():
        kept = torch.empty(1000)
        for _ in range(3):
            torch.empty(500)
        return kept

    assert measure.peak_memory(call, CPU) == 6000


@pytest.mark.parametrize("compiled", [True, False])
def test_limits_are_plausible_with_and_without_the_extension(monkeypatch, compiled):
    if not compiled:
        monkeypatch.setattr(limits, "extension", None)
    assert 1e7 < limits.flops_per_second(CPU, torch.float32, 0) < 1e14
    assert 1e7 < limits.bytes_per_second(CPU, 100, 0) < 1e14
