"""scripts/gpu_check.py, which is run too seldom to show its own faults."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from fastfs.cli import app

script = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts/gpu_check.py"))


def commands_of(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, f"{name} ")
        else:
            yield prefix + name, command


def test_every_command_is_run_with_flags_that_it_has():
    commands = dict(commands_of(typer.main.get_command(app)))
    lines = {name: line for each in script.COMMANDS for name, line in each.items()}
    assert set(commands) - set(lines) == {"doctor", "profile"}  # which have steps of their own
    for name, line in lines.items():
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in line.split() if word.startswith("--")} | {"--device"} <= flags


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("print(1)", "passed"),
        ("import tabulate", "failed"),
        ("import sys; sys.stderr.write('the step cannot be captured')", "failed"),
        ("import time; time.sleep(60)", "out of time"),
    ],
)
def test_a_steps_status(program, status, tmp_path):
    seconds = 0.1 if status == "out of time" else 60
    check = script.Check(tmp_path / "results/all.json", seconds, tmp_path, ["tabulate"])
    check.run({"step": [sys.executable, "-c", program]}, 1)
    assert f'"status": "{status}"' in check.out.read_text()
    assert check.failed() == (status != "passed")


def test_the_models_load_on_a_stock_image(tmp_path):
    check = script.Check(tmp_path / "all.json", 120, tmp_path, ["msgspec", "pooch", "openpyxl"])
    assert check.run({"import": [sys.executable, "-c", "import fastfs.methods, fastfs.oov"]}, 1)


@pytest.mark.parametrize("asked", [False, True])
def test_a_missing_package_fails_the_check_unless_it_was_named(asked, tmp_path):
    check = script.Check(tmp_path / "all.json", 120, tmp_path, ["torch"])
    check.without = check.without if asked else []
    check.run({"doctor": [*script.FASTFS, "doctor"]}, 1)
    assert check.steps["doctor"]["status"] == ("skipped: needs torch" if asked else "failed")
    assert check.failed() != asked
