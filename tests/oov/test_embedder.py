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
from fastfs.oov.hice.training import History
from fastfs.oov.space import Space
from fastfs.text import Vectors, open_vectors

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("morphology", ["concat", "gate", "none"])
def test_the_papers_model_learns(morphology):
    config = replace(toy.TINY, linear_path=False, morphology=morphology)
    model = toy.train(config=config, objective=oov.Objective(cosine=1, contrastive=0), max_steps=40)
    history = model.provenance.history
    assert history.best_loss < 0.2 * history.losses[0][1]


def test_the_default_model_finds_each_topic_at_the_length_of_real_vectors():
    model = toy.trained()
    texts = [line for topic in range(6) for line in toy.uses(f"new{topic}", topic)]
    found = model.embed(texts, morphology=False)
    assert found.words == [f"new{topic}" for topic in range(6)]
    assert [toy.topic_of(model, vector) for vector in found.table] == list(range(6))
    median = model.vectors.table.norm(dim=1).median()
    torch.testing.assert_close(found.table.norm(dim=1), median.expand(6))


def test_a_word_without_context_is_placed_by_its_spelling_with_a_warning():
    words = [f"zu{ending}" for ending in toy.ENDINGS]
    with pytest.warns(UserWarning, match="'zuax'.* and 1 more.*spelling alone"):
        found = toy.trained().embed(words)
    assert [toy.topic_of(toy.trained(), vector) for vector in found.table] == list(range(6))


def test_words_are_found_whatever_their_case_or_hyphens():
    model, texts = toy.trained(), toy.uses("XJ-900", 1) + toy.uses("Zorb", 4)
    found = model.embed(texts, ["XJ-900", "ZORB", "zorb"])
    assert found.words == ["XJ-900", "ZORB", "zorb"]
    tokens = [line.lower().split() for line in texts]
    torch.testing.assert_close(found.table, model.embed(tokens).table[[0, 1, 1]])


def test_explain_weighs_sentences_and_words():
    found = toy.trained().explain([*toy.uses("zorb", 2), "zorb"], "zorb", neighbours=3)
    assert {word for word, _ in found.neighbours} <= set(toy.TOPICS[2])
    assert sum(weight for weight, _ in found.sentences) == pytest.approx(1)
    shown = {" ".join(token for token, _ in tokens) for _, tokens in found.sentences}
    assert shown == set(toy.uses("zorb", 2))


@pytest.mark.parametrize(
    ("texts", "words", "message"),
    [
        (["baax zorb"], ["blick"], "not in the text: 'blick'"),
        (["baax zorb"], [""], "not in the text"),
        (["", "  "], None, "empty"),
        ("baax zorb", None, "not one string"),
        (["baax zorb"], "zorb", "not one string"),
    ],
)
def test_mistakes_are_named(texts, words, message):
    with pytest.raises(InputError, match=message):
        toy.trained().embed(texts, words)


def test_keyed_vectors_hold_known_and_new_words():
    pytest.importorskip("gensim")
    keyed = toy.trained().to_keyed_vectors(toy.trained().embed(toy.uses("zorb", 3)))
    assert len(keyed) == 241
    assert keyed.most_similar("zorb", topn=1)[0][0] in toy.TOPICS[3]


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
    model, folder = oov.Embedder(oov.HiCE(table, config), space, past), tmp_path_factory.mktemp("m")
    model.save(folder)
    read = oov.Embedder.load(folder)
    assert read.vectors.words == words and read.network.config == config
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


def test_version_1_of_the_model_still_gives_its_vectors():
    found = oov.Embedder.load(FIXTURES / "model-v1").embed(["baax caax zorb daax"])
    expected = open_vectors(FIXTURES / "model-v1.vec").load()
    assert found.words == expected.words
    torch.testing.assert_close(found.table, expected.table)


@pytest.mark.parametrize(
    "options",
    [{"method": "finetune"}, {"inner_steps": 1}, {"inner_steps": 1, "second_order": True}],
)
def test_adaptation_learns_the_new_domain_and_leaves_the_original(options):
    model = toy.trained()
    before = [parameter.clone() for parameter in model.network.parameters()]
    adapted = oov.adapt(model, toy.shifted_corpus(), max_steps=16, batch=16, rate=2e-2, **options)
    history = adapted.provenance.history
    assert history.best_loss < 0.7 * history.losses[0][1]
    assert all(map(torch.equal, before, model.network.parameters()))
    assert adapted.network.table is model.network.table
