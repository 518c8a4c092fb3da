"""How much of a text a model reads, and the start or the windows of a text that is longer.

A tokenizer needs some hundred bytes for each character that it is given, and cannot be interrupted,
so a long text goes to it a part at a time.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

_UNSTATED_LIMIT = 8192
_NO_LIMIT = 2**31  # transformers writes 1e30 for none
_CHARS_A_PART = 1024
_CHARS_A_BLOCK = 2**16
_SPARE_TOKENS = 128  # more than a word's, so that the word at a cut is never among those read


def token_limit(stated: float | None, positions: int | None, padding_id: int = -1) -> int:
    """How many tokens a model reads: what its settings state, as far as it has positions for them.

    RoBERTa and MPNet count their positions on from `padding_id`, and so have fewer to use.
    """
    limit = min(stated or math.inf, positions - padding_id - 1 if positions else math.inf)
    return int(limit) if limit < _NO_LIMIT else _UNSTATED_LIMIT


def uncut(tokenizer: Any) -> Any:
    """A copy that neither pads nor truncates."""
    copy = type(tokenizer).from_str(tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy


def whole_characters(text: str) -> str:
    """A tokenizer refuses half of a surrogate pair, so each becomes a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def start(tokenizer: Any, text: str, limit: int) -> str:
    """A short text with the same first `limit` tokens, and with more only if `text` has more."""
    found, next_count = "", 0
    for part in _parts(tokenizer, text):
        found += part
        if len(found) >= next_count:
            if len(_ids(tokenizer, found)) > limit + _SPARE_TOKENS:
                break
            next_count = 2 * len(found)
    return found


def split(tokenizer: Any, text: str, size: int) -> Iterator[str]:
    """The text in windows of up to `size` tokens. Within a block, they are equally long."""
    block, fresh = "", 0
    for part in _parts(tokenizer, text):
        if fresh >= _CHARS_A_BLOCK:
            *done, block = _equal_windows(tokenizer, block, size)  # the last may end inside a word
            yield from done
            fresh = 0
        block += part
        fresh += len(part)
    yield from _equal_windows(tokenizer, block, size)


def _equal_windows(tokenizer: Any, text: str, size: int) -> list[str]:
    offsets = tokenizer.encode(text, add_special_tokens=False).offsets
    count = math.ceil(len(offsets) / size)
    cuts = (offsets[len(offsets) * window // count][0] for window in range(1, count))
    return [text[begin:end] for begin, end in pairwise([0, *cuts, len(text)])]


def _parts(tokenizer: Any, text: str) -> Iterator[str]:
    """Parts that together have the text's tokens, without the long stretches that add none.

    Such a stretch is padding, or the rest of an endless unknown word. One of each of its characters
    is kept, so that it still parts the words around it if it did.
    """
    last = stretch = ""
    for begin in range(0, len(text), _CHARS_A_PART):
        part = whole_characters(text[begin : begin + _CHARS_A_PART])
        before = last + stretch
        sparse = len(_ids(tokenizer, part)) <= 2  # only then is it worth a closer look
        if sparse and _ids(tokenizer, before + part) == _ids(tokenizer, before):
            stretch = "".join(dict.fromkeys(stretch + part))
        else:
            last, stretch = stretch + part, ""
            yield last
    yield stretch


def _ids(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids
