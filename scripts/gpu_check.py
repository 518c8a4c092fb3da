"""Build, test, sanitise and time the GPU kernels with what is installed; write one results file.

It installs nothing and needs no network. Beside fastfs's dependencies, this Python needs a CUDA
build of torch, pytest with pytest-xdist, hypothesis, pybind11, setuptools, CMake and Ninja. msgspec
needs no other package, so its wheel can be unpacked into a folder on PYTHONPATH.

After the build and `fastfs doctor`, these stages share the time:

  tests      the op suite and tests/gpu/test_hardware.py, on up to 16 cores
  commands   each command, briefly, on made-up data
  timings    each op against batched PyTorch, and the share of bandwidth of ridge and pooling
  sanitizer  compute-sanitizer's memcheck and racecheck

Each step's status and output go to gpu-check.json, and the times to gpu-timings/, both in --out.
The exit status is 1 if a step failed, ran out of time, did without a kernel or a graph, or was
skipped unasked. `make gpu-check` passes its OPTIONS on. This rehearses the check without a GPU:

  python scripts/gpu_check.py --device cpu --no-build --without msgspec pycld2
"""

import argparse
import importlib.util
import json
import os
import re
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
PYTEST += ["-W", "error:a GPU kernel"]
FASTFS = [sys.executable, "-m", "fastfs"]
NEEDED = ("torch", "triton", "pybind11", "setuptools")
NEEDED += ("pytest", "xdist", "hypothesis")
OFTEN_MISSING = ("msgspec", "pooch", "openpyxl", "pycld2")  # from a stock image
# Each of these compiles a kernel for shape after shape. test_hardware.py has a test for each shape.
IN_SERIES = ("tests/ops/test_properties.py", "tests/ops/test_ridge.py::test_any_shape")
ENCODER = ROOT / "tests/classify/fixtures/sentence-model"
_TASK = "--splits splits.json --vectors vectors.txt --query 5 --max-steps 200 --episodes 100"
# Rounds of commands. Those of one round run side by side, and may read what earlier ones saved.
COMMANDS = (
    {
        "train": f"train data.jsonl {_TASK} --out signatures",
        "compare": f"compare data.jsonl {_TASK} --model idf+proto,cnn,signatures-plus",
        "demo": "demo --vectors demo.vec",
        "fit": "fit data.jsonl --encoder ENCODER --out classifier",
        "embed": "embed data.jsonl --encoder ENCODER --out features.npy",
        "oov train": "oov train corpus.txt --vectors toy.vec --max-steps 20 --out hice",
        "oov add-tokens": "oov add-tokens ENCODER new.txt zorb --out tokens",
    },
    {
        "eval": "eval signatures data.jsonl --episodes 100",
        "predict": "predict classifier data.jsonl",
        "export": "export classifier --out exported",
        "suggest": "suggest classifier unlabelled.txt --count 2 --out suggested.csv",
        "score": "score classifier",
        "examples": "examples classifier --out examples.csv",
        "oov adapt": "oov adapt hice corpus.txt --max-steps 2 --out adapted",
        "oov embed": "oov embed hice new.txt",
        "oov explain": "oov explain hice new.txt zorb",
        "oov eval": "oov eval hice held-out corpus.txt --min-count 6",
    },
    {"remove": "remove classifier --class 0"},
)
WRITE_INPUTS = """
import oov_toy, pathlib, topics, torch
from fastfs import text
here = topics.write_topics(pathlib.Path())
(here / "unlabelled.txt").write_text("\\n".join(topics.FILLER), encoding="utf-8")
words = text.Corpus.from_texts(text.read_documents("demo").texts, text.Tokenizer()).words
text.Vectors(words, torch.randn(len(words), 16)).save_word2vec(here / "demo.vec")
oov_toy.vectors().save_word2vec(here / "toy.vec")
(here / "corpus.txt").write_text("\\n".join(map(" ".join, oov_toy.corpus())), encoding="utf-8")
(here / "new.txt").write_text("\\n".join(oov_toy.uses("zorb", 2)), encoding="utf-8")
"""
# The product carries on after these warnings, and a check must not.
FELL_BACK = re.compile("cannot be captured|a GPU kernel")
NO_PACKAGE = re.compile(r"ModuleNotFoundError: (?:No module named '|import of )(\w+)")
Command = list[str]


