"""fastfs doctor"""

import math
import platform
from importlib import metadata
from typing import Any

import torch
import typer

from fastfs._version import __version__
from fastfs.cli import common
from fastfs.cli.common import Device, Json, Seed
from fastfs.ops import backends, native, selftest

_GPU_LIMITS = (
    "On a GPU these use batched PyTorch: float64; ridge with min(n, d) over 128 or n over 2,048;\n"
    "a biLSTM of over 64 hidden units."
)


def doctor(seed: Seed = 0, device: Device = "auto", as_json: Json = False) -> None:
    """Check the installation.

    This shows the set-up and each op's kernel, and checks every backend against float64.

    \b
    Example:
      fastfs doctor --device cpu
    """
    chosen = common.pick_device(device)
    setup = _setup(chosen)
    kernels = {
        op: backends.describe(op, chosen, torch.float32, *sizes)
        for op, sizes in selftest.USUAL_SIZES.items()
    }
    checks = {name: _check(name, chosen, seed) for name in ("reference", "native", "triton")}
    healthy = all(check["status"] != "FAILED" for check in checks.values())
    lines = [f"{key.replace('_', ' '):18}{_in_words(value)}" for key, value in setup.items()]
    lines += ["", "Kernels for float32 at the usual sizes:"]
    lines += [f"  {op:16}{kernel}" for op, kernel in kernels.items()]
    if chosen.type == "cuda":
        lines += ["", _GPU_LIMITS]
    lines += ["", "Checks against float64:"]
    lines += [f"  {name:16}{check['status']}: {check['note']}" for name, check in checks.items()]
    record = {**setup, "kernels": kernels, "checks": checks, "ok": healthy}
    common.emit(record, "\n".join(lines), as_json)
    raise typer.Exit(0 if healthy else 1)


def _setup(device: torch.device) -> dict[str, Any]:
    triton = next(iter(metadata.distributions(name="triton")), None)
    built = native.extension is not None
    return {
        "fastfs": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "triton": triton.version if triton else None,
        "system": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "instruction_set": native.extension.current_isa() if built else None,
        "threads": torch.get_num_threads() if not built or native.extension.threaded else 1,
        "cuda_sampler": native.has_cuda(),
    }


def _in_words(value: Any) -> Any:
    if isinstance(value, bool):
        return "built" if value else "not built"
    return "not installed" if value is None else value


def _check(name: str, device: torch.device, seed: int) -> dict[str, Any]:
    if reason := backends.why_unavailable(name):
        return {"status": "unavailable", "note": reason}
    if name == "triton" and device.type == "cpu" and torch.cuda.is_available():
        device = torch.device("cuda")
    try:
        errors = selftest.errors(name, device, seed)
    except Exception as error:  # a broken driver or compiler is what this command is to report
        return {"status": "FAILED", "note": f"{type(error).__name__}: {error}"}
    worst = max(errors, key=lambda op: math.inf if math.isnan(errors[op]) else errors[op])
    return {
        "status": "ok" if errors[worst] < selftest.TOLERANCE else "FAILED",
        "note": f"largest relative error {errors[worst]:.1e}, in {worst}",
        "errors": {op: error if math.isfinite(error) else None for op, error in errors.items()},
    }
