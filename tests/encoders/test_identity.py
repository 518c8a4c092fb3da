"""The model that answers is the one that was meant."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import stand_in_hub
import torch
from fewshot_toy import FIXTURES, SENTENCE_MODEL, topic_tickets
from safetensors.torch import load_file, save_file
from stand_in_hub import POOLING, sentence_model
from topics import write_topics

from fastfs import FewShotClassifier, InputError, text
from fastfs.classify import Task, TrainedModel
from fastfs.encoders.cache import sentence_vectors
from fastfs.encoders.contextual import ContextualVectors, open_word_vectors
from fastfs.encoders.folders import find_model
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.episodes import Schedule

TEXTS, LABELS = topic_tickets(3)
QUICK = {"task": Task(query=5), "schedule": Schedule(max_steps=1, validation_episodes=2)}
EDITS = {
    "1_Pooling/config.json": {**POOLING, "pooling_mode_max_tokens": True},
    "config_sentence_transformers.json": {"prompts": {"a": "filler1 "}, "default_prompt_name": "a"},
    "sentence_bert_config.json": {"max_seq_length": 4},
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "encoded"))
    monkeypatch.chdir(write_topics(tmp_path))
    with stand_in_hub.running(tmp_path / "hub") as running:
        yield running


@pytest.fixture
def model(tmp_path):
    return sentence_model(tmp_path / "model")


def data():
    return text.read_documents("data.jsonl"), text.read_split("splits.json")


def logits(trained, **places):
    batch = Task(query=5).sampler(*data(), "test", 0).sample(0, 2)
    return trained.bind(data()[0], **places)(batch)


def shard(folder, scale=1.0):
    """The token table in one file and the other weights, scaled, in a second."""
    weights = load_file(SENTENCE_MODEL / "model.safetensors")
    homes = {key: "a.safetensors" if "word_emb" in key else "b.safetensors" for key in weights}
    for name, factor in (("a.safetensors", 1), ("b.safetensors", scale)):
        save_file({k: factor * weights[k] for k in homes if homes[k] == name}, folder / name)
    index = {"metadata": {}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink(missing_ok=True)
    return folder


@pytest.mark.parametrize("file", EDITS)
def test_a_changed_setting_makes_another_model(model, file):
    first = sentence_vectors(SentenceEncoder(model), TEXTS)
    FewShotClassifier(model).fit(TEXTS, LABELS).save("saved")
    trained, _ = TrainedModel.train(*data(), model="sentence+ridge", encoder=model, **QUICK)
    (model / file).write_text(json.dumps(EDITS[file]))
    encoder = SentenceEncoder(model)
    second = sentence_vectors(encoder, TEXTS)
    assert not torch.equal(first, second) and torch.equal(second, encoder.encode(TEXTS))
    for moved in (None, shutil.copytree(model, "copy")):
        with pytest.raises(InputError, match="fingerprint"):
            FewShotClassifier.load("saved", encoder=moved)
    with pytest.raises(InputError, match="fingerprint"):
        logits(trained)


def test_files_that_change_no_vector_are_not_fetched_or_hashed(hub, model):
    bare = find_model(model).fingerprint
    for name in ("README.md", "pytorch_model.bin", "onnx/config.json", "1_Pooling/.DS_Store"):
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text("other")
    hub.push("owner/tiny", model)
    assert find_model("owner/tiny").fingerprint == find_model(model).fingerprint == bare
    assert not [path for path in hub.requests if path.endswith((".md", ".bin", "onnx/config.json"))]


def test_a_model_that_was_saved_again_serves_with_a_warning(model, caplog):
    from sentence_transformers import SentenceTransformer

    fitted = FewShotClassifier(model).fit(TEXTS, LABELS)
    fitted.save("saved")
    SentenceTransformer(str(model)).save("again", create_model_card=False)
    loaded = FewShotClassifier.load("saved", encoder="again")
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS), atol=1e-6)
    assert "the same vectors" in caplog.text


def test_every_shard_is_fetched_and_hashed(hub, model):
    corpus = text.Corpus.from_texts(TEXTS, text.Tokenizer())
    whole = ContextualVectors(model).of(corpus)
    hub.push("owner/shards", shard(model))
    assert torch.equal(ContextualVectors("owner/shards").of(corpus), whole)
    assert not torch.allclose(ContextualVectors(shard(model, 2.0)).of(corpus), whole)


def test_word_vectors_need_only_the_token_tables_shard(hub, model):
    hub.push("owner/shards", shard(model))
    assert text.open_vectors("owner/shards").dim == 16
    assert not [path for path in hub.requests if path.endswith("b.safetensors")]


def test_pickled_weights_are_fetched_where_there_are_no_others(hub, model):
    expected = SentenceEncoder(model).encode(TEXTS)
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    hub.push("owner/old", model)
    fetched = SentenceEncoder("owner/old").encode(TEXTS)  # on sentence-transformers, not native
    assert torch.equal(fetched, SentenceEncoder(model).encode(TEXTS))
    torch.testing.assert_close(fetched, expected)


def test_a_model_with_no_vocabulary_is_refused(model):
    (model / "tokenizer.json").unlink()
    (model / "tokenizer_config.json").unlink()
    with pytest.raises(InputError, match="has no vocabulary"):
        SentenceEncoder(model)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        ContextualVectors(model)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    "file", ["tokenizer.json", "modules.json", "1_Pooling/config.json", "model.safetensors"]
)
def test_a_broken_download_is_finished(hub, model, file, listed):
    hub.push("owner/tiny", model)
    hub.broken.add(file)
    with pytest.raises(InputError, match="could not be fetched"):
        find_model("owner/tiny")
    hub.broken.clear()
    if not listed:  # as in the cache of an older client
        shutil.rmtree(hub.cache / "models--owner--tiny/trees", ignore_errors=True)
    assert find_model("owner/tiny").fingerprint == find_model(model).fingerprint


@pytest.mark.parametrize(
    ("name", "repository", "own_cache"),
    [
        ("owner/tiny", "owner/tiny", False),
        ("owner/tiny", "owner/tiny", True),
        ("tiny", "sentence-transformers/tiny", False),
        ("tiny", "tiny", False),
    ],
)
def test_a_classifier_keeps_its_commit_and_asks_for_it_once(
    hub, model, tmp_path, monkeypatch, name, repository, own_cache
):
    if own_cache:
        hub.cache = tmp_path / "home"
        monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(hub.cache))
    (tmp_path / "owner").mkdir()  # which must not hide the hub's owner
    hub.push(repository, model)
    fitted = FewShotClassifier(name).fit(TEXTS, LABELS)
    fitted.save("saved")
    hub.push(repository, sentence_model(tmp_path / "newer", 2.0))
    hub.forget()
    for cached in (False, True):
        hub.requests.clear()
        loaded = FewShotClassifier.load("saved", encoder=name if cached else None)
        assert bool(hub.requests) != cached and loaded.encoder == name
        np.testing.assert_array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_a_cached_model_is_found_without_the_hub(hub):
    hub.push("owner/plain", SENTENCE_MODEL)  # it has no list of modules
    first = find_model("owner/plain")
    hub.requests.clear()
    assert find_model("owner/plain") == first and not hub.requests


def test_a_revision_can_be_named(hub, model, tmp_path):
    hub.push("owner/tiny", sentence_model(tmp_path / "newer", 2.0))
    commit = hub.push("owner/tiny", model, "v1")
    for revision in ("v1", commit):
        found = find_model(f"owner/tiny@{revision}")
        assert (found.commit, found.fingerprint) == (commit, find_model(model).fingerprint)
    assert text.open_vectors("owner/tiny@v1").fingerprint == text.open_vectors(model).fingerprint


@pytest.mark.parametrize("source", ["owner/tiny", "contextual:owner/tiny", None])
def test_a_trained_model_keeps_its_commit(hub, model, tmp_path, source):
    hub.push("owner/tiny", model)
    reads = {"model": "sentence+ridge", "encoder": "owner/tiny"} if source is None else {}
    trained, _ = TrainedModel.train(*data(), source and open_word_vectors(source), **reads, **QUICK)
    trained.save("trained")
    expected = logits(trained)
    if source == "owner/tiny":
        FewShotClassifier("trained").fit(TEXTS, LABELS).save("saved")
    hub.push("owner/tiny", sentence_model(tmp_path / "newer", 2.0))
    hub.forget()
    assert torch.equal(logits(TrainedModel.load("trained")), expected)
    if source == "owner/tiny":
        hub.requests.clear()
        assert len(FewShotClassifier.load("saved").predict(TEXTS)) == 9 and not hub.requests


@pytest.mark.parametrize("kind", ["sentence", "contextual"])
def test_version_1_models_know_their_encoders(kind, tmp_path):
    trained = TrainedModel.load(FIXTURES / f"trained-{kind}-v1")
    expected = json.loads((FIXTURES / f"trained-{kind}-v1" / "expected.json").read_text())
    place, prefix = ("encoder", "") if kind == "sentence" else ("vectors", "contextual:")
    found = logits(trained, **{place: f"{prefix}{SENTENCE_MODEL}"})
    torch.testing.assert_close(found[0, :5], torch.tensor(expected), atol=1e-3, rtol=1e-3)
    with pytest.raises(InputError, match="fingerprint"):
        logits(trained, **{place: f"{prefix}{sentence_model(tmp_path / 'other', 2.0)}"})


def test_a_text_of_unknown_pieces_gets_even_odds_and_a_warning(caplog):
    classifier = FewShotClassifier(SENTENCE_MODEL).fit([*TEXTS, "😀"], [*LABELS, "apple"])
    assert "they teach nothing" in caplog.text
    found = classifier.predict_proba(["😡", "日本 語", "\u200b", f"😡 {TEXTS[0]}"])
    np.testing.assert_allclose(found[:3], 1 / 3)
    assert found[3].max() > 0.4 and "have no known word: 3" in caplog.text


@pytest.mark.slow
def test_a_recorded_commit_is_found_without_the_large_libraries(hub, model):
    commit = hub.push("owner/tiny", model)
    fingerprint = find_model("owner/tiny").fingerprint
    code = f"""
import os, sys
os.environ.update(HF_HUB_CACHE={str(hub.cache)!r}, HF_HUB_OFFLINE="1")
from fastfs.encoders.folders import find_model
assert find_model("owner/tiny@{commit}", fingerprint="{fingerprint}").commit == "{commit}"
assert "huggingface_hub.file_download" not in sys.modules
assert find_model("owner/tiny").commit == "{commit}"
assert not {{"transformers", "sentence_transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