class Check:
    def __init__(self, out: Path, seconds: float, scratch: Path, without: list[str]) -> None:
        self.out, self.deadline, self.scratch = out, time.monotonic() + seconds, scratch
        self.without = without
        self.steps: dict[str, dict[str, Any]] = {}
        paths = [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
        if without:
            blocked = f"import sys; sys.modules.update(dict.fromkeys({without!r}))"
            (scratch / "sitecustomize.py").write_text(blocked)
            paths.insert(0, str(scratch))
        self.environment = os.environ | {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "HF_HUB_OFFLINE": "1",
            "FASTFS_FEW_TRIALS": "1",  # each random shape compiles its own kernels
        }

    def run(self, commands: dict[str, Command], share: float, folder: Path = ROOT) -> bool:
        """Run `commands` side by side, within `share` of the time left. True if all passed."""
        end = time.monotonic() + share * (self.deadline - time.monotonic())
        with ThreadPoolExecutor(cores()) as pool:
            outcomes = pool.map(lambda each: self._run(each, end, folder), commands.values())
            for name, outcome in zip(commands, outcomes, strict=True):
                self.record(name, **outcome)
        return all(self.steps[name]["status"] == "passed" for name in commands)

    def _run(self, command: Command, end: float, folder: Path) -> dict[str, Any]:
        began = time.monotonic()
        with subprocess.Popen(
            command,
            cwd=folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=max(end - began, 0))
                status = "failed" if process.returncode or FELL_BACK.search(errors) else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                (output, errors), status = process.communicate(), "out of time"
        lacking = NO_PACKAGE.search(errors) if command[:3] == FASTFS else None
        if status == "failed" and lacking and lacking[1] in self.without:
            status = f"skipped: needs {lacking[1]}"
        try:
            result = json.loads(output)
        except ValueError:
            result = output[-8000:]
        seconds = round(time.monotonic() - began, 1)
        return {"status": status, "seconds": seconds, "output": result, "errors": errors[-4000:]}

    def record(self, name: str, status: str, **details: Any) -> None:
        """Saves after every step, so that a run that is cut short leaves its results."""
        self.steps[name] = {"status": status, **details}
        print(f"{name:31} {status}", flush=True)
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.out.write_text(json.dumps({"format_version": 1, "steps": self.steps}, indent=1))

    def failed(self) -> bool:
        """A step counts as skipped only where the options asked for that."""
        return any(not s["status"].startswith(("passed", "skipped")) for s in self.steps.values())


def cores() -> int:
    """How many processes run at once. Each has a CUDA context of its own."""
    return min(len(os.sched_getaffinity(0)), 16)


def test(check: Check, device: str) -> None:
    """On every core: most of the time goes to compiling, and a process compiles on one."""
    files = ["tests/gpu/test_hardware.py", "tests/ops", "-k", "triton or test_hardware"]
    left_out = [f"--{'deselect' if '::' in each else 'ignore'}={each}" for each in IN_SERIES]
    spread = [f"--numprocesses={cores()}", "--dist=worksteal"]
    check.run({"tests": ["env", "OMP_NUM_THREADS=1", *PYTEST, *files, *left_out, *spread]}, 0.5)


def run_commands(check: Check, device: str) -> None:
    if check.run({"inputs": [sys.executable, "-c", WRITE_INPUTS]}, 0.2, check.scratch):
        for lines in COMMANDS:
            commands = {
                f"fastfs {name}": [*FASTFS, *arguments(line), "--device", device]
                for name, line in lines.items()
            }
            check.run(commands, 0.35, check.scratch)


def arguments(line: str) -> Command:
    return [str(ENCODER) if word == "ENCODER" else word for word in line.split()]


def measure(check: Check, device: str) -> None:
    bench = [sys.executable, "-m", "bench.speed.ops", "--also", "--device", device]
    check.run({"speed ratios": [*bench, "--save", str(check.out.with_name("gpu-timings"))]}, 0.55)
    batch = 8192 if device != "cpu" else 8
    large = "ridge --batch 1 --way 16 --shot 128 --width 128"  # which "auto" leaves to PyTorch
    for line in (
        f"ridge --batch {batch}",
        f"ridge --backward --batch {batch}",
        f"pool --batch {batch // 8}",
        f"pool --backward --batch {batch // 8}",
        large,
        f"{large} --backend {'triton' if device != 'cpu' else 'reference'}",
    ):
        command = [*FASTFS, "profile", *line.split(), "--seconds", "0.2", "--device", device]
        check.run({f"profile {line}": [*command, "--json"]}, 0.3)


def sanitise(check: Check, device: str) -> None:
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if device == "cpu":
        check.record("compute-sanitizer", "skipped: needs a GPU")
        return
    if tool is None:
        check.record("compute-sanitizer", "not installed: install it, or choose steps with --only")
        return
    tests = [*PYTEST, "tests/gpu/test_hardware.py", "-k", "kernels_agree or bad_ids or bit_for_bit"]
    # Torch's allocator would hide a stray address among its own blocks.
    start = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", tool, "--error-exitcode", "1", "--tool"]
    check.run({kind: [*start, kind, *tests] for kind in ("memcheck", "racecheck")}, 1.0)


STAGES = {"tests": test, "commands": run_commands, "timings": measure, "sanitizer": sanitise}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=ROOT / "build", help="the results' folder")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--seconds", type=float, default=540, help="for everything")
    parser.add_argument("--no-build", action="store_true", help="use the extension as it is")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument(
        "--without", nargs="+", default=[], help="skip the commands that need these modules"
    )
    options = parser.parse_args()
    needed = [*NEEDED, *(name for name in OFTEN_MISSING if name not in options.without)]
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}; --help lists what it needs")
    if options.device == "cuda" and not importlib.import_module("torch").cuda.is_available():
        parser.error(f"the torch of {sys.executable} finds no GPU")

    with tempfile.TemporaryDirectory() as scratch:
        out = options.out.resolve() / "gpu-check.json"
        check = Check(out, options.seconds, Path(scratch), options.without)
        build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        if options.no_build or check.run({"build": build}, 0.4):
            check.run({"doctor": [*FASTFS, "doctor", "--device", options.device, "--json"]}, 0.25)
            for stage in options.only:
                STAGES[stage](check, options.device)
    print(f"Results are in {out}")
    sys.exit(check.failed())


if __name__ == "__main__":
    main()
