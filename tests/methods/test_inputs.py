"""Users' features, sentence vectors and contextual vectors."""

import dataclasses
import os
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fewshot_toy import SENTENCE_MODEL, NamedBagOfWords
from safetensors.torch import save_file
from topics import write_topics

from fastfs import EpisodeSampler, InputError, compare, evaluate, text
from fastfs.classify import EmbeddedCorpus, Task, TrainedModel
from fastfs.encoders.contextual import ContextualVectors, open_word_vectors
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.encoders.stored import map_features
from fastfs.episodes import Schedule

QUICK = {"task": Task(query=5), "schedule": Schedule(max_steps=2, validation_episodes=2)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(write_topics(tmp_path))


@pytest.fixture
def data():
    return text.read_documents("data.jsonl"), text.read_split("splits.json")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_feature_files_keep_their_values(dtype):
    table = torch.randn(5, 3).to(dtype)
    others = {"a": torch.ones(3), "y": torch.ones(3).bool(), "z": torch.ones(2, 2).bfloat16()}
    save_file({**others, "features": table}, "x.safetensors")
    assert torch.equal(map_features("x.safetensors"), table)
    if dtype != torch.bfloat16:
        np.save("x.npy", np.asfortranarray(table.numpy()))
        assert torch.equal(map_features("x.npy"), table)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("x.npy", lambda path: None, "No such file"),
        ("x.npz", lambda path: None, "must be a .npy or .safetensors"),
        ("x.npy", lambda path: np.save(path, np.ones(300)), r"not float64 \[300\]"),
        ("x.npy", lambda path: np.save(path, np.ones((300, 2), "i2")), "not int16"),
        ("x.npy", lambda path: np.save(path, np.array([[{}]])), "cannot read"),
        ("x.npy", lambda path: np.save(path, np.ones((299, 2))), "has 299 rows, but"),
        ("x.safetensors", lambda path: open(path, "w").close(), "cannot read"),
        (
            "x.safetensors",
            lambda path: save_file({"a": torch.ones(1), "b": torch.ones(1)}, path),
            'one named "features"',
        ),
    ],
)
def test_bad_features_are_refused(data, name, write, cause):
    write(name)
    with pytest.raises(InputError, match=cause):
        TrainedModel.train(*data, model="features", features=name, **QUICK)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_features_far_larger_than_memory_are_evaluated():
    np.lib.format.open_memmap("huge.npy", "w+", "f4", (2**20, 2**16))  # 256 GiB, all holes
    features = map_features("huge.npy")
    os.remove("huge.npy")
    sampler = EpisodeSampler(torch.arange(2**20) % 4, way=2, shot=1, query=1)
    assert evaluate(features, sampler, episodes=3).mean == 0.5


def test_a_model_of_features_needs_those_of_the_documents(data):
    documents = data[0]
    np.save("x.npy", np.eye(15, dtype="f2")[documents.labels])
    model, _ = TrainedModel.train(*data, model="features", features="x.npy", **QUICK)
    assert evaluate(model.bind(documents), Task(query=5).sampler(*data, "test", 0)).mean == 1
    with pytest.raises(InputError, match="give `features=`"):
        model.bind(dataclasses.replace(documents, labels=documents.labels.flip(0)))
    np.save("x.npy", np.ones((len(documents), 4)))
    with pytest.raises(InputError, match="fingerprint"):
        model.bind(documents)
    with pytest.raises(InputError, match="features of width 15"):
        model.bind(documents, features="x.npy")


@pytest.mark.parametrize("name", ["sentence+ridge", "signatures-plus-sentence"])
def test_sentences_are_encoded_once(data, name, monkeypatch):
    vectors = text.open_vectors("vectors.txt")
    model, module = TrainedModel.train(*data, vectors, model=name, encoder=SENTENCE_MODEL, **QUICK)
    if name == "sentence+ridge":
        expected = SentenceEncoder(SENTENCE_MODEL).encode(data[0].raw[:5])
        torch.testing.assert_close(module.representation(torch.arange(5)), expected)
    model.save("model")
    monkeypatch.delattr(SentenceEncoder, "encode")
    batch = Task(query=5).sampler(*data, "test", 0).sample(0, 2)
    assert torch.equal(TrainedModel.load("model").bind(data[0])(batch), module(batch))


