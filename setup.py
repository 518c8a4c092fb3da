"""Builds the extension with CMake and Ninja. Everything else is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

WITHOUT_KERNELS = (
    "To use plain PyTorch in place of the C++ kernels, which is much slower, set "
    "FASTFS_PURE_PYTHON=1 and install again. docs/install.md says more."
)


def check_compiler() -> None:
    chosen = os.environ.get("CXX")
    names = shlex.split(chosen)[:1] if chosen else ["c++", "g++", "clang++"]
    if not any(shutil.which(name) for name in names):
        raise CompileError(
            f"fastfs needs a C++17 compiler, and found no {' or '.join(names)}. Install one "
            "(Debian or Ubuntu: apt install g++; macOS: xcode-select --install), or name it in "
            f"CXX. {WITHOUT_KERNELS}"
        )


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        check_compiler()
        destination = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        configure = [
            *("cmake", "-G", "Ninja", "-S", str(Path(__file__).parent), "-B", self.build_temp),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={destination}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        for command in ([*configure, "--fresh"], ["cmake", "--build", self.build_temp]):
            if subprocess.run(command).returncode:
                raise CompileError(
                    "fastfs could not build its kernels; the cause is above. They need a C++17 "
                    f"compiler and Python's headers (python3-dev). {WITHOUT_KERNELS}"
                )


pure = os.environ.get("FASTFS_PURE_PYTHON") == "1"
if sys.platform == "win32" and not pure:
    sys.exit(
        "fastfs cannot build its C++ kernels on Windows. Install it in WSL, the Windows Subsystem "
        f"for Linux (wsl --install), where they do build. {WITHOUT_KERNELS}"
    )
setup(
    ext_modules=[] if pure else [Extension("fastfs._native", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
