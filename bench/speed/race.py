"""One job at one shape: check each contender's answer, then time them in turns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from bench import timer
from fastfs.profiling.data import TARGETS, RandomData
from fastfs.profiling.ops import relative_error
from fastfs.profiling.plain.compiling import with_compiler
from fastfs.profiling.workloads import WORKLOADS

TOLERANCE = 1e-4
_LOOP_SHARE = 8  # the loop runs this part of the batch: its time an episode is the same


@dataclass(frozen=True)
class Job:
    """An op or module of `fastfs profile`, and the plain PyTorch that it races."""

    target: str
    seconds: Callable  # guesses PyTorch's time an episode at a shape; it only sizes batches
    loop: Callable | None = None  # of bench.plain.loops
    compiled: Callable | None = None  # the form to give torch.compile
    backward: bool = False  # whether it also races with its backward pass
    check: Callable | None = None  # `check(form, work, outputs)` stands in for equal outputs
    batches: tuple[int, ...] = (1, 1, 2, 8, 32, 256)  # that a drawn shape chooses from

    def title(self, backward):
        return self.target + " with backward" * backward

    def calls(self, contender, data, backward):
        """The contender's forms, by name, once each has given the right answer."""
        work = WORKLOADS[self.target](data)
        ours = work.call(backward)
        if contender == "fastfs":
            return {"fastfs": ours}
        if contender == "torch":
            forms = {form.__name__: form for form in work.forms}
        elif contender == "loop":
            forms = {"loop": partial(self.loop, data.shape)} if self.loop else {}
        else:
            forms = {"compiled": self.compiled} if self.compiled else {}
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
    """The `Timing` of fastfs and of each rival's fastest form, with the episodes of one call.

    A rival that the job lacks is left out.
    """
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


def assert_agree(got, wanted):
    if wanted[0].is_floating_point():
        assert [each.shape for each in got] == [each.shape for each in wanted]
        error = relative_error(got, wanted)
        assert error < TOLERANCE, f"the answers differ by {error:.1e}"
    else:  # off the CPU, gathered ids have unused room at the end
        for theirs, ours in zip(got, wanted, strict=True):
            assert torch.equal(theirs, ours if ours.is_cpu else ours[: len(theirs)])
