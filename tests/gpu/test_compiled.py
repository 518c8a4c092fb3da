"""Every kernel compiles for A100 and H100, from the calls that a GPU would get. No GPU needed."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch
from gpu import workloads

import fastfs
from fastfs.ops import backends, native

triton = pytest.importorskip("triton")
pytestmark = [
    pytest.mark.compiler,
    pytest.mark.skipif(triton.knobs.runtime.interpret, reason="Triton is interpreting"),
]

SHARED_MEMORY = 99 * 1024  # the least that a program may have on any GPU since sm_80


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled(request, monkeypatch):
    """Kernels are compiled into this list, where they would have been launched."""
    from triton.backends.compiler import GPUTarget

    kernels = []
    gpu = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
        get_current_device=lambda: f"sm_{request.param}",
        get_current_stream=lambda device: 0,
    )

    def compiling(kernel, grid):
        return lambda *given, **named: kernels.append(kernel.warmup(*given, grid=grid, **named))

    monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=gpu))
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compiling)
    monkeypatch.setattr(backends, "_interpreting", lambda: True)  # so that CPU tensors get there
    with fastfs.backend("triton"):
        yield kernels
    backends._candidates.cache_clear()


def cuobjdump(*arguments):
    command = [triton.knobs.nvidia.cuobjdump.path, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def spilled_bytes(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    return int(re.search(r"STACK:(\d+)", cuobjdump("-res-usage", folder / "kernel.cubin"))[1])


@pytest.mark.filterwarnings("ignore:.*could not be solved")  # nothing ran
@pytest.mark.parametrize("name", workloads.EVERY)
def test_kernels_fit_and_the_usual_ones_spill_nothing(compiled, name, tmp_path):
    workloads.run(workloads.EVERY[name], "cpu")
    assert compiled
    for kernel in compiled:
        assert kernel.metadata.shared <= SHARED_MEMORY, kernel.name
        if name in workloads.USUAL and not kernel.name.endswith("in_float64"):
            assert spilled_bytes(kernel, tmp_path) == 0, kernel.name


@pytest.mark.filterwarnings("ignore:.*could not be solved")
@pytest.mark.parametrize("name", workloads.USUAL)
def test_other_batches_and_lengths_compile_nothing(compiled, name):
    case = workloads.USUAL[name]
    workloads.run(case, "cpu")
    first = {kernel.hash for kernel in compiled}
    changes = {
        workloads.ridge: [{"batch": 1, "n": 1, "c": 1}, {"batch": 16, "n": 32, "c": 8}],
        workloads.head: [{"batch": 1, "n": 1, "c": 1, "q": 1}, {"n": 32, "c": 8, "q": 16}],
        workloads.loo: [{"batch": 1, "n": 1, "d": 1, "c": 1}, {"n": 32, "d": 16}],
        workloads.episodes: [{"count": 1, "shot": 1, "query": 1}, {"count": 16, "query": 16}],
    }
    for change in changes.get(case[0], [{"lengths": n} for n in ([1], [16] * 16, [1] * 9000)]):
        workloads.run(case, "cpu", **change)
    assert {kernel.hash for kernel in compiled} == first


@pytest.mark.parametrize("name", ["ridge", "pool", "signal", "episodes"])
@pytest.mark.filterwarnings("ignore:.*could not be solved")
def test_rows_of_300_are_read_16_bytes_at_a_time(compiled, name):
    workloads.run(workloads.USUAL[name], "cpu")
    for kernel in compiled:
        if not kernel.name.endswith("in_float64"):  # those seldom do any work
            assert re.search(r"ld\.global\.v4|cp\.async\.cg.*0x10", kernel.asm["ptx"]), kernel.name


@pytest.mark.skipif(not native.has_cuda(), reason="the extension was built without nvcc")
def test_the_sampler_is_built_for_both_gpus_and_needs_no_driver():
    library = native.extension.__file__
    usage = cuobjdump("-res-usage", library)
    assert {"sm_80", "sm_90"} <= set(re.findall(r"arch = (\w+)", usage))
    assert set(re.findall(r"STACK:(\d+)", usage)) == {"0"}
    assert "sm_90.ptx" in cuobjdump("-lptx", library)
    assert torch.cuda.is_available() or not native.extension.can_draw_cuda(0)
