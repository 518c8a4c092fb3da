"""Finding the texts that a model cannot read whole, and cutting them into windows."""

from itertools import pairwise
from typing import Any

_ADDED = 8  # a text has at most this many more tokens than bytes


def uncut(tokenizer: Any) -> Any:
    """A copy that neither pads nor truncates."""
    copy = type(tokenizer).from_str(tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy


def too_long(tokenizer: Any, texts: list[str], limit: int) -> set[int]:
    """The places of the texts with over `limit` tokens. Without a tokenizer, none is known."""
    rows = [row for row, text in enumerate(texts) if len(text.encode()) + _ADDED > limit]
    if tokenizer is None or not rows:
        return set()
    encodings = tokenizer.encode_batch_fast([texts[row] for row in rows])
    return {row for row, each in zip(rows, encodings, strict=True) if len(each) > limit}


def split(tokenizer: Any, texts: list[str], size: int) -> list[list[str]]:
    """Each text in parts of equally many tokens, `size` at most."""
    found = []
    for text, tokens in zip(
        texts, tokenizer.encode_batch(texts, add_special_tokens=False), strict=True
    ):
        parts, offsets = max(1, -(-len(tokens) // size)), tokens.offsets
        cuts = (offsets[len(offsets) * part // parts][0] for part in range(1, parts))
        found.append([text[start:end] for start, end in pairwise([0, *cuts, len(text)])])
    return found
