"""Hashes that stand for words, so that a saved table can be looked up but not read as text."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def digests(words: Iterable[str]) -> Tensor:
    """A 64-bit hash of each word: [words] in int64. Saved tables depend on this very hash."""
    encoded = (word.encode("utf-8", "surrogatepass") for word in words)
    hashes = (hashlib.blake2b(each, digest_size=8).digest() for each in encoded)
    numbers = [int.from_bytes(each, "little", signed=True) for each in hashes]
    return torch.tensor(numbers, dtype=torch.int64)


def by_digest(words: Iterable[str], rows: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted digests of `words`, and their `rows` [words,...] in that order."""
    keys, order = digests(words).sort()
    return keys, rows[order]


def find(keys: Tensor, words: Iterable[str]) -> tuple[Tensor, Tensor]:
    """The places of the `words` that the sorted digests `keys` have, and their places in `keys`."""
    wanted = digests(words)
    if not len(keys):
        return wanted[:0], wanted[:0]
    rows = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    places = (keys[rows] == wanted).nonzero()[:, 0]
    return places, rows[places]
