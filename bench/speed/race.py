"""One contender at one shape: check its answer, then time it."""

import time
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch

from bench.plain.compiling import with_compiler
from bench.sweeps import Point
from fastfs.profiling.data import TARGETS, RandomData, sizes_of
from fastfs.profiling.measure import finish
from fastfs.profiling.ops import kernel
from fastfs.profiling.workloads import WORKLOADS

TOLERANCE = 1e-4
_LOOP_SHARE = 8  # the loop runs this part of the batch: its time an episode is the same


@dataclass(frozen=True)
class Case:
    target: str
    point: Point
    backward: bool
    contender: str


class Stopwatch:
    """pytest-benchmark's fixture, with a time budget and a wait for the device."""

    def __init__(self, benchmark, device, seconds):
        self.benchmark, self.device, self.seconds = benchmark, device, seconds

    def time_fastest(self, calls, **facts):
        """Benchmarks the fastest of `calls`, by name. They must have been run once already."""
        trials = {name: self._trial(call, len(calls) > 1) for name, call in calls.items()}
        form = min(trials, key=trials.get)
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        self.benchmark.extra_info.update(
            facts, form=form, device=device, threads=torch.get_num_threads()
        )
        rounds = max(3, min(1000, int(self.seconds / trials[form])))
        self.benchmark.pedantic(self._run, (calls[form],), rounds=rounds, warmup_rounds=rounds // 8)

    def _run(self, call):
        call()
        finish(self.device)

    def _trial(self, call, choosing):
        times = []
        while not times or (choosing and len(times) < 20 and sum(times) < self.seconds / 3):
            began = time.perf_counter()
            self._run(call)
            times.append(time.perf_counter() - began)
        return min(times)


class Race:
    def __init__(self, case, stopwatch):
        self.case, self.stopwatch, self.device = case, stopwatch, stopwatch.device
        self.shape = case.point.shape
        if case.contender == "loop":
            batch = min(self.shape.batch, max(1, TARGETS[case.target][0].batch // _LOOP_SHARE))
            self.shape = replace(self.shape, batch=batch)

    def run_op(self, plain, check=None):
        """`plain` is a module of bench.plain. `check(form, work)` stands in for equal outputs."""
        case = self.case
        work, _ = _workload(case.target, self.shape, self.device)
        ours = work.call(case.backward)
        if case.contender == "fastfs":
            ours()
            return self.time({kernel(ours): ours})
        forms = {
            "torch": {form.__name__: form for form in plain.forms(self.shape)},
            "compile": {plain.compiled.__name__: plain.compiled},
            "loop": {"loop": partial(plain.loop, self.shape)},
        }[case.contender]
        wanted = None if check else ours()
        calls = {}
        for name, form in forms.items():
            calls[name] = self.as_contender(replace(work, function=form).call(case.backward))
            if check:
                check(form, work, calls[name]())
            else:
                assert_agree(calls[name](), wanted)
        self.time(calls)

    def as_contender(self, call):
        return with_compiler(call) if self.case.contender == "compile" else call

    def time(self, calls):
        case, point = self.case, self.case.point
        self.stopwatch.benchmark.group = f"{case.target} {point.name}" + " backward" * case.backward
        self.stopwatch.time_fastest(
            calls,
            target=case.target,
            backward=case.backward,
            contender=case.contender,
            point=point.name,
            shape=sizes_of(case.target, point.shape),
            episodes=self.shape.batch,
        )


@torch.no_grad()
def assert_agree(got, wanted):
    for theirs, ours in zip(got, wanted, strict=True):
        if ours.is_floating_point():
            assert theirs.shape == ours.shape
            error = ((theirs - ours).norm() / ours.norm()).item()
            assert error < TOLERANCE
        else:  # off the CPU, gathered ids have unused room at the end
            assert torch.equal(theirs, ours if ours.is_cpu else ours[: len(theirs)])


@lru_cache(1)
def _workload(target, shape, device):
    data = RandomData(shape, torch.float32, device, 0)
    return WORKLOADS[target](data), data
