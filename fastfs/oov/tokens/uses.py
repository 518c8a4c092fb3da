"""The places where the new words stand in the texts, as windows of token ids."""

from collections.abc import Iterable, Iterator
from itertools import islice

from fastfs.errors import InputTypeError
from fastfs.oov.tokens.vocabulary import Extension
from fastfs.text import hub

RADIUS = 12  # tokens on each side
# The ids to the left and to the right of a word. A new word among them is given in its old pieces.
Use = tuple[list[int], list[int]]


def find_uses(extension: Extension, texts: Iterable[str], limit: int) -> list[list[Use]]:
    """The first `limit` uses of each new token, found as the extended tokenizer will find them."""
    pieces = {row: extension.pieces(word) for word, row in extension.new.items()}
    uses: dict[int, list[Use]] = {row: [] for row in pieces}

    def known(ids: list[int], own: int) -> list[int]:
        return [piece for each in ids if each != own for piece in pieces.get(each, [each])]

    for ids in _encoded(extension, texts):
        for place, row in enumerate(ids):
            if row in uses and len(uses[row]) < limit:
                left, right = ids[max(place - RADIUS, 0) : place], ids[place : place + RADIUS + 1]
                uses[row].append((known(left, row), known(right, row)))
    return list(uses.values())


def _encoded(extension: Extension, texts: Iterable[str]) -> Iterator[list[int]]:
    numbered = enumerate(texts)
    while block := list(islice(numbered, 1024)):
        for place, text in block:
            if not isinstance(text, str):
                raise InputTypeError(f"texts[{place}] must be a string, not {type(text).__name__}")
        with hub.reporting("the tokenizer cannot read the texts"):
            found = extension.after.encode_batch([t for _, t in block], add_special_tokens=False)
        yield from (each.ids for each in found)
