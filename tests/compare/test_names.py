"""Class names as further support: a method's last part, +names."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from fewshot_toy import NamedBagOfWords

from fastfs import InputError, VariableSampler, text
from fastfs.classify import Task, TrainedModel
from fastfs.compare import Plan, run
from fastfs.episodes import evaluate
from fastfs.episodes.features import FixedFeatures
from fastfs.methods.user.names import with_files
from fastfs.nn import RidgeHead
from fastfs.ops.choices import function as choices

DATA = "data.jsonl --vectors vectors.txt --splits splits.json --query 4 --shot 1 --episodes 20"
QUICK = {"max_steps": 2, "validation_episodes": 3}
TASK = Task(shot=1, query=4)


def name_classes(shift=0):
    """Names each class by three of its own words, or by those of another class."""
    names = (
        "_".join(f"topic{(label + shift) % 15}word{i}" for i in range(3)) for label in range(15)
    )
    Path("labels.json").write_text(json.dumps([*names]))


@pytest.fixture
def named(command, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    name_classes()
    return text.read_documents("data.jsonl"), text.read_split("splits.json")


def sentence_model(named, model="sentence+names", **more):
    given = {"encoder": NamedBagOfWords(), "task": TASK, "recipe": QUICK}
    return TrainedModel.train(*named, model=model, **given, **more)


@pytest.mark.parametrize("uneven", [False, True])
def test_a_name_is_one_more_support_row_in_every_path(named, uneven):
    documents, encoder = named[0], NamedBagOfWords()
    module = sentence_model(named, head={"lam": 0.5})[1]
    sampler = TASK.sampler(*named, "test", 0)
    if uneven:
        sampler = VariableSampler(documents.labels, way=(2, 4), shot=(1, 3), queries=8)
    rows = encoder.encode(documents.raw)
    sentences = [f"This is about {name.replace('_', ' ')}." for name in documents.class_names]
    names, batch = encoder.encode(sentences), sampler.sample(0, 12)
    logits, expected = module(batch), []
    for found, episode in zip(logits, zip(*batch.labelled(), strict=True), strict=True):
        classes, support, labels, query, truth = (each[each >= 0] for each in episode)
        labels = torch.cat([labels, torch.arange(len(classes))])
        plain = RidgeHead(lam=0.5)(torch.cat([rows[support], names[classes]]), labels, rows[query])
        torch.testing.assert_close(found[:, : len(classes)], plain, atol=1e-4, rtol=1e-4)
        expected.append((plain.argmax(1) == truth).float().mean())
    found = evaluate(module, sampler, episodes=12).accuracies
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_kernel_still_reads_the_rows_in_place(named, monkeypatch):
    if not choices.available(torch.zeros(1, 1)):
        pytest.skip("there is no kernel")
    module = sentence_model(named)[1]
    monkeypatch.setattr(FixedFeatures, "tested", None)
    assert evaluate(module, TASK.sampler(*named, "test", 0), episodes=5).mean > 0.2


def test_any_method_takes_them_and_is_marked(named, command):
    name_classes(shift=1)  # wrong names must mislead it
    plain = ["avg+ridge", "idf+tim", "avg+finetune", "signatures-plus", "mine.py:Weighted+ridge"]
    models = ",".join(f"{each},{each}+names" for each in plain)
    results = command(f"compare {DATA} --model {models} --max-steps 2 --json")["results"]
    for without, ours in zip(results[::2], results[1::2], strict=True):
        assert ours["model"] == without["model"] + "+names"
        assert ours["reads_class_names"] and not without["reads_class_names"]
        assert ours["accuracy"] < without["accuracy"], ours["model"]


def test_a_users_method_is_marked_if_its_code_reads_them(named):
    def blind(parts):
        assert all(map(str.isdigit, parts.inputs.documents.classes))
        return torch.eye(len(parts.inputs.documents))

    def reader(parts):
        assert parts.inputs.class_names[1] == "topic1word0 topic1word1 topic1word2"
        return blind(parts)

    def indirect(parts):
        assert (lambda: parts.inputs.documents.class_names)()
        return blind(parts)

    settings = {"vectors": "vectors.txt", "splits": "splits.json", "query": 4, "max_steps": 0}
    results = run(Plan.of("data.jsonl", models=[blind, reader, indirect], episodes=5, **settings))
    assert [each.record["reads_class_names"] for each in results] == [False, True, True]
    reader.reads_names = False
    with pytest.raises(InputError, match="reads_names = True"):
        run(Plan.of("data.jsonl", models=[reader], **settings))


def test_other_names_are_other_work(named):
    def accuracy():
        plan = Plan.of("data.jsonl", models=["avg+prototype+names"], vectors="vectors.txt", **sizes)
        return next(iter(run(plan, out="out"))).record["accuracy"]

    sizes = {"splits": "splits.json", "shots": [1], "query": 4, "episodes": 20}
    right = accuracy()
    name_classes(shift=1)
    assert accuracy() < right - 0.1


def test_a_saved_model_reads_the_names_of_the_data_that_it_is_given(named, command):
    trained = command(f"train {DATA} --model signatures+names --max-steps 2 --out model --json")
    line = "eval model data.jsonl --episodes 20 --json"
    assert command(line)["accuracy"] == trained["accuracy"]
    name_classes(shift=1)
    assert command(line)["accuracy"] < trained["accuracy"] - 0.1


def test_what_has_no_names_is_refused(named, command):
    numbered = replace(named[0], class_names=named[0].classes)
    with pytest.raises(InputError, match=r"the label '0' of data\.jsonl has no letters"):
        sentence_model((numbered, named[1]))
    with pytest.raises(InputError, match="stored features have no rows"):
        TrainedModel.train(*named, model="features+names", features=torch.zeros(300, 2))
    Path("labels.json").unlink()
    error = command(f"compare {DATA} --model avg,avg+names --out out", status=2)
    assert (
        "avg+ridge+names: the method reads class names" in error and not Path("out/runs").exists()
    )


def test_a_plan_finds_the_files_before_the_last_part():
    assert with_files("a.py:A+b.py:B+names", "plans/{}".format) == "plans/a.py:A+plans/b.py:B+names"
