from dataclasses import replace

import oov_toy as toy
import pytest
import torch

from fastfs import InputError, oov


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


@pytest.mark.parametrize("ngrams", [True, False])
def test_a_word_without_context_is_placed_by_its_spelling_with_a_warning(ngrams):
    # A longer run overfits the n-grams' map to the toy's 200 words.
    model = toy.train(max_steps=40) if ngrams else toy.trained_without_ngrams()
    words = [f"zu{ending}" for ending in toy.ENDINGS]
    with pytest.warns(UserWarning, match="'zuax'.* and 1 more.*spelling alone"):
        found = model.embed(words)
    assert [toy.topic_of(model, vector) for vector in found.table] == list(range(6))


def test_words_are_found_whatever_their_case_or_hyphens():
    model, texts = toy.trained(), toy.uses("XJ-900", 1) + toy.uses("Zorb", 4)
    found = model.embed(texts, ["XJ-900", "ZORB", "zorb"])
    assert found.words == ["XJ-900", "ZORB", "zorb"]
    tokens = [line.lower().split() for line in texts]
    torch.testing.assert_close(found.table, model.embed(tokens).table[[0, 1, 1]])


def test_overlapping_phrases_and_their_words_get_the_vectors_that_they_get_alone():
    model, texts = toy.trained(), toy.uses("new york city", 1) + toy.uses("new york", 4)
    words = ["york city", "york", "New  York", "new york city", "city"]
    together = model.embed(texts, words)
    alone = torch.cat([model.embed(texts, [word]).table for word in words])
    torch.testing.assert_close(together.table, alone)
    assert toy.topic_of(model, model.embed(texts, words, morphology=False).table[0]) == 1


def test_a_phrase_is_found_in_token_lists_that_keep_case_and_signs():
    model, texts = toy.trained(), toy.uses("XJ-900 Pump", 2)
    tokens = [text.split() for text in texts]
    found = model.embed(tokens, ["XJ-900 Pump"])
    torch.testing.assert_close(found.table, model.embed(texts, ["XJ-900 Pump"]).table)
    sentences = model.explain(tokens, "XJ-900 Pump").sentences
    assert [shown[3][0] for _, shown in sentences] == ["xj-900 pump"] * 3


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


@pytest.mark.parametrize(
    "options",
    [{"method": "finetune"}, {"inner_steps": 1}, {"inner_steps": 1, "second_order": True}],
)
def test_adaptation_learns_the_new_domain_and_leaves_the_original(options):
    model = toy.trained_without_ngrams()
    before = [parameter.clone() for parameter in model.network.parameters()]
    adapted = oov.adapt(model, toy.shifted_corpus(), max_steps=16, batch=16, rate=2e-2, **options)
    history = adapted.provenance.history
    assert history.best_loss < 0.7 * history.losses[0][1]
    assert all(map(torch.equal, before, model.network.parameters()))
    assert adapted.network.table is model.network.table


def test_ngrams_resist_misleading_sentences_and_still_gain_from_adaptation():
    options = {"method": "finetune", "max_steps": 16, "batch": 24, "rate": 2e-3}
    ours, cnn = (
        oov.adapt(model, toy.shifted_corpus(), **options).provenance.history
        for model in (toy.trained(), toy.trained_without_ngrams())
    )
    assert ours.best_loss < ours.losses[0][1] < 0.7 * cnn.losses[0][1]
