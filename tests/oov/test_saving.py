import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import oov_toy as toy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastfs import InputError, oov
from fastfs.oov.contexts import Contexts
from fastfs.oov.embedder import Provenance
from fastfs.oov.hice.targets import shown_to_ngrams
from fastfs.oov.hice.training import History
from fastfs.oov.space import Space
from fastfs.text import Vectors, open_vectors

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_model_with_its_own_vectors_can_be_moved(tmp_path):
    toy.trained().save(tmp_path / "a")
    loaded = oov.Embedder.load((tmp_path / "a").rename(tmp_path / "b"))
    texts = toy.uses("zorb", 0)
    assert torch.equal(loaded.embed(texts).table, toy.trained().embed(texts).table)
    assert loaded.fingerprint == open_vectors(tmp_path / "b" / "vectors").fingerprint


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0"), min_size=1)
CONFIGS = st.builds(
    oov.HiCEConfig,
    **dict.fromkeys(["radius", "blocks", "heads", "filters", "character_dim"], st.integers(1, 3)),
    morphology=st.sampled_from(["concat", "gate", "none"]),
    linear_path=st.booleans(),
    ngrams=st.sampled_from([None, False]),
)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(WORDS, min_size=2, max_size=5, unique=True),
    CONFIGS,
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=3),
)
def test_a_saved_model_is_read_back_whole(tmp_path_factory, words, config, losses):
    table, count = torch.randn(len(words), 3), len(words)
    ids = torch.randint(-1, count, (count, 2 * config.radius))
    contexts = Contexts(words, ids, torch.arange(count + 1))
    history = History(len(losses) - 1, 0, list(enumerate(losses)))
    sets = frozenset(words[1:]), frozenset(words[:1])
    past = Provenance(oov.Objective(cosine=0.3), (1, 1), *sets, contexts, history)
    space = Space(Vectors(words, table), torch.arange(count), {"alacarte": torch.randn(3, 3)})
    network = oov.HiCE(table, config, words=shown_to_ngrams(words, past.excluded))
    model, folder = oov.Embedder(network, space, past), tmp_path_factory.mktemp("m")
    model.save(folder)
    read = oov.Embedder.load(folder)
    assert read.vectors.words == words and read.network.config == network.config
    assert replace(read.provenance, replay=None) == replace(past, replay=None)
    assert torch.equal(read.infer(read.provenance.replay), model.infer(contexts))
    torch.testing.assert_close(read._space.extras, space.extras, rtol=0, atol=0)


def test_other_vectors_are_refused_and_moved_ones_accepted(tmp_path):
    toy.vectors().save(tmp_path / "v")
    model = toy.train(vectors=tmp_path / "v", out=tmp_path / "m")
    (tmp_path / "v").rename(tmp_path / "moved")
    toy.vectors(seed=1).save(tmp_path / "v")
    with pytest.raises(InputError, match="fingerprint"):
        oov.Embedder.load(tmp_path / "m")
    assert toy.same_weights(oov.Embedder.load(tmp_path / "m", vectors=tmp_path / "moved"), model)


def test_a_users_own_vectors_folder_is_not_replaced(tmp_path):
    toy.vectors(seed=1).save(tmp_path / "vectors")
    with pytest.raises(InputError, match="would replace"):
        toy.train(out=tmp_path)


@pytest.mark.parametrize(
    ("name", "text"), [("model-v1", "baax caax zorb daax"), ("model-v2", "baax caax zaax daax")]
)
def test_each_version_of_the_model_still_gives_its_vectors_when_saved_anew(tmp_path, name, text):
    stored = oov.Embedder.load(FIXTURES / name)
    stored.save(tmp_path)
    expected = open_vectors(FIXTURES / f"{name}.vec").load()
    for found in (stored.embed([text]), oov.Embedder.load(tmp_path).embed([text])):
        assert found.words == expected.words
        torch.testing.assert_close(found.table, expected.table)


def test_the_vectors_that_a_model_was_given_are_not_taken_for_its_own(tmp_path):
    toy.vectors(seed=1).save(tmp_path / "vectors")
    toy.train(vectors=tmp_path / "vectors", out=tmp_path, max_steps=1)
    with pytest.raises(InputError, match="would replace"):
        toy.train(out=tmp_path, overwrite=True)


@pytest.mark.parametrize("stop", [1, 2, 3, 4, 5, 6])
def test_a_save_cut_short_at_any_file_leaves_one_whole_model(tmp_path, monkeypatch, stop):
    old, new = (toy.train(vectors=toy.vectors(seed), max_steps=1) for seed in (0, 1))
    old.save(tmp_path)
    by_fingerprint, switch, done = {m.fingerprint: m for m in (old, new)}, os.replace, []

    def switch_until_stopped(draft, target):
        done.append(target)
        if len(done) == stop:
            raise KeyboardInterrupt
        switch(draft, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", switch_until_stopped)
        new.save(tmp_path)
    found = oov.Embedder.load(tmp_path)
    assert toy.same_weights(found, by_fingerprint[found.fingerprint])
    new.save(tmp_path)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("network", None),
        ("network.radius", 3),
        ("network.heads", "2"),
        ("network.heads", 0),
        ("network.heads", ...),
        ("network.depth", 1),
        ("network.ngrams", False),
        ("network.linear_path", False),
        ("objective.cosine", float("nan")),
        ("shots", [3]),
        ("shots", [5, 2]),
        ("tokenizer", "words"),
        ("tokenizer.kind", "letters"),
        ("vectors", ...),
        ("vectors.fingerprint", None),
        ("history.losses", 1),
    ],
)
def test_an_edited_config_is_reported(tmp_path, place, value):
    path = shutil.copytree(FIXTURES / "model-v1", tmp_path / "m") / "config.json"
    config, (*outer, key) = json.loads(path.read_text()), place.split(".")
    part = config[outer[0]] if outer else config
    part[key] = value
    if value is ...:
        del part[key]
    path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="m is damaged, or was edited"):
        oov.Embedder.load(path.parent)


def test_lost_vectors_are_reported_and_not_sought_on_the_hub(tmp_path, monkeypatch):
    shutil.rmtree(shutil.copytree(FIXTURES / "model-v1", tmp_path / "m") / "vectors")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no vectors at"):
        oov.Embedder.load("m")
