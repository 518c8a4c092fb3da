"""A result says what was tested, and is reused only for the same inputs and code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from own_methods import Weighted, cosine
from torch import nn

from fastfs import InputError, evaluate, text
from fastfs.classify import Task, TrainedModel
from fastfs.compare import Plan, load_results, page, run, table
from fastfs.episodes import Schedule
from fastfs.episodes.evaluation.scoring import Scorer
from fastfs.episodes.stock import is_ours
from fastfs.methods.registry import LEARNERS, REPRESENTATIONS

TESTS = Path(__file__).parents[1]
LABELS = np.arange(300) // 20
_NORMAL = np.random.default_rng(0).normal
FEATURES = np.hstack([_NORMAL(size=(15, 5))[LABELS], 2 * _NORMAL(size=(300, 10))]).astype("f")
SMALL = "--splits splits.json --query 4 --episodes 20 --json"


def compared(*models, **settings):
    settings = {"query": 4, "episodes": 10, "max_steps": 10, "learning_rate": 0.05} | settings
    return run(Plan.of(LABELS, features=FEATURES, models=models, **settings))


class Scaled(nn.Module):
    """A few steps teach it that only the first five features tell classes apart."""

    def __init__(self, parts):
        super().__init__()
        self.register_buffer("table", parts.inputs.feature_table, persistent=False)
        self.weight = nn.Parameter(torch.ones(15))

    def forward(self, rows):
        return self.table[rows] * self.weight


@pytest.mark.parametrize("settings", [{"learning_rate": 1e-12}, {"max_steps": 0, "splits": "all"}])
def test_untrained_weights_are_marked_in_every_form(settings):
    results = compared("ridge", Scaled, **settings)
    assert [each.record["untrained"] for each in results] == [False, True]
    for form in ("table", "markdown", "latex"):
        assert table(results, form).count("(untrained)") == 1
    assert "(untrained)" in page.html([each.summary for each in results])
    header, *rows = (line.split(",") for line in table(results, "csv").splitlines())
    place = header.index("untrained") - len(header)
    assert [row[place].lower() for row in rows] == ["false", "true"]
    results[1].record.pop("untrained")  # as in an older format
    assert results[1].summary.tests_untrained == ("learning_rate" in settings)


def test_the_tested_settings_are_those_that_the_head_had():
    class Warm(nn.Module):
        def __init__(self, heat=2.0):
            super().__init__()
            self.heat, self.weight = nn.Parameter(torch.tensor(heat)), nn.Parameter(torch.ones(15))

        def forward(self, support, labels, query, *, way):
            return self.heat * cosine(support * self.weight, labels, query, way=way)

    fixed = {"model": (Scaled, "prototype"), "name": "fixed", "head": {"scale": 3}}
    learned, held, own = (each.record for each in compared((Scaled, "prototype"), fixed, Warm))
    assert not (learned["untrained"] or held["untrained"] or own["untrained"])
    assert learned["tested_heads"][0]["scale"] != 1 and own["tested_heads"][0]["heat"] != 2
    assert held["tested_heads"] == [{"scale": 3}]


def test_a_loss_that_cannot_be_used_is_refused():
    class Contrastive(Scaled):
        def training_loss(self, batch): ...

    class Head(nn.Module):
        def forward(self, support, labels, query, *, way): ...
        def training_loss(self, batch): ...

    for name, model in (("Head", Head), ("Contrastive", (Contrastive, "finetune"))):
        with pytest.raises(InputError, match=f"{name} has a training_loss"):
            compared(model)
    with pytest.raises(InputError, match="training_loss of Contrastive must be a tensor"):
        compared(Contrastive)


def test_a_loss_without_a_gradient_is_refused():
    class Detached(Scaled):
        def training_loss(self, batch):
            return self.weight.sum().detach()

    with pytest.raises(InputError, match="has no gradient"):
        compared(Detached)


def test_a_swept_recipe_shows_in_the_tables():
    assert "learning_rate=0.05 (swept)" in table(compared(Scaled, learning_rate=[1e-9, 0.05]))
    with pytest.raises(InputError, match="sizes cannot be lists"):
        compared(Scaled, recipe={"validation_way": [2, 3]})


def test_the_best_is_chosen_on_the_episodes_that_all_methods_had():
    for count in range(2, 6):
        few = {"model": "prototype", "episodes": count}
        _, prototype = results = compared("ridge", few, episodes=200)
        ahead = prototype.record["difference"]["mean"] > 0
        assert (prototype.record["from_best"] is None) == ahead
        bold = [line for line in table(results, "markdown").splitlines() if "**" in line]
        assert len(bold) == 1 and ("prototype" in bold[0]) == ahead


@pytest.mark.parametrize("uneven", [{}, {"ways": [[2, 4]], "shots": [[1, 3]]}])
def test_a_representation_learns_by_its_own_loss_alone_and_its_head_beside_it(uneven):
    class Pulled(Scaled):
        def training_loss(self, batch):
            assert batch.query_labels.shape == batch.query.shape
            return (self.weight[5:] ** 2).sum()

    task = Task(way=(2, 4), shot=(1, 3), query=4) if uneven else Task(query=4)
    names = [*map(str, range(15))]
    documents = text.Documents("d", ["x"] * 300, ["x"] * 300, names, torch.tensor(LABELS), names)
    split = text.ClassSplit(range(5), range(5, 10), range(10, 15))
    recipe = {"max_steps": 10, "learning_rate": 0.05}
    given = {"features": FEATURES, "task": task, "recipe": recipe}
    module = TrainedModel.train(documents, split, model=Pulled, **given)[1]
    weight = module.representation.own.weight
    assert (weight[:5] == 1).all() and (weight[5:] < 0.6).all()
    assert module.head.lam.item() != pytest.approx(0.1)


def test_none_of_our_models_is_taken_for_a_users(command):
    documents, vectors = text.read_documents("data.jsonl"), text.open_vectors("vectors.txt")
    task = Task(query=2)
    split = text.ClassSplit(documents.classes[:10], [], documents.classes[10:])
    names = [name for name, each in REPRESENTATIONS.items() if each.reads == ("vectors",)]
    for name in [*names, *(f"avg+{learner}" for learner in LEARNERS)]:
        schedule = Schedule(max_steps=0)
        _, module = TrainedModel.train(
            documents, split, vectors, model=name, task=task, schedule=schedule
        )
        assert is_ours(module), name


@pytest.mark.parametrize("kind", ["features", "vectors"])
def test_an_edit_that_a_fingerprint_misses_is_noticed(command, monkeypatch, kind):
    for module in ("encoders.stored", "text.vectors.sources"):
        monkeypatch.setattr(f"fastfs.{module}.fingerprint_files", lambda paths: "sampled")
    words, noise = text.open_vectors("vectors.txt").load().words, np.random.default_rng(0).normal

    def edit():
        np.save("x.npy", noise(size=(300, 4)))
        Path("v.txt").write_text("".join(f"{word} {noise()} {noise()}\n" for word in words))

    source = {"features": "--features x.npy", "vectors": "--vectors v.txt"}[kind]
    line = f"data.jsonl {source} --model nearest {SMALL}"
    edit()
    before = command(f"compare {line} --out out")["results"][0]["accuracy"]
    command(f"train {line} --out model")
    command("eval model data.jsonl --episodes 2 --checkpoint journal")
    edit()
    again = command(f"compare {line} --out out")["results"][0]["accuracy"]
    assert before != again == command(f"compare {line}")["results"][0]["accuracy"]
    err = command("eval model data.jsonl --episodes 2 --checkpoint journal", status=2)
    assert "not a checkpoint of this evaluation" in err


def test_work_of_other_code_is_done_again(command, monkeypatch):
    line = f"data.jsonl --vectors vectors.txt --model nearest {SMALL}"
    command(f"train {line} --out model")
    lines = [f"compare {line} --out out", "eval model data.jsonl --checkpoint journal --json"]
    first, calls, score = [*map(command, lines)], [], Scorer.__call__
    monkeypatch.setattr(Scorer, "__call__", lambda *given: calls.append(1) or score(*given))
    assert [*map(command, lines)] and not calls
    for module in ("fitting", "folders"):
        monkeypatch.setattr(f"fastfs.experiments.{module}.software", lambda: "later")
    assert command(lines[0])["results"][0]["accuracy"] == first[0]["results"][0]["accuracy"]
    assert calls
    calls.clear()
    assert command(lines[1]) == first[1] and calls


@pytest.mark.parametrize("model", ["avg --vectors vectors.txt", "sentence --encoder encoder"])
def test_a_long_text_is_read_to_its_end(command, monkeypatch, model):
    monkeypatch.setenv("FASTFS_CACHE", "cache")
    Path("encoder").symlink_to(TESTS / "classify" / "fixtures" / "sentence-model")
    tails = ["topic10word0", "topic11word0"]
    rows = [{"text": "filler0 " * 510 + f"{tail} " * 200, "label": tail} for tail in tails * 3]
    Path("long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("vectors.txt").write_text(f"filler0 1 0\n{tails[0]} 0 1\n{tails[1]} 0 -1\n")
    line = f"long.jsonl --model {model} --splits all --way 2 --shot 1 --query 2 --episodes 3 --json"
    assert command(f"compare {line}")["results"][0]["accuracy"] == 1
    assert command(f"train {line} --out model")["accuracy"] == 1
    cut = command(f"compare {line} --max-tokens 500 --long truncate")
    assert cut["results"][0]["accuracy"] == 0.5


@pytest.mark.parametrize("name", ["own-head-v2", "own-head-v3"])
def test_a_saved_model_with_a_users_head_keeps_its_answers(name):
    data, folder = (TESTS / "methods" / "fixtures" / each for each in ("signatures-v1", name))
    documents, saved = text.read_documents(data / "data.jsonl"), TrainedModel.load(folder)
    model = saved.bind(documents, vectors=data / "vectors.txt", model=(Weighted, cosine))
    found = evaluate(model, saved.task.sampler(documents, saved.split, "test", 0), episodes=20)
    assert found.accuracies.tolist() == json.loads((folder / "accuracies.json").read_text())
    assert saved.text["max_tokens"] == (500 if name.endswith("2") else None)


def test_results_of_version_3_open():
    results = load_results(TESTS / "compare" / "fixtures" / "comparison-v3")
    assert [each.summary.untrained for each in results] == [False, True]
    assert table(results).count("(untrained)") == 1


def test_texts_with_no_known_word_give_our_models_no_nan(command, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", "cache")
    rows = [*map(json.loads, Path("data.jsonl").read_text().splitlines())]
    for row in rows[::2]:
        row["text"] = "unheard"
    Path("data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    documents, vectors = text.read_documents("data.jsonl"), text.open_vectors("vectors.txt")
    split, encoder = text.read_split("splits.json"), TESTS / "classify/fixtures/sentence-model"
    names = [name for name, each in REPRESENTATIONS.items() if "vectors" in each.reads]
    short = {
        "task": Task(shot=1, query=2),
        "schedule": Schedule(max_steps=3, validation_episodes=2),
    }
    for name in [*names, "avg+proto", "cnn+nearest", "cnn+maml", "cnn+finetune"]:
        reads = REPRESENTATIONS[name.partition("+")[0]].reads
        given = {"encoder": encoder} if "encoder" in reads else {}
        trained, _ = TrainedModel.train(documents, split, vectors, model=name, **given, **short)
        assert (trained.training["steps"], trained.training["unsolved"]) == (3, 0), name
