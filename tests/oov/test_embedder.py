import shutil
from dataclasses import replace
from pathlib import Path

import oov_toy as toy
import pytest
import torch

from fastfs import InputError, oov
from fastfs.oov.hice.fitting import CHECKPOINT_FOLDER
from fastfs.text import open_vectors

FIXTURES = Path(__file__).parent / "fixtures"
DROPPING = replace(toy.TINY, dropout=0.2)


def same_weights(one, other):
    return all(map(torch.equal, one.network.parameters(), other.network.parameters()))


def interrupt_at(last):
    def progress(step, note):
        if step == last:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("morphology", ["concat", "gate", "none"])
def test_the_papers_model_learns(morphology):
    config = replace(toy.TINY, linear_path=False, morphology=morphology)
    model = toy.train(config=config, objective=oov.Objective(cosine=1, contrastive=0), max_steps=40)
    history = model._record.history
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


def test_other_vectors_are_refused_and_moved_ones_accepted(tmp_path):
    toy.vectors().save(tmp_path / "v")
    model = toy.train(vectors=tmp_path / "v", out=tmp_path / "m")
    (tmp_path / "v").rename(tmp_path / "moved")
    toy.vectors(seed=1).save(tmp_path / "v")
    with pytest.raises(InputError, match="fingerprint"):
        oov.Embedder.load(tmp_path / "m")
    assert same_weights(oov.Embedder.load(tmp_path / "m", vectors=tmp_path / "moved"), model)


def test_a_users_own_vectors_folder_is_not_replaced(tmp_path):
    toy.vectors(seed=1).save(tmp_path / "vectors")
    with pytest.raises(InputError, match="would replace"):
        toy.train(out=tmp_path)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    options = {"config": DROPPING, "out": tmp_path, "checkpoint_every": 2}
    with pytest.raises(KeyboardInterrupt):
        toy.train(**options, progress=interrupt_at(5))
    with pytest.raises(InputError, match="differs in batch"):
        toy.train(**options, batch=5)
    steps, state = [], torch.get_rng_state()
    resumed = toy.train(**options, progress=lambda step, note: steps.append(step))
    assert steps == [5, 6] and torch.equal(state, torch.get_rng_state())
    assert same_weights(resumed, toy.train(config=DROPPING, checkpoint_every=2))
    assert not (tmp_path / CHECKPOINT_FOLDER).exists()


def test_version_1_of_the_model_still_gives_its_vectors():
    found = oov.Embedder.load(FIXTURES / "model-v1").embed(["baax caax zorb daax"])
    expected = open_vectors(FIXTURES / "model-v1.vec").load()
    assert found.words == expected.words
    torch.testing.assert_close(found.table, expected.table)


def test_version_1_of_the_checkpoint_still_resumes(tmp_path):
    shutil.copytree(FIXTURES / "checkpoint-v1", tmp_path / CHECKPOINT_FOLDER)
    steps = []
    oov.train(
        (FIXTURES / "corpus.txt").read_text(encoding="utf-8").splitlines(),
        vectors=FIXTURES / "model-v1" / "vectors",
        out=tmp_path,
        config=oov.HiCEConfig(radius=2, morphology="none"),
        max_steps=4,
        batch=8,
        rate=1e-2,
        progress=lambda step, note: steps.append(step),
    )
    assert steps == [3, 4]


@pytest.mark.parametrize(
    "options",
    [{"method": "finetune"}, {"inner_steps": 1}, {"inner_steps": 1, "second_order": True}],
)
def test_adaptation_learns_the_new_domain_and_leaves_the_original(options):
    model = toy.trained()
    before = [parameter.clone() for parameter in model.network.parameters()]
    adapted = oov.adapt(model, toy.shifted_corpus(), max_steps=16, batch=16, rate=2e-2, **options)
    history = adapted._record.history
    assert history.best_loss < 0.7 * history.losses[0][1]
    assert all(map(torch.equal, before, model.network.parameters()))
    assert adapted.network.table is model.network.table
