import pytest
import torch

from fastfs.errors import InputError
from fastfs.text import Corpus, Tokenizer, corpus


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I can\u2019t pay $1,000.50!", "i ca n't pay $ 1,000.50 !"),
        ("It's 5 o'clock in the U.S. now...", "it 's 5 o'clock in the u.s. now ..."),
        ("'top-up' new_york\u00a0x", "' top - up ' new_york x"),
        ("Cafe\u0301 Grü\u00adße Привет", "café grüße привет"),
        ("नमस्ते दुनिया مرحبا 안녕", "नमस्ते दुनिया مرحبا 안녕"),
        ("我的卡 カードが届かない", "我 的 卡 カード が 届 かない"),
        ("👩\u200d🔧 ❤\ufe0f", "👩 🔧 ❤"),
        (" \n\t", ""),
    ],
)
def test_words_in_any_script(text, tokens):
    assert Tokenizer().split([text]) == [tokens.split()]


def test_token_lists_pass_through():
    assert Tokenizer().split([["Can't", " "]]) == [["Can't", " "]]


def test_settings_restore_the_tokenizer():
    settings = Tokenizer(lowercase=False).settings()
    assert settings == {"kind": "words", "version": 1, "lowercase": False}
    assert Tokenizer.from_settings(settings).split(["DON'T"]) == [["DO", "N'T"]]
    with pytest.raises(InputError, match="upgrade"):
        Tokenizer.from_settings(settings | {"version": 2})


def test_corpus_is_ragged_and_cut_across_batches(monkeypatch):
    monkeypatch.setattr(corpus, "_BATCH", 2)
    built = Corpus.from_texts(["b a b dropped", "", ["a", "\n"]], Tokenizer(), max_tokens=3)
    assert (len(built), built.words) == (3, ["b", "a", "\n"])
    assert built.ids.tolist() == [0, 1, 0, 1, 2]
    assert built.offsets.tolist() == [0, 3, 3, 5]
    assert built.ids.dtype == built.offsets.dtype == torch.int64


def test_empty_corpus():
    built = Corpus.from_texts([], Tokenizer())
    assert (len(built), built.ids.tolist(), built.offsets.tolist()) == (0, [], [0])
