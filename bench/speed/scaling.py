"""How fastfs's own time scales. Each check has a base case and others to compare with it."""

import itertools

import pytest
import torch

import fastfs
from fastfs.profiling.data import RandomData, shape_for
from fastfs.profiling.measure import peak_memory
from fastfs.profiling.steps import signature_model, signatures_step
from fastfs.profiling.workloads import WORKLOADS

TIMED = [
    ("ridge", False),
    ("ridge", True),
    ("pool", False),
    ("pool", True),
    ("bilstm", False),
    ("bilstm", True),
    ("signal", False),
    ("signatures", False),
    ("signatures", True),
]


@pytest.fixture(autouse=True)
def _not_quick(request):
    if request.config.getoption("quick"):
        pytest.skip("--quick")


@pytest.fixture(params=[1, 2])
def threads(request, device):
    if device.type != "cpu":
        pytest.skip("threads are a CPU's")
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def data_for(target, device, **sizes):
    return RandomData(shape_for(target, **sizes), torch.float32, device, 0)


def call_for(target, backward, data):
    if target == "signatures":
        return signatures_step(data, backward)
    return WORKLOADS[target](data).call(backward)


def measure(stopwatch, call, check, setting, units, unit, **facts):
    """`call` does `units` of work; the report compares the time a `unit` across settings."""
    call()
    stopwatch.benchmark.group = check
    facts |= {"check": check, "setting": setting, "units": units, "unit": unit}
    stopwatch.time_fastest({"fastfs": call}, **facts)


def named(target, backward):
    return target + " with backward" * backward


@pytest.mark.parametrize(("target", "backward"), [*TIMED, ("episodes", False)])
def test_threads(stopwatch, device, target, backward, threads):
    data = data_for(target, device)
    call, check = call_for(target, backward, data), f"threads: {named(target, backward)}"
    measure(stopwatch, call, check, str(threads), data.shape.batch, "episode")


def test_threads_on_a_training_step_of_one_episode(stopwatch, device, threads):
    step = signatures_step(data_for("signatures", device, batch=1), True)
    measure(stopwatch, step, "threads: a training step of one episode", str(threads), 1, "episode")


@pytest.mark.parametrize(("length", "batch"), [(12, 84), (500, 2)])  # as many tokens
@pytest.mark.parametrize(("target", "backward"), TIMED[2:])
def test_document_length(stopwatch, device, target, backward, length, batch):
    data = data_for(target, device, length=length, batch=batch)
    call, check = call_for(target, backward, data), f"length: {named(target, backward)}"
    measure(stopwatch, call, check, str(length), data.shape.documents * length, "token")


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize(("target", "episodes"), [("episodes", 8192), ("signatures", 128)])
def test_more_episodes(stopwatch, device, target, episodes, times):
    data = data_for(target, device)
    source, sampler = (
        data.features() if target == "episodes" else signature_model(data),
        data.sampler(),
    )

    def evaluate():
        return fastfs.evaluate(source, sampler, episodes=episodes * times)

    count, peak = episodes * times, peak_memory(evaluate, device)
    check = f"episodes: evaluate on {'features' if target == 'episodes' else 'the signature model'}"
    measure(stopwatch, evaluate, check, f"{count:,}", count, "episode", peak_memory=peak)


POOLS = {
    "20 classes of 100": [100] * 20,
    "4,500 classes of 10": [10] * 4500,
    "5 classes, one of 5 million": [5_000_000] + [100] * 4,
}


@pytest.mark.parametrize("pool", POOLS)
def test_sampler_pool(stopwatch, device, pool):
    labels = torch.repeat_interleave(torch.tensor(POOLS[pool])).to(device)
    sampler, starts = (
        fastfs.EpisodeSampler(labels, way=5, shot=5, query=5),
        itertools.count(step=4096),
    )
    measure(stopwatch, lambda: sampler.sample(next(starts), 4096), "sampler", pool, 4096, "episode")
