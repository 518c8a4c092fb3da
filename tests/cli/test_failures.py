"""Trouble with the machine or the job, rather than with the input, is one line too."""

import json
import subprocess
import sys

import pytest
import torch
from topics import write_topics

from fastfs.cli import main

TRAIN = "train data.jsonl --vectors vectors.txt --query 5 --max-steps 0 --out model --json"
RANK_1 = {"RANK": "1", "WORLD_SIZE": "2"}


@pytest.fixture
def fastfs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_topics(tmp_path))

    def run(line, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", ["fastfs", *line.split(), "--device", "cpu"])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "fastfs", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: cannot use the input or output: No space left on device\n"


@pytest.mark.parametrize("exhaust", [lambda: torch.empty(2**58), lambda: bytearray(2**62)])
@pytest.mark.parametrize(
    ("options", "advice"), [("--episodes=9", "lower --episodes or --query\n"), ("", "--query\n")]
)
def test_running_out_of_memory_names_the_sizes_given(fastfs, monkeypatch, exhaust, options, advice):
    monkeypatch.setattr("fastfs.experiments.testing.evaluate", lambda *_, **__: exhaust())
    status, out, err = fastfs(f"{TRAIN} {options}")
    assert (status, out) == (2, "")
    assert "error: there is not enough memory" in err and err.endswith(advice)


@pytest.mark.parametrize(
    "line",
    [f"{TRAIN} --shot", f"{TRAIN} --min-count", "compare data.jsonl --vectors vectors.txt --seed"],
)
def test_a_number_beyond_64_bits(fastfs, line):
    status, _, err = fastfs(f"{line} {10**20}")
    assert status == 2 and ("too large" in err or "64 bits" in err)


def test_a_fault_of_ours_keeps_its_traceback(fastfs, monkeypatch):
    monkeypatch.setattr("fastfs.experiments.testing.evaluate", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fastfs(TRAIN)


def test_a_rank_without_a_job_works_alone(fastfs):
    assert json.loads(fastfs(f"{TRAIN} --episodes 3", **RANK_1)[1])["episodes"] == 3


def test_a_command_that_joins_no_job_prints_whatever_its_rank(fastfs):
    assert json.loads(fastfs("doctor --json", **RANK_1, MASTER_ADDR="127.0.0.1")[1])["ok"]


def test_under_torchrun_only_the_first_rank_runs_a_command_that_is_not_shared(fastfs):
    status, out, err = fastfs("doctor --json", **RANK_1, TORCHELASTIC_RUN_ID="job")
    assert (status, out) == (0, "") and "leaves it to rank 0" in err
    assert json.loads(fastfs("doctor --json", RANK="0")[1])["ok"]


def test_a_profile_too_large_for_memory(fastfs):
    status, _, err = fastfs("profile ridge --batch 2000000000 --width 1000000 --seconds 0")
    assert (status, err) == (2, "error: there is not enough memory; lower --batch or --width\n")
