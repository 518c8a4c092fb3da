"""Where "auto" leaves a kernel for plain PyTorch. CPU tensors stand in for a GPU's."""

from functools import partial
from importlib import import_module
from unittest.mock import Mock

import pytest
import torch
from gpu import workloads
from torch.utils._pytree import tree_map_only

import fastfs
from fastfs.ops import backends
from fastfs.ops.fallback import KernelError
from fastfs.ops.ridge import function as ridge

triton = pytest.importorskip("triton")


@pytest.fixture
def as_gpu(monkeypatch):
    """CPU tensors are given the backends of CUDA ones."""
    candidates = backends._candidates
    candidates.cache_clear()
    monkeypatch.setattr(backends, "_interpreting", lambda: True)
    monkeypatch.setattr(
        backends,
        "_candidates",
        lambda op, name, device: candidates(op, name, device if op == "draw" else "cuda"),
    )
    yield candidates
    candidates.cache_clear()


@pytest.fixture
def broken(as_gpu, monkeypatch):
    """No kernel compiles."""

    def launch(*given, **named):
        raise triton.OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(triton.runtime.KernelInterface, "__getitem__", lambda *_: launch)


@pytest.fixture
def stand_in(as_gpu, monkeypatch):
    """Replaces an op's kernels by its reference, with one pass's results 1% too large if asked."""

    def replace(op, wrong=None, file="triton"):
        kernels, calls = import_module(f"fastfs.ops.{op}.{file}"), []
        reference = import_module(f"fastfs.ops.{op}.reference")

        def run(name, *given):
            calls.append(name)
            found = getattr(reference, name)(*given)
            if name != wrong:
                return found
            return tree_map_only(
                torch.Tensor, lambda t: t * 1.01 if t.is_floating_point() else t + 1, found
            )

        for name in {"forward", "backward"} & set(dir(kernels)):
            monkeypatch.setattr(kernels, name, partial(run, name))
        return calls

    return replace


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        (op, "forward")
        for op in ("ridge", "pool", "attention", "bilstm", "signal", "gather", "episodes")
    ]
    + [(op, "backward") for op in ("ridge", "pool", "attention", "bilstm")]
    + [
        (op, wrong)
        for op in ("ridge_head", "distance_head", "loo", "padded_pool")
        for wrong in ("forward", "backward")
    ],
)
def test_a_wrong_kernel_never_gives_a_result(stand_in, op, wrong):
    with fastfs.backend("reference"):
        want = workloads.run(workloads.USUAL[op], "cpu")
    stand_in("ridge")
    stand_in(op, wrong)
    with pytest.warns(RuntimeWarning, match=f"wrong result.*so {op} runs in plain") as caught:
        for _ in range(2):
            workloads.assert_same(workloads.run(workloads.USUAL[op], "cpu"), want)
    assert len(caught) == 1


def test_a_wrong_cuda_sampler_never_draws(as_gpu, stand_in, monkeypatch):
    sampler = fastfs.EpisodeSampler(torch.arange(200) % 5)
    want = sampler.sample(0, 3)
    stand_in("draw", "forward", "cuda")
    monkeypatch.setattr(backends, "_candidates", lambda op, name, _: as_gpu(op, name, "cuda"))
    with pytest.warns(RuntimeWarning, match="wrong result.*so draw runs in plain"):
        assert torch.equal(sampler.sample(0, 3).support, want.support)


@pytest.mark.filterwarnings("error")
def test_a_right_kernel_is_checked_once_whatever_modes_the_caller_is_in(stand_in):
    calls, x = stand_in("ridge"), torch.randn(4, 9)
    with torch.inference_mode(), torch.autocast("cpu"), backends.watch() as names:
        fastfs.ops.ridge_solve(x, x)
    assert names == {"triton"} and "backward" in calls
    calls.clear()
    fastfs.ops.ridge_solve(x, x)
    assert calls == ["forward"]


def test_a_graph_captures_the_reference_in_place_of_an_unchecked_kernel(stand_in, monkeypatch):
    calls, x = stand_in("ridge"), torch.randn(4, 9)
    with monkeypatch.context() as capture:
        capture.setattr("fastfs.ops.fallback._capturing", lambda device: True)
        fastfs.ops.ridge_solve(x, x)
    assert not calls
    fastfs.ops.ridge_solve(x, x)
    assert calls


def test_a_variant_that_does_not_compile_after_the_check(stand_in, monkeypatch):
    stand_in("ridge")
    want = workloads.run(workloads.USUAL["ridge"], "cpu")
    monkeypatch.setattr(
        "fastfs.ops.ridge.triton.backward", Mock(side_effect=KernelError("no room"))
    )
    with pytest.warns(RuntimeWarning, match="failed to compile.*no room"):
        workloads.assert_same(workloads.run(workloads.USUAL["ridge"], "cpu"), want)


@pytest.mark.parametrize("name", workloads.USUAL)
def test_auto_warns_once_and_uses_the_reference(broken, name):
    case = workloads.USUAL[name]
    with fastfs.backend("reference"):
        want = workloads.run(case, "cpu")
    with pytest.warns(RuntimeWarning, match="failed to compile.*shared memory") as caught:
        for _ in range(2):
            workloads.assert_same(workloads.run(case, "cpu"), want)
    assert len({str(each.message) for each in caught}) == len(caught)


def test_the_reference_is_then_named_as_what_runs(broken):
    sizes = ("ridge", torch.device("cpu"), torch.float32, 25, 300, 5, 125)
    with pytest.warns(RuntimeWarning, match="so ridge runs in plain PyTorch"):
        workloads.ridge("cpu")
    assert backends.describe(*sizes) == "reference"


@pytest.mark.parametrize(
    ("backend", "batch", "n", "d", "kernel"),
    [
        ("auto", 1, 2048, 128, "reference"),
        ("auto", 64, 2048, 128, "triton"),
        ("auto", 1, 25, 768, "triton"),
        ("triton", 1, 2048, 128, "triton"),
    ],
)
def test_a_few_large_systems_are_left_to_pytorch(broken, backend, batch, n, d, kernel):
    x, y = torch.empty(batch, n, d, device="meta"), torch.empty(batch, n, 5, device="meta")
    with fastfs.backend(backend):
        assert ridge.kernel(x, y, None, x).__name__ == f"fastfs.ops.ridge.{kernel}"


def test_triton_by_name_raises(broken):
    with fastfs.backend("triton"), pytest.raises(KernelError, match="shared memory"):
        workloads.ridge("cpu")
