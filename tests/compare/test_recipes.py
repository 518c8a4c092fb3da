"""Training recipes in plans and commands."""

from pathlib import Path

import pytest
import torch
from commands import untimed
from torch import nn

from fastfs import InputError
from fastfs.classify import TrainedModel
from fastfs.compare import Plan, run
from fastfs.episodes import Schedule
from fastfs.episodes.training.episodic import _Run

DATA = "data.jsonl --vectors vectors.txt --splits splits.json --query 4 --shot 2 --episodes 10"
QUICK = {"max_steps": 4, "validate_every": 2, "validation_episodes": 3}
PLAN = """
vectors = "vectors.txt"
splits = "splits.json"
query = 4
episodes = 5
max_steps = 3
recipe = { optimizer = "adamw", clip = 1, learning_rate = 0.1, validation_episodes = 2 }
models = [
    "mine.py:Weighted",
    { model = "avg+fomaml", learning_rate = 0.2, recipe = { clip = 0 } },
]
[[data]]
path = "data.jsonl"
recipe.warmup = 0.5
"""


def compared(*models, out=None, **settings):
    files = {"vectors": "vectors.txt", "splits": "splits.json", "episodes": 10}
    plan = Plan.of("data.jsonl", models=models, **files, **{"shots": [2], "query": 4} | settings)
    return [each.record for each in run(plan, out=out)]


def watching(sizes, **own_recipe):
    """A whole model that notes each batch's way, supports and queries, by whether it trains."""

    class Watching(nn.Linear):
        kind, recipe = "whole", own_recipe

        def __init__(self, parts):
            super().__init__(1, 1)

        def forward(self, batch):
            sizes.add((self.training, *(each.shape[1] for each in batch)))
            return self.weight * torch.ones(*batch.query.shape, batch.classes.shape[1])

    return Watching


def test_each_level_overrides_the_one_above_field_by_field(command):
    def fields(flags):
        results = command(f"compare plan.toml {flags} --json")["results"]
        names = ("optimizer", "warmup", "clip", "learning_rate", "batch_size", "steps")
        return [[each["training"][0][name] for name in names] for each in results]

    Path("plan.toml").write_text(PLAN)
    assert fields("") == [["adamw", 0.5, 1, 0.1, 1, 3], ["adamw", 0.5, 0, 0.2, 10, 3]]
    flags = "--learning-rate 0.3 --recipe clip=2 --recipe batch_size=2 --recipe max_steps=1"
    assert fields(flags) == [["adamw", 0.5, 2, 0.3, 2, 1]] * 2


def test_training_and_validation_have_their_own_sizes(command):
    method = watching(sizes := set(), way=3, query=2, validation_shot=1)
    compared(method, recipe=QUICK | {"way": 4})
    assert sizes == {(True, 4, 8, 8), (False, 5, 5, 20), (False, 5, 10, 20)}


def test_only_a_methods_own_sizes_are_lowered_to_fit_the_data(command):
    method = watching(sizes := set(), way=50, query=50)
    (record,) = compared(method, recipe=QUICK)
    assert (True, 5, 10, 90) in sizes and record["training"][0]["query"] == 18
    with pytest.raises(InputError, match=r"the recipe of Watching: .* way 6 needs 6 classes"):
        compared(method, recipe={"way": 6})
    with pytest.raises(InputError, match="its recipe's way must be that of the test"):
        compared("avg+maml", recipe={"way": 3})


def test_a_schedule_replaces_a_methods_whole_recipe(command):
    (record,) = compared("avg+fomaml", recipe=Schedule(**QUICK))
    assert record["training"][0]["batch_size"] == 1


def test_the_rate_that_validates_best_is_tested_and_saved(command):
    line = f"train {DATA} --max-steps 100 --json --recipe learning_rate="
    swept, alone = command(f"{line}1e-9,0.02,1e-8 --out swept"), command(f"{line}0.02 --out alone")
    tried = swept.pop("sweep")
    assert [each["recipe"]["learning_rate"] for each in tried] == [1e-9, 0.02, 1e-8]
    assert tried[1]["validation_accuracy"] > tried[0]["validation_accuracy"]
    assert untimed(swept) == untimed(alone)
    assert TrainedModel.load("swept").training["curve"] == alone["training"]["curve"]


def test_a_rate_that_diverges_only_loses(command, caplog):
    class Steep(nn.Linear):
        def __init__(self, parts):
            super().__init__(16, 16)
            self.means = parts.inputs.corpus.means()

        def forward(self, rows):
            return super().forward(self.means[rows]).exp()

    recipe = QUICK | {"learning_rate": [1e4, 0.01]}
    swept, fixed = compared(Steep, "avg+nearest", recipe=recipe)
    assert swept["training"][0]["learning_rate"] == 0.01 and "is left out" in caplog.text
    assert swept["sweeps"][0][0]["validation_accuracy"] is None and fixed["sweeps"] == []
    with pytest.raises(InputError, match="NaN"):
        compared(Steep, recipe=recipe | {"learning_rate": [1e4, 1e5]})


def test_an_interrupted_sweep_resumes_and_another_recipe_trains_anew(command, monkeypatch):
    def step(run, step=_Run.step):
        steps.append(run.steps)
        if len(steps) == 8:
            raise KeyboardInterrupt
        step(run)

    recipe, steps = QUICK | {"learning_rate": [0.01, 0.1], "warmup": 0.5, "decay": "linear"}, []
    whole = compared("signatures", recipe=recipe)
    monkeypatch.setattr(_Run, "step", step)
    with pytest.raises(KeyboardInterrupt):
        compared("signatures", recipe=recipe, out="out")
    for _ in range(2):
        assert untimed(compared("signatures", recipe=recipe, out="out")) == untimed(whole)
    assert steps[8:] == [2, 3]
    compared("signatures", recipe=recipe | {"clip": 1}, out="out")
    assert len(steps) == 18


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("lr=1", "a recipe has no setting 'lr'; it has max_steps"),
        ("warmup=100", "warmup must be a share of max_steps"),
        ("optimizer=lion", "one of adam, adamw, sgd"),
        ("query=99", "the recipe of signatures: data.jsonl, train classes"),
        ("adamw", "--recipe takes a setting such as"),
    ],
)
def test_a_mistake_is_one_message(command, flag, cause):
    for line in (f"compare {DATA} --model signatures", f"train {DATA} --out model"):
        err = command(f"{line} --recipe {flag}", status=2)
        assert cause in err and err.count("\n") == 1
