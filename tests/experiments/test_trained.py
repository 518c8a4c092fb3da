import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from topics import write_topics

from fastfs import InputError, evaluate, text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import Schedule

FIXTURE = Path(__file__).parents[1] / "methods/fixtures/signatures-v1"
LOGITS_V1 = json.loads((FIXTURE / "others.json").read_text())
LOGITS_V1["model"] = json.loads((FIXTURE / "logits.json").read_text())
TASK = Task(shot=2, query=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_topics(tmp_path_factory.mktemp("topics"))


def train(folder, steps=150, **options):
    documents = text.read_documents(folder / "data.jsonl")
    inputs = text.read_split(folder / "splits.json"), text.open_vectors(folder / "vectors.txt")
    schedule = Schedule(max_steps=steps, learning_rate=0.02, validate_every=50)
    return *TrainedModel.train(
        documents, *inputs, task=TASK, schedule=schedule, **options
    ), documents


@pytest.fixture(scope="module")
def run(folder):
    return train(folder)


def logits(model, trained, documents):
    return model(TASK.sampler(documents, trained.split, "test", 0).sample(0, 2))


def test_attention_learned_on_some_classes_helps_on_others(run):
    trained, model, documents = run
    sampler = TASK.sampler(documents, trained.split, "test", 0)
    means = evaluate(model.corpus.means(), sampler, episodes=200).mean
    assert evaluate(model, sampler, episodes=200).mean > means + 0.1


def test_a_saved_model_gives_the_same_logits(run, tmp_path):
    trained, model, documents = run
    trained.save(tmp_path)
    loaded = TrainedModel.load(tmp_path)
    assert (loaded.split, loaded.task) == (trained.split, TASK)
    assert torch.equal(
        logits(loaded.bind(documents), loaded, documents), logits(model, trained, documents)
    )


def test_it_works_on_text_with_new_words_and_empty_documents(run, tmp_path):
    path = write_topics(tmp_path, seed=1) / "data.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows = [row | {"text": f"unheard {row['text']}" if i % 7 else ""} for i, row in enumerate(rows)]
    path.write_text("\n".join(map(json.dumps, rows)))
    documents, trained = text.read_documents(path), run[0]
    result = evaluate(trained.bind(documents), TASK.sampler(documents, trained.split, "test", 0))
    assert result.unsolved == 0 and result.mean > 0.6


def test_moved_vectors_are_found_and_different_ones_refused(run, folder, tmp_path):
    trained, model, documents = run
    moved = Path(shutil.copy(folder / "vectors.txt", tmp_path))
    assert torch.equal(trained.bind(documents, vectors=moved).corpus.table, model.corpus.table)
    moved.write_text(moved.read_text().replace("filler3 ", "filler99 "))
    for other in (moved, text.open_vectors(moved)):
        with pytest.raises(InputError, match="fingerprint"):
            trained.bind(documents, vectors=other)


@pytest.mark.parametrize(
    "damage", [{"vectors": "path"}, {"data": {}}, {"name": None}, {"options": {"hidden": 9}}]
)
def test_a_damaged_config_is_named(run, tmp_path, damage):
    run[0].save(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | damage))
    with pytest.raises(InputError, match=r"is damaged|do not fit"):
        TrainedModel.load(tmp_path).bind(run[2])


def test_the_seed_decides_the_weights_and_torchs_generator_is_left_alone(folder):
    state = torch.get_rng_state()
    found = [train(folder, 50, seed=seed)[0].weights["scorer.v"] for seed in (3, 3, 4)]
    assert torch.equal(found[0], found[1]) and not torch.equal(found[0], found[2])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", LOGITS_V1)
def test_format_version_1_opens_and_predicts_as_it_did(name):
    trained = TrainedModel.load(FIXTURE / name)
    documents = text.read_documents(FIXTURE / "data.jsonl")
    model = trained.bind(documents, vectors=FIXTURE / "vectors.txt")
    got = model(Task(shot=1, query=1).sampler(documents, trained.split, "test", 0).sample(0, 1))
    torch.testing.assert_close(got, torch.tensor(LOGITS_V1[name]), atol=1e-4, rtol=1e-4)


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(
    counts=st.dictionaries(st.text(), st.integers(1, 2**62)),
    name=st.text(),
    weights=st.lists(st.floats(width=32, allow_nan=False)),
    way=st.integers(1, 10**6),
)
def test_whatever_is_saved_is_loaded(tmp_path_factory, counts, name, weights, way):
    model = dataclasses.replace(
        TrainedModel.load(FIXTURE / "model"),
        counts=counts,
        data={"name": name, "fingerprint": "0"},
        weights={"w": torch.tensor(weights)},
        task=Task(way=way),
    )
    model.save(folder := tmp_path_factory.mktemp("saved"))
    loaded = TrainedModel.load(folder)
    assert list(loaded.counts.items()) == list(counts.items())
    assert loaded.weights["w"].tolist() == weights
    assert (loaded.data, loaded.task, loaded.split) == (model.data, model.task, model.split)
