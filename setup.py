"""Builds the extension with CMake and Ninja. Everything else is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        destination = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        configure = [
            *("cmake", "-G", "Ninja", "-S", str(Path(__file__).parent), "-B", self.build_temp),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={destination}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run([*configure, "--fresh"], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


pure = os.environ.get("FASTFS_PURE_PYTHON") == "1"
setup(
    ext_modules=[] if pure else [Extension("fastfs._native", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
