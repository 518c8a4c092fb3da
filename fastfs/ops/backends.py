"""Which implementation of an op runs.

An op's folder has `reference.py` and any of `cpu.py`, `cuda.py` and `triton.py`. Each has
`forward`, `backward` if the op has a gradient, and, where it has limits,
`supports(dtype, *sizes)`. All of them save the same tensors, so they can be mixed in one pass.
"""

import importlib
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType

import torch

from fastfs.ops import native
from fastfs.ops.fallback import Guarded
from fastfs.ops.forking import fork_safe_lock

BACKENDS = ("auto", "reference", "native", "triton")
OPS = (
    "ridge",
    "ridge_head",
    "distance_head",
    "loo",
    "path",
    "pool",
    "padded_pool",
    "attention",
    "bilstm",
    "signal",
    "draw",
    "gather",
    "episodes",
    "choices",
    "heads",
    "product",
    "signatures",
    "encoder",
)

# Process-wide, not a ContextVar: that would break full-graph compilation.
_selected = "auto"
_open_blocks: dict[object, str] = {}  # in the order in which they began, in any thread
_choosing = fork_safe_lock()

_in_this_thread: ContextVar[str | None] = ContextVar("backend", default=None)
_watchers: ContextVar[tuple[set[str], ...]] = ContextVar("watchers", default=())


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Chooses the kernels for the length of a `with` block, in every thread of the process.

    - `"auto"`, the default, runs C++ on a CPU, Triton and CUDA on a GPU, and otherwise the
      reference.
    - `"native"` runs C++ or the CUDA sampler. It covers everything on a CPU, except for large ridge
      paths and, without AVX2, ridge of order 64 or more.
    - `"triton"` covers float32 and half inputs, ridge up to order 128 and 2,048 rows,
      `ridge_loo` and kernel ridge up to 64 rows, and the biLSTM up to 64 hidden units.
    - `"reference"` is plain PyTorch, and covers everything.

    Under `"auto"`, each GPU kernel is checked against the reference when it is first used, and the
    reference takes over, with a warning, if it fails. A backend that you name runs unchecked.

    What a backend does not cover runs as under `"auto"`. An unknown name raises `ValueError`, and a
    backend that is not installed raises `RuntimeError`. Where the blocks of several threads
    overlap, the latest to begin holds until it ends.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    if reason := why_unavailable(name):
        raise RuntimeError(f"the {name} backend is unavailable: {reason}")
    block = object()
    _choose(block, name)
    try:
        yield
    finally:
        _choose(block, None)


def _choose(block: object, name: str | None) -> None:
    """Open a block, or with None close it. Threads may close theirs in any order."""
    global _selected
    with _choosing:
        if name is None:
            del _open_blocks[block]
        else:
            _open_blocks[block] = name
        _selected = next(reversed(_open_blocks.values()), "auto")


@contextmanager
def in_this_thread(name: str) -> Iterator[None]:
    """Like `backend`, but for the calling thread alone, which must run its own backward passes."""
    token = _in_this_thread.set(name)
    try:
        yield
    finally:
        _in_this_thread.reset(token)


def selected() -> str:
    return _in_this_thread.get() or _selected


def why_unavailable(name: str) -> str | None:
    if name == "native" and native.extension is None:
        return "fastfs was installed without its compiled extension"
    if name == "triton":
        if importlib.util.find_spec("triton") is None:
            return "the triton package is not installed"
        if not (_interpreting() or torch.cuda.is_available()):
            return "there is no GPU, and TRITON_INTERPRET=1 is not set"
        if not _interpreting() and (torch.version.hip or torch.cuda.get_device_capability() < (8,)):
            return "the kernels need an NVIDIA GPU of compute capability 8.0 or more"
        if not (_interpreting() or "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))):
            return "Triton needs a C compiler, and there is no gcc or clang on the PATH"
    return None


def implementation(op: str, device: torch.device, dtype: torch.dtype, *sizes: int) -> ModuleType:
    """The module that runs `op`; `sizes` are those that its `supports` takes."""
    module = _first_that_supports(op, device, dtype, sizes)
    for names in _watchers.get() if op != "product" else ():  # BLAS is no fallback for a product
        names.add(_name(module, device))
    return module


def describe(op: str, device: torch.device, dtype: torch.dtype, *sizes: int) -> str:
    """What would run `op`: "reference", "triton", "cuda", or "cpu" and its instruction set."""
    return _name(_first_that_supports(op, device, dtype, sizes), device)


@contextmanager
def watch() -> Iterator[set[str]]:
    """Gathers what really runs the ops that this thread calls, in the words of `describe`."""
    names: set[str] = set()
    token = _watchers.set((*_watchers.get(), names))
    try:
        yield names
    finally:
        _watchers.reset(token)


def listed(names: Iterable[str | None]) -> str | None:
    """Kernels' names, or such lists of them, as one: "cpu (avx2) and reference"."""
    distinct = {each for name in names if name for each in name.split(" and ")}
    return " and ".join(sorted(distinct)) or None


def _first_that_supports(
    op: str, device: torch.device, dtype: torch.dtype, sizes: tuple[int, ...]
) -> ModuleType:
    for module, supports in _candidates(op, selected(), device.type):
        fits = supports is None or supports(dtype, *sizes)
        if fits and (not isinstance(module, Guarded) or module.trusted(device)):
            return module
    raise AssertionError("the reference has no limits")


def _name(module: ModuleType, device: torch.device) -> str:
    name = module.__name__.rpartition(".")[2]
    if name == "cuda" and not module.runs_on(device.index or 0):
        name = "cpu"
    return f"cpu ({native.extension.current_isa()})" if name == "cpu" else name


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _candidates(
    op: str, name: str, device: str
) -> list[tuple[ModuleType, Callable[..., bool] | None]]:
    files = []
    if name == "triton" and importlib.util.find_spec(f"fastfs.ops.{op}.triton"):
        if device != "cuda" and not _interpreting():
            raise RuntimeError(f"the triton backend takes CUDA tensors, not {device} ones")
        files.append("triton")
    if name != "reference" and device == "cpu":
        if native.extension is None:
            _warn_of_missing_extension()
        else:
            files.append("cpu")
    if name != "reference" and device == "cuda":
        if native.extension is not None:
            files.append("cuda")
        if why_unavailable("triton") is None:
            files.append("triton")
    paths = [f"fastfs.ops.{op}.{file}" for file in [*files, "reference"]]
    modules = [importlib.import_module(path) for path in paths if importlib.util.find_spec(path)]
    unchecked = ("cpu", "reference", "cuda" if name == "native" else name)
    modules = [m if m.__name__.endswith(unchecked) else Guarded(m, modules[-1]) for m in modules]
    return [(module, getattr(module, "supports", None)) for module in modules]


@cache
def _warn_of_missing_extension() -> None:
    warnings.warn(
        "fastfs was installed without its C++ kernels and is using plain PyTorch, which is "
        "much slower. Reinstall it with a C++17 compiler and without FASTFS_PURE_PYTHON.",
        stacklevel=2,
    )
