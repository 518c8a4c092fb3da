"""Every Triton kernel has a workload, runs in the interpreter and compiles for H100.

`make check-all` puts all the workloads through both. These take only as many as reach each kernel.
"""

import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu import workloads

import fastfs
from fastfs.ops import backends

triton = pytest.importorskip("triton")
pytestmark = [
    pytest.mark.skipif(triton.knobs.runtime.interpret, reason="Triton is interpreting"),
    pytest.mark.filterwarnings("ignore:.*could not be solved"),  # nothing ran
]

ROOT = Path(__file__).parents[2]


def jit_functions(values):
    """The Python functions behind those of `values` that are Triton's."""
    from fastfs.ops.triton_launch import Kernel

    values = (each.jit if isinstance(each, Kernel) else each for each in values)
    return {each.fn for each in values if isinstance(each, triton.JITFunction)}


def declared():
    """Every Triton function under fastfs/ops, whether it is launched or called by another."""
    found = set()
    for path in (ROOT / "fastfs/ops").rglob("*.py"):
        if "import triton" in path.read_text("utf-8"):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            found |= jit_functions(vars(module).values())
    return {each for each in found if each.__module__.startswith("fastfs.")}


def with_callees(functions):
    """`functions`, and the Triton functions that they name, directly or through others."""
    found, waiting = set(), set(functions)
    while waiting:
        found.add(function := waiting.pop())
        names = function.__code__.co_names
        named = [function.__globals__.get(name) for name in names]
        named += [vars(m).get(name) for m in named if inspect.ismodule(m) for name in names]
        waiting |= jit_functions(named) - found
    return found


@pytest.fixture(scope="module")
def launched():
    """The kernels that each workload launches. None of them is run."""
    found = {name: set() for name in workloads.EVERY}

    def noting(kernel, grid):
        return lambda *given, **named: found[name].add(kernel.fn)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.JITFunction, "__getitem__", noting)
        patch.setattr(backends, "_interpreting", lambda: True)  # so that CPU tensors get there
        with fastfs.backend("triton"):
            for name in found:
                workloads.run(workloads.EVERY[name], "cpu")
    backends._candidates.cache_clear()
    return found


@pytest.fixture(scope="module")
def chosen(launched):
    """The first workload to launch each kernel. The usual ones come first, and cost least."""
    first = {kernel: name for name in reversed(launched) for kernel in launched[name]}
    return sorted(set(first.values()))


def unreached(launched):
    missed = declared() - with_callees(set().union(*launched.values()))
    return sorted(f"{each.__module__}.{each.__name__}" for each in missed)


def test_every_kernel_has_a_workload(launched):
    assert unreached(launched) == [], "add a case to workloads.py"


def test_a_kernel_without_a_workload_is_noticed(launched):
    fewer = {name: each - launched["gather"] for name, each in launched.items()}
    assert any(name.startswith("fastfs.ops.gather.") for name in unreached(fewer))


def assert_pass(tests, interpret):
    """In a new process, because Triton reads TRITON_INTERPRET when a kernel is declared."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    env["TRITON_INTERPRET"] = str(int(interpret))
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(tests)} passed" in done.stdout, done.stdout  # so none was skipped


@pytest.mark.slow
def test_every_kernel_runs_in_the_interpreter(chosen):
    test = "test_triton_interpreted.py::test_kernels_are_exact_in_bounds_and_free_of_races"
    assert_pass([f"tests/gpu/{test}[{name}]" for name in chosen], interpret=True)


@pytest.mark.slow
def test_every_kernel_compiles_for_h100(chosen):
    test = "test_compiled.py::test_kernels_fit_and_the_usual_ones_spill_nothing"
    assert_pass([f"tests/gpu/{test}[sm_90-{name}]" for name in chosen], interpret=False)
