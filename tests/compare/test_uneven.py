"""A VariableSampler's episodes in training, saved models and comparisons."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from topics import write_topics

from fastfs import InputError, VariableSampler, evaluate, text
from fastfs.classify import Task, TrainedModel
from fastfs.compare import Plan, difference, load_results, run
from fastfs.episodes import EpisodeBatch, Schedule, VariableBatch, train
from fastfs.methods.registry import REPRESENTATIONS

FIXTURES = Path(__file__).parents[1] / "methods" / "fixtures"
UNEVEN = "--way 2-3 --shot 1-2 --queries 12 --dirichlet 2 --unseen 1 --episodes 20 --max-steps 2"
MODELS = [name for name, each in REPRESENTATIONS.items() if each.reads == ("vectors",)]
MODELS += ["cnn+proto", "avg+finetune", "signatures+tim"]


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    folder = write_topics(tmp_path_factory.mktemp("uneven"))
    documents, split = text.read_documents(folder / "data.jsonl"), folder / "splits.json"
    return documents, text.read_split(split), text.open_vectors(folder / "vectors.txt")


@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_no_models_logits(topics, name):
    task = Task(way=(2, 4), shot=(1, 2), query=3, dirichlet=1.0)
    schedule = Schedule(max_steps=1, batch_size=3, validation_episodes=2)
    _, model = TrainedModel.train(*topics, model=name, task=task, schedule=schedule)
    assert all(each.isfinite().all() for each in model.parameters())
    sampler = task.sampler(*topics[:2], "test", 0)
    batch, even = sampler.sample(0, 12), 0
    with torch.no_grad():
        together = model(batch)
        for logits, classes, support, labels, query, truth in zip(together, *batch, strict=True):
            way, real = int((classes >= 0).sum()), labels >= 0
            assert logits[:, way:].isneginf().all()
            parts = (classes[:way], support[real], labels[real], query, truth)
            alone = VariableBatch(*(part[None] for part in parts))
            if labels[real].bincount().unique().numel() == 1:  # the model's path for even episodes
                alone, even = EpisodeBatch(alone.classes, alone.support, alone.query), even + 1
            torch.testing.assert_close(logits[:, :way], model(alone)[0], rtol=1e-3, atol=1e-3)
    assert 0 < even < 12
    wanted = (together.argmax(2) == batch.query_labels).float().mean(1)
    torch.testing.assert_close(evaluate(model, sampler, episodes=12).accuracies, wanted)


def test_the_loss_leaves_out_padded_classes_and_unseen_queries():
    sampler = VariableSampler(torch.arange(120) % 6, way=(2, 4), shot=1, queries=9, unseen=1)
    batch, logits = sampler.sample(0, 6), torch.randn(6, 9, 4)
    losses = [
        F.cross_entropy(own[truth >= 0][:, classes >= 0], truth[truth >= 0])
        for own, classes, truth in zip(logits, batch.classes, batch.query_labels, strict=True)
    ]
    torch.testing.assert_close(batch.cross_entropy(logits), torch.stack(losses).mean())


def test_training_takes_the_samplers_episodes_in_order():
    class Watched(torch.nn.Linear):
        def forward(self, batch):
            seen.extend([batch] if self.training else [])
            return self.bias.expand(*batch.query.shape, 3)

    seen, sampler = [], VariableSampler(torch.arange(60) % 6, way=(2, 3), shot=(1, 2), queries=6)
    schedule = Schedule(max_steps=9, batch_size=30, validation_episodes=1)
    train(Watched(1, 3), sampler, sampler, schedule=schedule)
    found, drawn = [*map(torch.cat, zip(*seen, strict=True))], sampler.sample(0, 270)
    assert all(map(torch.equal, found[:3], drawn[:3]))
    assert torch.equal(found[3].sort().values, drawn.query.sort().values)


def test_a_comparison_has_the_accuracies_and_aurocs_of_evaluate(tmp_path):
    labels, groups = np.arange(400) % 10, np.arange(400) // 200
    features = np.eye(10)[labels] + np.random.default_rng(0).normal(size=(400, 10)) / 2
    kind = {"queries": 20, "dirichlet": 2.0, "unseen": 2, "groups": groups}
    settings = {"features": features, "models": ["prototype", "paddle"], "splits": "all"}
    settings |= {"ways": [(3, 5)], "shots": [(1, 3)], "episodes": 30}
    results = run(Plan.of(labels, **settings, **kind), out=tmp_path)
    sampler = VariableSampler(labels, way=(3, 5), shot=(1, 3), **kind)
    wanted = [evaluate(features, sampler, episodes=30, head=each) for each in settings["models"]]
    resumed = run(Plan.of(labels, **settings, **kind), out=tmp_path)
    for found in (results, resumed, load_results(tmp_path)):
        for result, each in zip(found, wanted, strict=True):
            assert torch.equal(result.accuracies[0, 0], each.accuracies)
            assert torch.equal(result.aurocs[0, 0], each.aurocs)
        gain = found[1].record["auroc"]["difference"]["mean"]
        assert gain == pytest.approx(wanted[1].auroc - wanted[0].auroc, abs=1e-6)
        assert difference(found[1], results[0]).mean == results[1].record["difference"]["mean"]
    for name in ("results.md", "results.tex", "report.html"):
        written = (tmp_path / name).read_text()
        assert all(each in written for each in ("AUROC", "3-5-way 1-3-shot", "Dirichlet(2)"))
    other = run(Plan.of(labels, **settings, **kind | {"dirichlet": 1.0}))
    with pytest.raises(InputError, match="cannot be paired"):
        difference(other[0], results[0])


def test_train_eval_and_compare_agree(command):
    rows = map(json.loads, Path("data.jsonl").read_text().splitlines())
    lines = (json.dumps(row | {"half": "ab"[i // 150]}) for i, row in enumerate(rows))
    Path("data.jsonl").write_text("\n".join(lines))
    line = f"data.jsonl --vectors vectors.txt --splits splits.json {UNEVEN} --groups half --json"
    trained = command(f"train {line} --out model")
    (compared,) = command(f"compare {line} --model signatures")["results"]
    assert compared["uneven"] == trained["uneven"] and trained["uneven"]["groups"]
    assert compared["accuracy"] == pytest.approx(trained["accuracy"])
    assert compared["auroc"]["mean"] == pytest.approx(trained["auroc"])
    again = "eval model data.jsonl --checkpoint journal --episodes"
    assert "AUROC" in command(f"{again} 7")
    assert command(f"{again} 20 --json") == trained
    even = command("eval model data.jsonl --even --way 5 --shot 1 --query 3 --episodes 2 --json")
    assert not even.keys() & {"uneven", "auroc"}


def test_a_model_of_version_2_opens():
    folder, saved = FIXTURES / "signatures-v1", TrainedModel.load(FIXTURES / "uneven-v2")
    assert (saved.task.way, saved.task.shot, saved.task.dirichlet) == ((2, 3), (1, 2), 2)
    assert saved.head == {"lam": 2} and saved.task.groups.name == "half"
    documents = text.read_documents(folder / "data.jsonl")
    model = saved.bind(documents, vectors=folder / "vectors.txt")
    batch = Task(way=2, shot=1, query=1).sampler(documents, saved.split, "test", 0).sample(0, 1)
    wanted = json.loads((FIXTURES / "uneven-v2" / "logits.json").read_text())
    torch.testing.assert_close(model(batch), torch.tensor(wanted))
    with pytest.raises(InputError, match="give each row's with `groups=`"):
        saved.task.sampler(documents, saved.split, "test", 0)
