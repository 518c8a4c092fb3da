"""A long text is tokenised a part at a time, and gives the tokens that it would give whole."""

import random

import pytest
from sentence_toy import toy_tokenizer

from fastfs.encoders import windows

RUNS = [" ", "\n", "\0", "\0 ", "x", "the ", "é", "日", "😀", "a,", "<mask>"]


class Watched:
    def __init__(self, kind):
        self.inner, self.longest = toy_tokenizer(kind).backend_tokenizer, 0

    def encode(self, text, **options):
        self.longest = max(self.longest, len(text))
        return self.inner.encode(text, **options)

    def ids(self, text):
        return self.inner.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_the_start_has_the_first_tokens_of_the_whole_text(kind):
    tokenizer, draw = Watched(kind), random.Random(0)
    for _ in range(40):
        text = "".join(draw.choice(RUNS) * draw.choice([1, 3, 1024, 2500]) for _ in range(6))
        assert tokenizer.ids(windows.start(tokenizer, text, 20))[:21] == tokenizer.ids(text)[:21]


@pytest.mark.parametrize("filler", [" ", "x", "the "])
def test_a_huge_text_is_never_tokenised_whole(filler):
    tokenizer, text = Watched("bert"), "a " + filler * (200_000 // len(filler)) + " b"
    windows.start(tokenizer, text, 20)
    assert tokenizer.longest < 5000
    found = [tokenizer.ids(window) for window in windows.split(tokenizer, text, 100)]
    assert tokenizer.longest < 70_000 and max(map(len, found)) <= 100
    assert [token for window in found for token in window] == tokenizer.ids(text)
