"""Texts to tokens: words for word vectors, or a Hugging Face tokenizer's pieces."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

from fastfs.arguments import as_list, checks_types
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text.hub import load_tokenizer

Text = str | Sequence[str]

# Saved models keep counts by word, so a change to these rules needs a new version.
_RULES_VERSION = 1
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]]"
_WORD = rf"""
      (?:[A-Za-z]\.){{2,}}(?!{_LETTER})             # u.s.
    | \d+(?:[.,:]\d+)+                              # 1,000.50 and 10:30
    | (?!\p{{Cf}}){_LETTER}+(?:'{_LETTER}+)*          # words, with marks and inner apostrophes
    | [\p{{Katakana}}\u30fc]+ | \p{{Hiragana}}+
    | \.{{3}} | --
    | [^\s\p{{Cf}}\p{{Cc}}]                         # a Han character, a sign or an emoji
"""
# A curly apostrophe, a soft hyphen and the emoji selector.
_PLAIN = str.maketrans({"\u2019": "'", "\u00ad": None, "\ufe0f": None})
_HYPHENS = ("-", "\u2010", "\u2011")
_CLITICS = ("n't", "'s", "'m", "'d", "'re", "'ve", "'ll")


@cache
def _word_pattern() -> Any:
    import regex  # in the standard `re`, a vowel sign would end a Hindi or Thai word

    return regex.compile(_WORD, regex.VERBOSE | regex.V1)


def as_texts(given: Any) -> list[Text]:
    texts = as_list("texts", given)
    for place, text in enumerate(texts):
        try:
            "".join("" if isinstance(text, str) else text[:])  # the quickest look at every token
        except (TypeError, LookupError):
            raise InputError(
                f"texts[{place}] must be a string or a list of strings, not {str(text)[:40]}"
            ) from None
    return texts


class Tokenizer:
    """Splits texts into words or, given `model` (a hub name or a folder), into its pieces.

    See docs/data.md#tokens for the rules.
    """

    @checks_types
    def __init__(self, *, lowercase: bool = True, model: PathLike | None = None) -> None:
        self.lowercase = lowercase
        self.model = None if model is None else os.fspath(model)

    @property
    def keeps_tokens(self) -> bool:
        """Internal: whether a token list passes through unchanged, so that its spans stay valid."""
        return self.model is None

    def settings(self) -> dict[str, Any]:
        """Internal: what a saved model records of its tokenizer."""
        if self.model is not None:
            return {"kind": "pieces", "version": _RULES_VERSION, "model": self.model}
        return {"kind": "words", "version": _RULES_VERSION, "lowercase": self.lowercase}

    @classmethod
    @checks_types
    def from_settings(cls, settings: Mapping[str, Any]) -> "Tokenizer":
        """Internal: the tokenizer that `settings()` described."""
        tokenizer = cls(lowercase=settings.get("lowercase", True), model=settings.get("model"))
        if tokenizer.settings() != dict(settings):
            raise InputError(f"unknown tokenizer settings {dict(settings)}; upgrade fastfs")
        return tokenizer

    def split(self, texts: Sequence[Text], *, compounds: bool = False) -> list[list[str]]:
        """The tokens of each text, which is a string or a list of tokens.

        With `compounds`, words that hyphens join in a string, as in IL-2, stay one word.
        """
        texts = as_texts(texts)
        if self.model is None:
            words = cache(self._compounds if compounds else self._words)  # most runs repeat
            runs = (map(words, text.split()) if isinstance(text, str) else [text] for text in texts)
            return [list(chain.from_iterable(each)) for each in runs]
        strings = [text if isinstance(text, str) else " ".join(text) for text in texts]
        return [
            each.tokens for each in self._pieces.encode_batch(strings, add_special_tokens=False)
        ]

    @cached_property
    def _pieces(self) -> Any:
        assert self.model is not None
        return load_tokenizer(self.model)

    def _words(self, text: str) -> list[str]:
        if not text.isascii():
            text = unicodedata.normalize("NFC", text).translate(_PLAIN)
        words = _word_pattern().findall(text.lower() if self.lowercase else text)
        if "'" not in text:
            return words
        return [part for word in words for part in _split_clitic(word)]

    def _compounds(self, run: str) -> list[str]:
        words: list[str] = []
        for word in self._words(run):
            if len(words) > 1 and words[-1] in _HYPHENS and _is_word(words[-2]) and _is_word(word):
                words[-2:] = [f"{words[-2]}-{word}"]
            else:
                words.append(word)
        return words


def _is_word(token: str) -> bool:
    return token[0].isalnum()


def _split_clitic(word: str) -> tuple[str, ...]:
    """("ca", "n't") for "can't", as GloVe's vocabulary has it."""
    if "'" in word:
        for clitic in _CLITICS:
            if len(word) > len(clitic) and word[-len(clitic) :].lower() == clitic:
                return word[: -len(clitic)], word[-len(clitic) :]
    return (word,)
