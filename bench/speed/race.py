"""One job at one shape: check each contender's answer, then time them in turns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType

import torch

from bench import timer
from bench.plain.compiling import with_compiler
from fastfs.profiling.data import TARGETS, RandomData
from fastfs.profiling.workloads import WORKLOADS

TOLERANCE = 1e-4
_LOOP_SHARE = 8  # the loop runs this part of the batch: its time an episode is the same


@dataclass(frozen=True)
class Job:
    """An op or module of `fastfs profile`, and the plain PyTorch that it races."""

    target: str
    seconds: Callable  # guesses PyTorch's time an episode at a shape; it only sizes batches
    plain: ModuleType  # of bench.plain
    backward: bool = False  # whether it also races with its backward pass
    check: Callable | None = None  # `check(form, work, outputs)` stands in for equal outputs

    def title(self, backward):
        return self.target + " with backward" * backward

    def calls(self, contender, data, backward):
        """The contender's forms, by name, once each has given the right answer."""
        work = WORKLOADS[self.target](data)
        ours = work.call(backward)
        if contender == "fastfs":
            return {"fastfs": ours}
        forms = {
            "torch": {form.__name__: form for form in self.plain.forms(data.shape)},
            "compile": {self.plain.compiled.__name__: self.plain.compiled},
            "loop": {"loop": partial(self.plain.loop, data.shape)},
        }[contender]
        wanted, calls = None if self.check else ours(), {}
        for name, form in forms.items():
            calls[name] = as_contender(contender, replace(work, function=form).call(backward))
            if self.check:
                self.check(form, work, calls[name]())
            else:
                assert_agree(calls[name](), wanted)
        return calls


def as_contender(contender, call):
    return with_compiler(call) if contender == "compile" else call


def race(job, shape, backward, rivals, device, seconds):
    """The `Timing` of fastfs and of each rival's fastest form, with the episodes of one call."""
    torch.manual_seed(0)
    batches = dict.fromkeys(["fastfs", *rivals], shape.batch)
    if "loop" in batches:
        batches["loop"] = min(shape.batch, max(1, TARGETS[job.target][0].batch // _LOOP_SHARE))
    calls = {}
    for contender, batch in batches.items():
        data = RandomData(replace(shape, batch=batch), torch.float32, device, 0)
        calls |= {(contender, k): v for k, v in job.calls(contender, data, backward).items()}
    timings = timer.race(calls, seconds, device)
    slowest_first = sorted(timings, key=lambda key: -timings[key].median)
    return {key[0]: (timings[key], batches[key[0]]) for key in slowest_first}


@torch.no_grad()
def assert_agree(got, wanted):
    for theirs, ours in zip(got, wanted, strict=True):
        if ours.is_floating_point():
            assert theirs.shape == ours.shape
            error = ((theirs - ours).norm() / ours.norm()).item()
            assert error < TOLERANCE, f"the answers differ by {error:.1e}"
        else:  # off the CPU, gathered ids have unused room at the end
            assert torch.equal(theirs, ours if ours.is_cpu else ours[: len(theirs)])
