"""The n-gram path: a new word is placed among the known words that share parts of its spelling.

An n-gram's vector is a weighted mean of the known words that hold it. That fit has a closed form,
from which a word's own row can be left out exactly. Training therefore meets every word as if it
were new, and the model stores no table of n-grams.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs import ops
from fastfs.oov.contexts import offsets_of
from fastfs.oov.spelling import MAX_CHARACTERS, Ngrams
from fastfs.ops.tensors import upload

# Saved models depend on these, and on the traits in `NgramIndex.find`.
LONGEST, EDGES = 6, 16  # characters; an n-gram at either end of the word may be longer
HOLDERS = 32  # known words in an n-gram's mean: the first in the table, so the most frequent
TRAITS = 14
COMMON_SHARE = 0.75  # chosen on validation words: more helps similarity ratings, and costs rank
_BLOCK = 1 << 15  # words that are hashed at a time


def unit(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Directions and lengths [..., 1]. Unlike `F.normalize`, it is smooth at zero."""
    lengths = (vectors.square().sum(-1, keepdim=True) + 1e-6).sqrt()
    return vectors / lengths, lengths


@dataclass(frozen=True)
class Matches:
    """The n-grams that some words share with known ones, word by word."""

    rows: Tensor  # [holders], of the table
    weights: Tensor  # [holders]; an n-gram's weighted rows sum to a mean of unit vectors
    holder_offsets: Tensor  # [n-grams + 1]
    traits: Tensor  # [n-grams, TRAITS]
    offsets: Tensor  # [words + 1]


class NgramIndex:
    """Which rows of `table` hold each n-gram, at 8 bytes for each pair. Case is ignored."""

    def __init__(self, words: Sequence[str], table: Tensor) -> None:
        words = [word.lower() for word in words]
        self._numbers = {word: row for row, word in enumerate(words)}
        self._number = np.array([self._numbers[word] for word in words])  # one for all cases
        self._sizes = np.array([min(len(word), MAX_CHARACTERS) + 2 for word in words])
        self._lengths = table.norm(dim=1).clamp_min(1e-12).float().numpy(force=True)
        # An entry is an n-gram's hash, with a row in its low bits.
        self._row_bits = np.uint64((1 << len(words).bit_length()) - 1)
        blocks = []
        for start in range(0, len(words), _BLOCK):
            grams = Ngrams.of(words[start : start + _BLOCK], LONGEST, EDGES)
            blocks.append(grams.hashes & ~self._row_bits | (grams.owners + start).astype(np.uint64))
        self._entries = np.concatenate(blocks)
        self._entries.sort()

    def __deepcopy__(self, memo: dict) -> "NgramIndex":
        return self  # it never changes

    def find(self, words: Sequence[str]) -> Matches:
        """Look up the n-grams of `words`. A word that is in the table does not match itself."""
        words = [word.lower() for word in words]
        grams = Ngrams.of(words, LONGEST, EDGES)
        first = self._entries.searchsorted(grams.hashes & ~self._row_bits)
        counts = self._entries.searchsorted(grams.hashes | self._row_bits, "right") - first
        taken = np.minimum(counts, HOLDERS)
        gram = np.repeat(np.arange(len(taken)), taken)
        places = np.arange(len(gram)) + (first + taken - taken.cumsum())[gram]
        rows = (self._entries[places] & self._row_bits).astype(np.int64)
        own = np.array([self._numbers.get(word, -1) for word in words], np.int64)[grams.owners]
        others = self._number[rows] != own[gram]
        gram, rows = gram[others], rows[others]
        holders = np.bincount(gram, minlength=len(taken))
        counts = np.maximum(counts - taken + holders, 1)

        # A holder weighs more where the n-gram is most of it, and where it is frequent.
        lengths, sizes = grams.lengths[gram], self._sizes[rows]
        covered, rarity = lengths / sizes, np.log((rows + 1) / len(self._sizes) + 1e-3) + 2
        weights = covered**2 * np.exp(-0.3 * rarity)
        weights /= np.bincount(gram, weights, len(taken))[gram]
        of_holders = (covered, weights, rarity, sizes - lengths <= 1)
        before, after = grams.starts, grams.sizes - grams.starts - grams.lengths
        traits = [
            *(np.bincount(gram, weights * each, len(taken)) for each in of_holders),
            *(
                np.log(np.minimum(counts, 1024)) / 3,
                1 / counts,
                grams.lengths / 5,
                grams.sizes / 10,
            ),
            *(before == 0, after == 0, before / grams.sizes, after / grams.sizes),
            *(before + after <= 2, before + after <= 3),
        ]
        found = holders > 0
        return Matches(
            torch.from_numpy(rows),
            torch.from_numpy(weights / self._lengths[rows]).float(),
            offsets_of(torch.from_numpy(holders[found])),
            torch.from_numpy(np.stack(traits, 1)[found]).float(),
            offsets_of(torch.from_numpy(np.bincount(grams.owners[found], minlength=len(words)))),
        )


@dataclass(frozen=True)
class Spelled:
    """What the spellings say before any context is read. It is zeros for a word with no match."""

    means: Tensor  # [n-grams, dim], less the mean of all words
    traits: Tensor  # [n-grams, TRAITS]
    scores: Tensor  # [n-grams]: the more of its holders an n-gram covers, the more it weighs
    offsets: Tensor  # [words + 1]
    guess: Tensor  # [words, dim], of length 1


class NgramPath(nn.Module):
    """Looks up the n-grams' vectors. It has no parameters: the gate learns how to weigh them."""

    common: Tensor

    def __init__(self, words: Sequence[str], table: Tensor) -> None:
        super().__init__()
        self.index = NgramIndex(words, table)
        self.register_buffer("common", F.normalize(table, dim=1).mean(0))

    def forward(self, words: Sequence[str], table: Tensor) -> Spelled:
        found, device = self.index.find(words), table.device
        rows, starts, offsets = upload(device, found.rows, found.holder_offsets, found.offsets)
        weights, traits = (t.to(table.dtype) for t in upload(device, found.weights, found.traits))
        means = F.embedding_bag(rows, table, starts[:-1], mode="sum", per_sample_weights=weights)
        means, scores = means.sub_(self.common), 3 * traits[:, 0]
        guess, _ = unit(ops.attention_pool(means, scores, offsets))
        return Spelled(means, traits, scores, offsets, guess)

    def with_common(self, vectors: Tensor) -> Tensor:
        """Add back some of what all real vectors share, which training for rank takes out."""
        return F.normalize(vectors, dim=1) + COMMON_SHARE * self.common
