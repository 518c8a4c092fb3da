import numpy as np
import oov_toy as toy
import pytest
import torch

from fastfs import InputError
from fastfs.oov.contexts import Contexts, TextIndex
from fastfs.oov.hice.targets import TEST, Draws, Episodes, bucket, split_targets
from fastfs.oov.space import WordIndex
from fastfs.text import Vectors

INDEX = {word: row for row, word in enumerate("abcdef")}


def windows(lines, word, radius=2, index=INDEX):
    text = TextIndex(line.split() for line in lines)
    return text.contexts([word], index, radius=radius, limit=99).ids.tolist()


def test_windows_stop_at_line_ends_and_keep_targets_at_the_edges():
    assert windows(["x a b c", "d e x", "f"], "x") == [[-1, -1, 0, 1], [3, 4, -1, -1]]


def test_the_word_is_masked_everywhere_in_its_window_in_any_case():
    index = WordIndex(Vectors(list("abcdef"), torch.eye(6)))
    assert windows(["a b a A c"], "a", index=index) == [[-1, -1, 1, -1], [-1, 1, -1, 2]]


def test_windows_match_a_plain_loop():
    random = np.random.default_rng(0)
    lines = [list(random.choice(list("abcdefxy"), n)) for n in random.integers(0, 9, 60)]
    expected = [
        [
            INDEX.get(line[j], -1) if 0 <= j < len(line) and line[j] != "c" else -1
            for j in (i - 3, i - 2, i - 1, i + 1, i + 2, i + 3)
        ]
        for line in lines
        for i, token in enumerate(line)
        if token == "c"
    ]
    assert windows(map(" ".join, lines), "c", radius=3) == expected
    assert list(TextIndex(lines).lines()) == lines


def test_a_limit_spreads_over_the_whole_text():
    positions, offsets = TextIndex([["a", "b"]] * 10).spread(["b", "a"], 2)
    assert (positions.tolist(), offsets.tolist()) == ([2, 17, 1, 16], [0, 2, 4])


def test_an_excerpt_makes_one_token_of_a_run_within_a_line():
    lines = [["x", "-", "9", "a", "x"], ["-", "9"], [], ["a", "a", "a", "a", "a"], ["a", "x"]]
    text = TextIndex(lines)
    assert list(text.excerpt(["x", "-", "9"], "x-9").lines()) == [["x-9", "a", "x"]]
    assert list(text.excerpt(["a", "a"], "aa").lines()) == [["aa", "aa", "a"]]
    assert list(text.excerpt(["x", "y"], "xy").lines()) == []
    assert list(text.lines()) == lines


def test_crop_drops_contexts_that_it_empties():
    ids = torch.tensor([[1, -1, -1, 2], [1, 2, 3, 4], [-1, 5, -1, -1]])
    cropped = Contexts(["p", "q", "r"], ids, torch.tensor([0, 1, 1, 3])).crop(1)
    assert (cropped.ids.tolist(), cropped.shots.tolist()) == ([[2, 3], [5, -1]], [0, 0, 2])


def test_the_split_is_fixed_and_keeps_test_and_excluded_words_out():
    assert [bucket(word) for word in ("the", "The", "kinase")] == [78, 78, 19]
    words, held = split_targets(TextIndex(toy.corpus()), toy.vectors().index, 16, {"baax", "caax"})
    assert words and held and not set(words) & set(held)
    assert not any(bucket(word) in TEST or word in ("baax", "caax") for word in words + held)
    with pytest.raises(InputError, match="only 0 words"):
        split_targets(TextIndex([["a", "b"]]), INDEX, 16, ())


def test_an_episode_holds_the_drawn_words_own_contexts():
    text, index = TextIndex(toy.corpus()), toy.vectors().index
    episodes = Episodes.of_text(text, sorted(index), index, Draws(radius=4, batch=5, shots=3))
    contexts, rows = episodes.draw(7, np.array([3, 0, 1, 2, 3]))
    assert contexts.shots.tolist() == [3, 0, 1, 2, 3]
    assert rows.tolist() == [index[word] for word in contexts.spellings]
    for ids, owner in zip(contexts.ids, contexts.owners, strict=True):
        assert ids.tolist() in windows(
            map(" ".join, toy.corpus()), contexts.spellings[owner], 4, index
        )
    assert torch.equal(episodes.draw(7)[1], rows)
    assert not torch.equal(episodes.draw(8)[1], rows)