def test_an_encoder_of_ones_own_is_cached_and_recognised(data):
    encoder = NamedBagOfWords()
    model, module = TrainedModel.train(*data, model="sentence+ridge", encoder=encoder, **QUICK)
    batch = Task(query=5).sampler(*data, "test", 0).sample(0, 2)
    assert torch.equal(model.bind(data[0], encoder=encoder)(batch), module(batch))
    assert encoder.seen == data[0].raw
    encoder.fingerprint = "2"
    with pytest.raises(InputError, match="fingerprint"):
        model.bind(data[0], encoder=encoder)


def test_a_contextual_vector_is_the_mean_of_its_words_pieces():
    from transformers import AutoModel, AutoTokenizer

    texts = [["the", "cards", "", "arrived"], [], ["cards"], ["late"] * 1500]
    found = ContextualVectors(SENTENCE_MODEL).of(
        text.Corpus.from_texts(texts, text.Tokenizer(), max_tokens=None)
    )
    pieces = AutoTokenizer.from_pretrained(SENTENCE_MODEL)(texts[0], is_split_into_words=True)
    encoder = AutoModel.from_pretrained(SENTENCE_MODEL)
    states = encoder(torch.tensor([pieces["input_ids"]])).last_hidden_state[0]
    for word in (0, 1, 3):
        own = [owner == word for owner in pieces.word_ids()]
        torch.testing.assert_close(found[word], states[own].mean(0))
    assert not found[2].any() and not torch.allclose(found[1], found[4])
    assert len(found) == 1505 and found[5:].any(1).all()  # past the encoder's length, too


def test_contextual_vectors_may_be_of_any_class(data):
    def places(corpus):
        return torch.arange(len(corpus.ids)).float()[:, None]

    own = SimpleNamespace(tokenizer=text.Tokenizer(), of=places)
    corpus = EmbeddedCorpus.from_documents(data[0], own)
    middles = (corpus.offsets[:-1] + corpus.offsets[1:] - 1) / 2
    torch.testing.assert_close(corpus.means()[:, 0], middles)


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_the_machine_lacks_is_named(data, device):
    vectors = text.open_vectors("vectors.txt")
    model, _ = TrainedModel.train(*data, vectors, model="avg+ridge", **QUICK)
    plan = compare.Plan.from_dict({"data": [{"path": "data.jsonl"}], "models": ["sentence"]})
    for call in (
        partial(TrainedModel.train, *data, vectors),
        partial(model.bind, data[0]),
        model.open_vectors,
        partial(compare.run, plan),
    ):
        with pytest.raises(InputError, match=f"`device=` cannot be '{device}'"):
            call(device=device)


@pytest.mark.parametrize("name", ["signatures", "signatures-plus", "idf+ridge", "cnn+ridge"])
def test_contextual_vectors_are_computed_once_and_counted_by_word(data, name, monkeypatch):
    vectors = open_word_vectors(f"contextual:{SENTENCE_MODEL}")
    model, module = TrainedModel.train(*data, vectors, model=name, **QUICK)
    assert sum(model.counts[word] for word in model.counts if word.startswith("topic")) == 200
    model.save("model")
    monkeypatch.delattr(ContextualVectors, "_load")
    batch = Task(query=5).sampler(*data, "test", 0).sample(0, 2)
    assert torch.equal(TrainedModel.load("model").bind(data[0])(batch), module(batch))
    assert torch.equal(model.bind(data[0], vectors=vectors)(batch), module(batch))
    with pytest.raises(InputError, match="was trained with contextual:"):
        model.bind(data[0], vectors=SENTENCE_MODEL)
