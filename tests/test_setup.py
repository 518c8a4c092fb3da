"""What setup.py does on Windows, which these tests only pretend to be."""

import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import setuptools.command.build_ext


def extensions_on(platform):
    with patch.object(setuptools, "setup") as setup, patch.object(sys, "platform", platform):
        runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
    return [extension.name for extension in setup.call_args.kwargs["ext_modules"]]


def test_windows_is_told_both_ways_out_before_anything_is_built(monkeypatch):
    monkeypatch.delenv("FASTFS_PURE_PYTHON", raising=False)
    with pytest.raises(SystemExit, match=r"on Windows.*WSL.*FASTFS_PURE_PYTHON=1"):
        extensions_on("win32")
    assert extensions_on("darwin") == extensions_on("linux") == ["fastfs._native"]


def test_windows_may_install_without_the_kernels(monkeypatch):
    monkeypatch.setenv("FASTFS_PURE_PYTHON", "1")
    assert extensions_on("win32") == []
