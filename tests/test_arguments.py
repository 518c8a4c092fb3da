"""A wrong type given to a public function is named."""

import numpy as np
import pytest
import torch

import fastfs
from fastfs import compare, nn
from fastfs.arguments import checks_types
from fastfs.classify import Task, TrainedModel

LABELS = torch.arange(60) % 6
SAMPLER = fastfs.EpisodeSampler(LABELS, query=2)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: fastfs.evaluate(torch.eye(60), SAMPLER, lam=[0.1, 1]), "lam"),
        (lambda: fastfs.evaluate(torch.eye(60), LABELS), "sampler"),
        (lambda: fastfs.EpisodeSampler(LABELS, query=2, seed="1"), "seed"),
        (lambda: Task().random_split("data.csv", 0), "documents"),
        (lambda: TrainedModel.load(None), "folder"),
        (lambda: compare.run("plan.toml"), "plan"),
        (lambda: nn.RidgeHead(lam=[0.1]), "lam"),
        (lambda: nn.BiLSTMScorer(2, 2.5), "hidden"),
    ],
)
def test_the_argument_is_named(call, name):
    with pytest.raises(fastfs.InputError, match=f"{name}.* must be"):
        call()


@checks_types
def way_of(task: Task, factor: int = 1, *, label: str | None = None):
    return task.way * factor + len(label)


def test_numpys_numbers_are_welcome():
    assert way_of(Task(way=3), np.int64(2), label="") == 6


def test_a_wrong_type_is_refused_though_it_would_run():
    with pytest.raises(fastfs.InputError, match="label must be a string or None, not list"):
        way_of(Task(), label=[])
