from dataclasses import replace

import oov_toy as toy
import pytest
import torch
import torch.nn.functional as F

from fastfs import InputError, oov
from fastfs.oov.contexts import TextIndex
from fastfs.oov.hice.ngrams import NgramIndex
from fastfs.oov.hice.targets import TEST, VALIDATION, Draws, Episodes, bucket
from fastfs.oov.hice.training import MISLEAD, batch_at

WORDS = ["walk", "Walks", "walks", "", "talks", "東京"]


def holders(index, word):
    return set(index.find([word]).rows.tolist())


def test_a_word_matches_those_that_share_an_ngram_but_never_itself():
    index = NgramIndex(WORDS, torch.randn(6, 3))
    assert holders(index, "WALKED") == {0, 1, 2, 4}
    assert holders(index, "walks") == {0, 4}
    assert holders(index, "東京都") == {5}
    assert holders(index, "") == holders(index, "zzz") == holders(index, "東京") == set()


def test_a_known_word_is_matched_as_a_table_without_it_would_match_it():
    table = torch.randn(6, 3)
    inside = NgramIndex(WORDS, table).find(["talks"])
    outside = NgramIndex([word.replace("talks", "") for word in WORDS], table).find(["talks"])
    torch.testing.assert_close(vars(inside), vars(outside), rtol=0, atol=0)


def test_an_ngrams_vector_is_a_mean_of_unit_vectors():
    direction = F.normalize(torch.randn(3), dim=0)
    table = torch.arange(1.0, 7)[:, None] * direction
    found = NgramIndex(WORDS, table).find(["stalks", "", "walker"])
    terms = (table[found.rows] * found.weights[:, None]).split(found.holder_offsets.diff().tolist())
    means = torch.stack([each.sum(0) for each in terms])
    torch.testing.assert_close(means, direction.expand(len(found.traits), 3))
    assert found.offsets[1] == found.offsets[2] and found.offsets[3] == len(means)


def test_words_under_test_stay_out_of_the_fit_after_loading_too(tmp_path):
    words = toy.vectors().words
    hidden = {row for row, word in enumerate(words) if bucket(word) in (*TEST, *VALIDATION)}
    excluded = min(set(range(len(words))) - hidden)
    model = toy.train(exclude=[words[excluded].upper()], out=tmp_path, max_steps=1)
    for each in (model, oov.Embedder.load(tmp_path)):
        used = set(each.network.ngrams.index.find([word + "s" for word in words]).rows.tolist())
        assert used == set(range(len(words))) - hidden - {excluded}


def test_the_spelling_and_a_la_carte_place_words_before_any_training():
    model = toy.train(max_steps=1, rate=1e-9)
    with pytest.warns(UserWarning, match="spelling alone"):
        spelled = model.embed([f"zu{ending}" for ending in toy.ENDINGS])
    used = model.embed([line for topic in range(6) for line in toy.uses(f"q{topic}", topic)])
    for found in (spelled, used):
        assert [toy.topic_of(model, vector) for vector in found.table] == list(range(6))


@pytest.mark.parametrize(
    ("options", "ngrams"),
    [({}, True), ({"linear_path": False}, False), ({"morphology": "gate"}, False)],
)
def test_ngrams_are_the_default_where_they_are_possible(options, ngrams):
    table, config = torch.randn(6, 3), replace(toy.TINY, **options)
    assert oov.HiCE(table, config, words=WORDS).config.ngrams is ngrams
    assert oov.HiCE(table, config).characters is not None
    with pytest.raises(InputError, match="`ngrams=True` needs"):
        oov.HiCE(table, replace(config, ngrams=True))


def test_there_is_a_word_for_each_row():
    with pytest.raises(InputError, match="6 entries for 5 rows"):
        oov.HiCE(torch.randn(5, 3), words=WORDS)


@pytest.mark.parametrize("ngrams", [True, False])
def test_some_spelled_words_train_on_another_words_contexts(ngrams):
    vectors, text = toy.vectors(), TextIndex(toy.corpus())
    model = oov.HiCE(vectors.table, oov.HiCEConfig(ngrams=ngrams), words=vectors.words)
    episodes = Episodes.of_text(text, vectors.words, vectors.index, Draws(batch=200, shots=2))
    plain, batch = (batch_at(model, episodes, 0, hide=hide) for hide in (False, True))
    misled = (batch.rows != plain.rows).tolist()
    assert sum(misled) / 200 == pytest.approx(MISLEAD * ngrams, abs=0.05 * ngrams)
    for word, row, moved in zip(batch.contexts.spellings, batch.rows, misled, strict=True):
        assert word == vectors.words[row] or not (word or moved)
