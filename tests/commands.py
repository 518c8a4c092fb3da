"""Runs `fastfs` in this process."""

import json
import sys

import pytest

from fastfs.cli import main


def runner(monkeypatch, capsys):
    """`run(line, status=0)` gives stdout, read as JSON under --json; or stderr if it must fail."""

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["fastfs", *line.split(), "--device", "cpu"])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run
