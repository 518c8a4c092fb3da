"""Runs `fastfs` in this process."""

import json
import sys
from functools import cache

import pytest
import typer

from fastfs.cli import main

# For `typer.testing._get_command`: building the program takes longer than most of its test runs.
built_once = cache(typer.main.get_command)


def untimed(record):
    """A result without the `seconds` of its training, which differ between equal runs."""
    if isinstance(record, dict):
        return {key: untimed(value) for key, value in record.items() if key != "seconds"}
    return [*map(untimed, record)] if isinstance(record, list) else record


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
