"""The benchmarks' baselines are right, and their report reads what they write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words):
    # pytest-benchmark times nothing where it sees the variables of an xdist worker.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, *words]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_one_episode_of_every_job_reaches_the_report(tmp_path):
    results, plot = tmp_path / "results.json", tmp_path / "plot.svg"
    cases = ["bench", "-k", "alone or sample_and_gather", "--everywhere", "--seconds=0"]
    run("-m", "pytest", *cases, f"--benchmark-json={results}")
    lines = run("bench/report.py", results, "--worst=99", "--plot", plot).splitlines()

    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    assert header == ["Job", "Shape", "fastfs", "Over PyTorch", "Over Loop"]
    assert len({row[0] for row in rows}) == 14
    least = [min(float(cell.strip("~x")) for cell in row[3:]) for row in rows]
    assert least == sorted(least)
    assert "<svg" in plot.read_text("utf-8")
