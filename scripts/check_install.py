"""Install fastfs as a user would, into a new environment outside the checkout, and use it.

    python scripts/check_install.py wheel [sdist git no-compiler no-deps torch-range]

  wheel        A wheel built from the source archive leaves torch alone, holds py.typed and the
               extension's stub, and runs demo, fit, score and the README's Python.
  sdist, git   The demo runs after installing from that archive, or from the last commit.
  no-compiler  The build says what is missing. The pure Python one works, and warns once.
  no-deps      Beside only torch, NumPy and SciPy, the training loop of docs/pytorch.md runs.
  torch-range  One wheel passes the op and module tests on the oldest and the newest torch.

All but the git check install the working tree.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "fastfs-torch"
SETTINGS = (ROOT / "pyproject.toml").read_text()
OLDEST_TORCH = "torch=={}.*".format(*re.findall(r'"torch>=([\d.]+)"', SETTINGS))
USUAL_TORCH = re.findall(r'"(torch==[\d.]+)"', SETTINGS)[0]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
EXAMPLES = PYTHON_BLOCK.findall((ROOT / "README.md").read_text("utf-8"))
TRAINING_LOOP = PYTHON_BLOCK.findall((ROOT / "docs/pytorch.md").read_text("utf-8"))[0]

USE_TWICE = """
import torch, warnings, fastfs
warnings.simplefilter("always")
x = torch.eye(3)
torch.testing.assert_close(fastfs.ops.ridge_solve(x, x), x / 2)
torch.testing.assert_close(fastfs.ops.attention_pool(x, x[0], torch.arange(4)), x)
"""


class Checks:
    def __init__(self, folder: Path) -> None:
        self.folder, self.bin = folder, folder / "env" / "bin"
        venv.create(folder / "env", with_pip=True)
        self.pip("install", "build")

    def wheel(self) -> None:
        self.install(self.built_wheel)
        package = next(self.folder.glob("env/lib/*/site-packages/fastfs"))
        require((package / "py.typed").exists(), "py.typed is missing")
        require((package / "_native.pyi").exists(), "the extension's stub is missing")
        self.demo()
        self.run("python", "-c", "\n".join(EXAMPLES))
        self.run("fastfs", "fit", "demo", "--out", "classifier")
        self.run("fastfs", "score", "classifier", "--html", "scores.html")  # reads a packaged page

    def no_deps(self) -> None:
        """Before the checks that install the other dependencies."""
        self.pip("install", USUAL_TORCH, "numpy", "scipy")
        self.pip("install", "--force-reinstall", "--no-deps", self.built_wheel)
        require(self.run("pip", "show", "typer", check=False).returncode != 0, "typer is installed")
        said = self.run("python", "-W", "error", "-c", TRAINING_LOOP).stdout
        require("Evaluation(mean=" in said, f"the training loop printed {said!r}")

    def sdist(self) -> None:
        self.install(self.built_sdist)
        self.demo()

    def git(self) -> None:
        self.install(f"git+{ROOT.as_uri()}")
        self.demo()

    def no_compiler(self) -> None:
        self.pip("uninstall", "--yes", NAME)
        command = ("pip", "install", "--no-cache-dir", "--no-deps", self.built_sdist)
        refusal = self.run(*command, check=False, PATH=str(self.bin), CXX="")
        require(refusal.returncode != 0, "the kernels were built with no compiler on the path")
        for words in ("needs a C++17 compiler", "FASTFS_PURE_PYTHON=1"):
            require(words in refusal.stderr, f"the refusal lacks {words!r}:\n{refusal.stderr}")
        self.pip("install", "numpy", USUAL_TORCH)
        self.run(*command, PATH=str(self.bin), CXX="", FASTFS_PURE_PYTHON="1")
        said = self.run("python", "-c", USE_TWICE).stderr
        require(said.count("without its C++ kernels") == 1, f"expected one warning, got:\n{said}")

    def torch_range(self) -> None:
        self.pip("install", OLDEST_TORCH, "numpy", "scipy", "pytest", "hypothesis")
        self.pip("install", "--force-reinstall", "--no-deps", self.built_wheel)
        shutil.copytree(self.source / "tests", self.folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", self.folder)
        for torch in (OLDEST_TORCH, "torch"):
            self.pip("install", "--upgrade", torch)
            self.run("python", "-c", "import fastfs._native")
            tests = self.run("pytest", "-q", "-m", "not huge", "tests/ops", "tests/nn")
            print(f"torch {self.torch_version()}: {tests.stdout.splitlines()[-1]}", flush=True)

    @cached_property
    def source(self) -> Path:
        """A copy of the tree without what git ignores, so that no earlier build can help."""
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (self.folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.folder / "source" / name)
        return self.folder / "source"

    @cached_property
    def built_sdist(self) -> Path:
        self.run("python", "-m", "build", "--sdist", "--outdir", "dist", self.source)
        return next(self.folder.glob("dist/*.tar.gz"))

    @cached_property
    def built_wheel(self) -> Path:
        self.pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", "dist", self.built_sdist)
        return next(self.folder.glob("dist/*.whl"))

    def install(self, what: Path | str) -> None:
        self.pip("install", USUAL_TORCH)
        before = self.torch_version()
        self.pip("uninstall", "--yes", NAME)
        self.pip("install", what)
        require(self.torch_version() == before, f"installing replaced torch {before}")

    def demo(self) -> None:
        result = json.loads(self.run("fastfs", "demo", "--json", "--device", "cpu").stdout)
        require(result["backend"].startswith("cpu"), f"the demo ran on {result['backend']}")
        require(result["accuracy"] > 0.5, f"the demo scored {result['accuracy']}")

    def torch_version(self) -> str:
        code = "from importlib.metadata import version; print(version('torch'))"
        return self.run("python", "-c", code).stdout.strip()

    def pip(self, command: str, *arguments: Path | str) -> None:
        self.run("pip", command, *(["--no-compile"] if command == "install" else []), *arguments)

    def run(
        self, program: str, *arguments: Path | str, check: bool = True, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {
            "PYTHONPATH": "",
            "PYTHONDONTWRITEBYTECODE": "",  # pip compiles nothing, so the first import must
            "CCACHE_BASEDIR": tempfile.gettempdir(),  # relative paths let builds share objects
        }
        command = [self.bin / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment | variables, capture_output=True, text=True
        )
        require(not (check and done.returncode), f"{program} failed:\n{done.stdout}{done.stderr}")
        return done


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ["wheel", "sdist", "git", "no-compiler", "no-deps", "torch-range"]
    parser.add_argument("checks", nargs="+", choices=choices)
    names = parser.parse_args().checks
    with tempfile.TemporaryDirectory(prefix="fastfs-install-") as folder:
        checks = Checks(Path(folder))
        for name in names:
            getattr(checks, name.replace("-", "_"))()
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
