import numpy as np
import oov_toy as toy
import torch

from fastfs.oov.spelling import RIDGE, Ngrams, SpellingMap, _feature_values


def test_ngrams_are_equal_where_their_characters_are():
    words = ["abab", "", "a", "東京abab", "\ud800x"]
    grams = Ngrams.of(words)
    places = zip(grams.owners, grams.starts, grams.lengths, strict=True)
    spelled = [f"<{words[word]}>"[start : start + length] for word, start, length in places]
    assert spelled[:4] == ["<ab", "<aba", "<abab", "<abab>"] and "<a>" in spelled
    assert 1 not in grams.owners
    pairs = set(zip(spelled, grams.hashes.tolist(), strict=True))
    assert len(pairs) == len(set(spelled)) == len(set(grams.hashes.tolist()))


def test_the_map_is_ridge_regression():
    words, table = toy.vectors().words[::5], toy.vectors().table[::5].double()
    grams = Ngrams.of(words)
    _, kinds, counts = np.unique(grams.hashes, return_inverse=True, return_counts=True)
    features = np.zeros((len(words), len(counts)))
    np.add.at(features, (grams.owners, kinds), _feature_values(grams.owners, counts[kinds]))
    kernel, mean = torch.from_numpy(features @ features.T), table.mean(0)
    want = mean + kernel @ torch.linalg.solve(kernel + RIDGE * torch.eye(len(words)), table - mean)
    torch.testing.assert_close(SpellingMap(words, table, iterations=60)(words), want.float())


def test_new_words_are_placed_by_their_endings_and_strange_ones_at_the_mean():
    known = toy.vectors()
    spell = SpellingMap(known.words, known.table)
    found = spell([f"zu{ending}" for ending in toy.ENDINGS])
    nearest = torch.cdist(found, known.table).argmin(1)
    assert (nearest // toy.TOPIC_SIZE).tolist() == list(range(6))
    torch.testing.assert_close(spell(["", "東京"]), known.table.mean(0).expand(2, -1))
    assert spell([]).shape == (0, toy.DIM)
    torch.testing.assert_close(SpellingMap(["a"], torch.ones(1, 2))(["a", "b"]), torch.ones(2, 2))
