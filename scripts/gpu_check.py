"""Build, test, sanitise and time the GPU kernels with what is installed; write one results file.

It installs nothing and needs no network. `--device cpu` rehearses the steps that need no GPU.
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
FASTFS = [sys.executable, "-m", "fastfs"]
NEEDED = ("torch", "triton", "pytest", "pytest_benchmark", "pybind11", "setuptools")
PROFILED = (["ridge"], ["ridge", "--backward"], ["pool"], ["pool", "--backward"])
Command = list[str]


class Check:
    def __init__(self, out: Path, seconds: float) -> None:
        self.out, self.deadline = out, time.monotonic() + seconds
        self.steps: dict[str, dict[str, Any]] = {}
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
        self.environment["FASTFS_FEW_TRIALS"] = "1"  # each random shape compiles its own kernels

    def run(self, commands: dict[str, Command], share: float = 1.0) -> bool:
        """Run `commands` side by side, within `share` of the time left. True if all passed."""
        limit = share * (self.deadline - time.monotonic())
        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(lambda command: self._run(command, limit), commands.values()))
        for name, outcome in zip(commands, outcomes, strict=True):
            self.record(name, **outcome)
        return all(outcome["status"] == "passed" for outcome in outcomes)

    def _run(self, command: Command, limit: float) -> dict[str, Any]:
        began = time.monotonic()
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=max(limit, 0))
                status = "failed" if process.returncode else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                (output, errors), status = process.communicate(), "out of time"
        try:
            result = json.loads(output)
        except ValueError:
            result = output[-8000:]
        seconds = round(time.monotonic() - began, 1)
        return {"status": status, "seconds": seconds, "output": result, "errors": errors[-4000:]}

    def record(self, name: str, status: str, **details: Any) -> None:
        """Saves after every step, so that a run that is cut short leaves its results."""
        self.steps[name] = {"status": status, **details}
        print(f"{name:32}{status}", flush=True)
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.out.write_text(json.dumps({"format_version": 1, "steps": self.steps}, indent=1))


def test(check: Check) -> None:
    """One process for each file: most of the time goes to compiling, which is on one core."""
    files = [*sorted(ROOT.glob("tests/ops/test_*.py")), ROOT / "tests/gpu/test_hardware.py"]
    with_device = [file for file in files if "(device" in file.read_text()]
    commands = {file.stem: [*PYTEST, str(file), "-k", "triton"] for file in with_device}
    check.run({**commands, "test_hardware": [*PYTEST, str(files[-1])]}, 0.5)


def sanitise(check: Check) -> None:
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if tool is None:
        check.record("compute-sanitizer", "skipped", output="compute-sanitizer is not installed")
        return
    tests = [*PYTEST, "tests/gpu/test_hardware.py", "-k", "agree or bad_ids or bit_for_bit"]
    # Torch's allocator would hide a stray address among its own blocks.
    start = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", tool, "--error-exitcode", "1", "--tool"]
    check.run({kind: [*start, kind, *tests] for kind in ("memcheck", "racecheck")}, 0.35)


def measure(check: Check, device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        timings = f"{folder}/timings.json"
        bench = [*PYTEST, "bench", "--ignore", "bench/test_hice.py", "--quick", "-k", "usual"]
        bench += ["--device", device, "--contenders", "fastfs,torch", "--benchmark-quiet"]
        check.run({"benchmarks": [*bench, "--benchmark-json", timings]}, 0.7)
        if os.path.exists(timings) and os.path.getsize(timings):
            check.record("timings", "passed", output=json.loads(Path(timings).read_text()))
        check.run({"speed ratios": [sys.executable, "bench/report.py", timings, "--usual"]})
    batch = "8192" if device != "cpu" else "8"
    for op, *flags in PROFILED:
        size = ["--batch", batch if op == "ridge" else str(int(batch) // 8), "--seconds", "0.2"]
        command = [*FASTFS, "profile", op, *flags, *size, "--device", device, "--json"]
        check.run({" ".join(["bandwidth", op, *flags]): command})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check.json")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=470, help="for everything")
    parser.add_argument("--no-build", action="store_true", help="use the extension as it is")
    options = parser.parse_args()
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        parser.error(
            f"{sys.executable} lacks {', '.join(missing)}; docs/gpu.md lists what it needs"
        )
    if options.device == "cuda" and not importlib.import_module("torch").cuda.is_available():
        parser.error(f"the torch of {sys.executable} finds no GPU")

    check = Check(options.out, options.seconds)
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    if options.no_build or check.run({"build": build}, 0.4):
        check.run({"doctor": [*FASTFS, "doctor", "--device", options.device, "--json"]}, 0.25)
        test(check)
        sanitise(check)
        measure(check, options.device)
    print(f"Results are in {options.out}")
    sys.exit(any(step["status"] not in ("passed", "skipped") for step in check.steps.values()))


if __name__ == "__main__":
    main()
