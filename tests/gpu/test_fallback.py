"""Where "auto" leaves a kernel for plain PyTorch. CPU tensors stand in for a GPU's."""

import pytest
import torch
from gpu import workloads

import fastfs
from fastfs.ops import backends
from fastfs.ops.fallback import KernelError
from fastfs.ops.ridge import function as ridge

triton = pytest.importorskip("triton")


@pytest.fixture
def broken(monkeypatch):
    """No kernel compiles, and CPU tensors are given the backends of CUDA ones."""

    def launch(*given, **named):
        raise triton.OutOfResources(2, 1, "shared memory")

    candidates = backends._candidates
    candidates.cache_clear()
    monkeypatch.setattr(triton.runtime.KernelInterface, "__getitem__", lambda *_: launch)
    monkeypatch.setattr(backends, "_interpreting", lambda: True)
    monkeypatch.setattr(
        backends,
        "_candidates",
        lambda op, name, device: candidates(op, name, device if op == "draw" else "cuda"),
    )
    yield
    candidates.cache_clear()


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
    assert backends.describe(*sizes) == "triton"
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
        assert ridge.kernel(x, y, None).__name__ == f"fastfs.ops.ridge.{kernel}"


def test_triton_by_name_raises(broken):
    with fastfs.backend("triton"), pytest.raises(KernelError, match="shared memory"):
        workloads.ridge("cpu")
