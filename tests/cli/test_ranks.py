"""Several ranks against one, and runs that are killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import processes
import pytest
import torch
from commands import untimed
from topics import write_topics

from fastfs.classify import TrainedModel
from fastfs.compare import load_results

DATA = "data.jsonl --vectors vectors.txt --splits splits.json --query 10 --json"
TRAIN = f"train {DATA} --max-steps 210 --learning-rate 0.003 --episodes 11"
COMPARE = (
    f"compare {DATA} --model idf+nearest,avg+ridge,avg+fomaml,signatures-plus --shot 1 "
    "--batch-size 1 --max-steps 10 --episodes 331"
)
OWN = Path(__file__).parents[1] / "own_methods.py"
VALIDATE = "fastfs.episodes.training.episodic:_Run.validate"
WRITE = "fastfs.episodes.resume:Journal.write"
DRAW = "fastfs.episodes.samplers.fixed:EpisodeSampler.sample"
SCORE = "fastfs.episodes.evaluation.scoring:Scorer.__call__"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_topics(tmp_path_factory.mktemp("ranks"))


def result(line, folder, **options):
    """The one JSON value that all ranks together print."""
    statuses, out = processes.run(line, folder, **options)
    assert not any(statuses) and None not in statuses
    return untimed(json.loads(out))


@pytest.fixture(scope="module")
def trained(folder):
    return result(f"{TRAIN} --out alone", folder)


@pytest.fixture(scope="module")
def compared(folder):
    return result(f"{COMPARE} --out compared", folder)


def same_weights(first, second):
    ours, theirs = TrainedModel.load(first).weights, TrainedModel.load(second).weights
    return all(torch.equal(ours[name], theirs[name]) for name in theirs)


def same_episodes(first, second):
    pairs = zip(load_results(first), load_results(second), strict=True)
    return all(torch.equal(ours.accuracies, theirs.accuracies) for ours, theirs in pairs)


def test_compare_under_torchrun_is_that_of_one_process(folder, compared):
    launcher = "-m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1"
    line = f"{launcher} --master-port {processes.free_port()} -m fastfs {COMPARE} --device cpu"
    done = subprocess.run(
        [sys.executable, *line.split(), "--out", "three"],
        cwd=folder,
        env=os.environ | processes.LOOPBACK | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert untimed(json.loads(done.stdout)) == compared
    assert same_episodes(folder / "three", folder / "compared")


@pytest.mark.parametrize(("ranks", "episodes"), [(2, 11), (3, 1001)])
def test_eval_on_several_ranks_is_that_of_one(folder, trained, ranks, episodes):
    line = f"eval alone data.jsonl --episodes {episodes} --json --checkpoint {episodes}"
    assert result(f"{line}.many", folder, ranks=ranks) == result(f"{line}.one", folder)
    assert (folder / f"{episodes}.many").read_bytes() == (folder / f"{episodes}.one").read_bytes()


def test_ranks_that_share_a_step_take_the_step_of_one_process(folder):
    line = f"train {DATA} --model cnn+ridge --batch-size 4 --max-steps 3 --episodes 11"
    alone = result(f"{line} --out whole", folder)
    shared = result(f"{line} --out shared", folder, ranks=3)  # shares of 2, 2 and 0
    assert alone["training"]["best_step"] == shared["training"]["best_step"] == 3
    ours, theirs = (TrainedModel.load(folder / name).weights for name in ("shared", "whole"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)  # a step moves a weight by 1e-3


def test_killed_training_resumes_to_the_same_model(folder, trained):
    assert trained["training"]["best_step"] > 100
    statuses, out = processes.run(f"{TRAIN} --out killed", folder, kill=(0, VALIDATE, 3))
    assert (statuses, out) == ([-signal.SIGKILL], "")
    # A run that began again would reach its third validation, and die.
    assert result(f"{TRAIN} --out killed", folder, kill=(0, VALIDATE, 3)) == trained
    assert same_weights(folder / "killed", folder / "alone")
    assert not (folder / "killed" / "checkpoint.safetensors").exists()


def test_a_killed_comparison_resumes_on_other_ranks(folder, compared):
    line = f"{COMPARE} --out broken"
    assert processes.run(line, folder, kill=(0, WRITE, 7)) == ([-signal.SIGKILL], "")
    assert result(line, folder, ranks=2) == compared
    assert same_episodes(folder / "broken", folder / "compared")
    assert result(line, folder, kill=(0, SCORE, 1)) == compared  # nothing is left to do


def test_uneven_episodes_and_a_users_methods_are_the_same_on_two_ranks(folder):
    shutil.copy(OWN, folder / "mine.py")
    models = "mine.py:Whole,mine.py:Weighted+ridge,avg+mine.py:cosine"
    sizes = "--way 2-3 --shot 1-2 --query 4 --dirichlet 2 --unseen 1 --episodes 301"
    line = f"compare {DATA} --model {models} {sizes} --max-steps 3 --lam 0.01,100"
    line += " --resamples 1 --export-predictions"
    alone = result(f"{line} --out uneven-alone", folder)
    assert result(f"{line} --out uneven-shared", folder, ranks=2) == alone
    assert same_episodes(folder / "uneven-shared", folder / "uneven-alone")
    (name,) = alone["results"][2]["predictions_files"]
    assert (
        len({(folder / f"uneven-{each}" / name).read_text() for each in ("alone", "shared")}) == 1
    )
    assert all(each["auroc"]["mean"] > 0.5 for each in alone["results"])
    assert [len(each["sweeps"]) for each in alone["results"]] == [0, 1, 0]


@pytest.mark.parametrize("dead", [0, 2])
def test_a_dead_rank_fails_the_others(folder, trained, dead):
    line = "eval alone data.jsonl --episodes 100000"
    statuses, out = processes.run(line, folder, ranks=3, kill=(dead, DRAW, 2))
    assert statuses.pop(dead) == -signal.SIGKILL
    assert statuses == [1, 1] and out == ""
