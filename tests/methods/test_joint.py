"""signatures-joint: its map, and how validation turns that on and off."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from fewshot_toy import NamedBagOfWords
from topics import write_topics

from fastfs import VariableSampler, text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import Schedule
from fastfs.methods import EmbeddedCorpus
from fastfs.methods.signatures import joint
from fastfs.methods.signatures.overlap import overlap_features

TASK = Task(shot=2, query=4)


@pytest.fixture
def topics(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(write_topics(tmp_path))
    readers = (text.read_documents, text.read_split, text.open_vectors)
    files = ("data.jsonl", "splits.json", "vectors.txt")
    return [read(file) for read, file in zip(readers, files, strict=True)]


def trained(topics, model="signatures-joint", **more):
    schedule = Schedule(max_steps=6, validate_every=3, validation_episodes=4, learning_rate=0.03)
    given = {"encoder": NamedBagOfWords(), "task": TASK, "schedule": schedule}
    return TrainedModel.train(*topics, model=model, **given, **more)


def episodes(topics):
    return TASK.sampler(*topics[:2], "test", 0).sample(0, 2)


def always_gaining(monkeypatch):
    """Each measurement beats the last, so the latest weights and the full map are kept."""
    measured = []

    def evaluate(*_, **__):
        measured.append(None)
        return type("Evaluation", (), {"mean": len(measured) / 100})

    monkeypatch.setattr("fastfs.episodes.training.episodic.evaluate", evaluate)


def test_with_no_strength_it_is_signatures_plus_sentence(topics, monkeypatch):
    always_gaining(monkeypatch)
    ours, theirs = trained(topics)[1], trained(topics, "signatures-plus-sentence")[1]
    batch = episodes(topics)
    assert ours.strengths.tolist() == [1, 1, 1]
    for strengths in torch.eye(3):
        ours.strengths.copy_(strengths)
        assert not torch.allclose(ours(batch), theirs(batch), atol=1e-2)
    ours.strengths.zero_()
    torch.testing.assert_close(ours(batch), theirs(batch), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("scores", "chosen"), [([7, 7, 7], 0), ([1, 3, 2], 0.5), ([1, 2, 3], 1)])
def test_validation_keeps_the_weakest_strength_that_does_best(topics, scores, chosen):
    module = trained(topics)[1]
    for place, change in enumerate((0.0, 0.0, 0.1)):
        module.change.data.fill_(change)
        module.strengths.fill_(0.5)
        best = module.tune_on_validation(lambda at=place: scores[int(2 * module.strengths[at])])
        assert (best, module.strengths[place]) == (max(scores), chosen)
        assert (module.strengths[:2] if change else module.strengths[2]).eq(0.5).all()


@pytest.mark.parametrize("rows", [[[0, 1, 1, 2, 3, 0], [3, 2, 4, 0, 1, 2]], [[2] * 6]])
def test_overlap_features_have_the_dot_products_of_a_column_per_word(rows):
    texts = ["a b b c", "c d", "", "e a d a", "f"]
    words = text.Corpus.from_texts(texts, text.Tokenizer())
    corpus = EmbeddedCorpus(words, torch.zeros(len(words.words), 1))
    weights, rows = torch.arange(len(words.words)).float(), torch.tensor(rows)
    has = torch.tensor([[word in each.split() for word in words.words] for each in texts])
    plain, ours = F.normalize(has * weights)[rows], overlap_features(corpus, weights, rows, 3)
    expected = plain @ plain[:, :3].mT + 1e-4 * torch.eye(6, 3)
    torch.testing.assert_close(ours @ ours[:, :3].mT, expected)


def test_whitening_shrinks_what_varies_within_classes_and_nothing_else():
    labels = torch.tensor([3, 3, 8, 8])
    documents = torch.tensor([[1.0, 5, 0], [-1, 5, 0], [1, -5, 0], [-1, -5, 0]])
    found = joint._within_class_whitening(documents, labels, torch.tensor([0, 1]))
    torch.testing.assert_close(found, torch.tensor([[(1 + 3 / 4) ** -0.5 - 1, 0], [0, 0]]))


def test_it_loads_with_its_map_whatever_the_labels_and_takes_uneven_episodes(topics, monkeypatch):
    always_gaining(monkeypatch)
    model, module = trained(topics)
    model.save("model")
    other = dataclasses.replace(topics[0], labels=topics[0].labels.flip(0))
    loaded = TrainedModel.load("model").bind(other, encoder=NamedBagOfWords())
    batch = episodes(topics)
    assert torch.equal(loaded(batch), module(batch))
    others = batch._replace(query=torch.cat([batch.query[:, :1], batch.query[:, 1:] // 2], 1))
    torch.testing.assert_close(loaded(others)[:, 0], loaded(batch)[:, 0])
    uneven = VariableSampler(other.labels, way=(2, 4), shot=(1, 3), queries=8).sample(0, 3)
    loaded.training_loss(uneven).backward()
    assert loaded.change.grad.isfinite().all() and loaded.change.grad.any()


def test_a_saved_model_gives_the_logits_that_it_gave(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path))
    fixtures = Path(__file__).parent / "fixtures"
    inputs, saved = fixtures / "signatures-v1", TrainedModel.load(fixtures / "joint-v1")
    documents = text.read_documents(inputs / "data.jsonl")
    module = saved.bind(documents, vectors=inputs / "vectors.txt", encoder=NamedBagOfWords())
    assert module.strengths.all() and module.change.any()
    batch = Task(way=2, shot=1, query=1).sampler(documents, saved.split, "test", 0).sample(0, 2)
    wanted = json.loads((fixtures / "joint-v1" / "logits.json").read_text())
    torch.testing.assert_close(module(batch), torch.tensor(wanted), atol=1e-4, rtol=0)


def test_an_interrupted_run_ends_as_a_whole_one(topics, monkeypatch):
    def interrupt(report):
        if report.steps == 3:
            raise KeyboardInterrupt

    always_gaining(monkeypatch)
    whole = trained(topics)[0]
    assert trained(topics, checkpoint="run", progress=interrupt)[0].training["interrupted"]
    resumed = trained(topics, checkpoint="run")[0]
    torch.testing.assert_close(resumed.weights, whole.weights, atol=0, rtol=0)
