import pytest
import torch

from bench.race import Case, Race, Stopwatch
from bench.sweeps import sweep

CONTENDERS = ("fastfs", "torch", "loop", "compile")


def pytest_addoption(parser):
    add = parser.getgroup("fastfs", "fastfs benchmarks").addoption
    add("--device", default="cpu", help="cpu, cuda or cuda:N.")
    add("--quick", action="store_true", help="Only the usual shapes, and one episode alone.")
    add(
        "--contenders",
        default="fastfs,torch,loop",
        help=f"Any of {','.join(CONTENDERS)}, or all. Default: %(default)s.",
    )
    add("--everywhere", action="store_true", help="Run loop and compile off the usual shapes too.")
    add("--seconds", type=float, default=0.1, help="Timing for each case. Default: %(default)s.")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep(target, seconds, backward): the cases to race")
    if unknown := set(_contenders(config)) - set(CONTENDERS):
        raise pytest.UsageError(f"no contender {unknown.pop()!r}; choose from {CONTENDERS}")
    torch.backends.cudnn.allow_tf32 = False  # the baselines are to be as exact as the kernels


def _contenders(config):
    chosen = config.getoption("contenders")
    return CONTENDERS if chosen == "all" else chosen.split(",")


def pytest_generate_tests(metafunc):
    mark, option = metafunc.definition.get_closest_marker("sweep"), metafunc.config.option
    if mark is None:
        return
    (target,), passes = mark.args, [False, True] if mark.kwargs.get("backward") else [False]
    cases = {
        f"{point.name}-{'backward' if backward else 'forward'}-{contender}": Case(
            target, point, backward, contender
        )
        for point in sweep(target, mark.kwargs["seconds"], option.device != "cpu")
        if not option.quick or point.axis in ("usual", "alone")
        for backward in passes
        for contender in _contenders(metafunc.config)
        if option.everywhere or point.axis == "usual" or contender in ("fastfs", "torch")
    }
    metafunc.parametrize("race", cases.values(), ids=list(cases), indirect=True)


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device"))


@pytest.fixture
def stopwatch(benchmark, device, request):
    return Stopwatch(benchmark, device, request.config.getoption("seconds"))


@pytest.fixture
def race(request, stopwatch):
    torch.manual_seed(0)
    return Race(request.param, stopwatch)
