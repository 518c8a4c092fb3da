"""From spellings to vectors, by hashed character n-grams that are fitted to a whole table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.oov.contexts import offsets_of

SHORTEST, LONGEST = 3, 7  # characters, with a mark at each end of the word
MAX_CHARACTERS = 64  # of a word that are read
RIDGE, ITERATIONS = 0.7, 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Ngrams:
    """The n-grams of some words, word by word. Each field is [n-grams]."""

    hashes: np.ndarray  # uint64, the same on every machine
    owners: np.ndarray
    starts: np.ndarray  # 0 is the opening mark
    lengths: np.ndarray
    sizes: np.ndarray  # of the whole word, with its marks

    @classmethod
    def of(cls, words: Sequence[str], longest: int = LONGEST, edges: int = 0) -> "Ngrams":
        """The n-grams of `words`. Those that begin or end a word may be as long as `edges`."""
        marked = [f"\x02{word[:MAX_CHARACTERS]}\x03" for word in words]
        sizes = np.fromiter(map(len, marked), np.int64, len(marked))
        codes = np.frombuffer("".join(marked).encode("utf-32-le", "surrogatepass"), "<u4")
        owners = np.repeat(np.arange(len(words)), sizes)
        places = np.arange(len(codes))
        room = sizes.cumsum()[owners] - places  # characters from here to the word's end
        starts, rolling, found = sizes[owners] - room, np.zeros(len(codes), np.uint64), []
        for length in range(1, max(longest, edges) + 1):
            fits = room[places] >= length
            places = places[fits]
            rolling = (rolling[fits] + codes[places + length - 1]) * _MULTIPLIER
            rolling ^= rolling >> np.uint64(29)
            if length >= SHORTEST:
                kept = (length <= longest) | (starts[places] == 0) | (room[places] == length)
                found.append((rolling[kept], places[kept], np.full(kept.sum(), length)))
        hashes, places, lengths = map(np.concatenate, zip(*found, strict=True))
        order = places.argsort(kind="stable")
        places = places[order]
        owners = owners[places]
        return cls(hashes[order], owners, starts[places], lengths[order], sizes[owners])


def _sparse_product(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, height: int
) -> Callable[[Tensor], Tensor]:
    """A function that multiplies the sparse matrix with these entries by a dense one."""
    order = np.argsort(rows, kind="stable")
    starts = offsets_of(torch.from_numpy(np.bincount(rows, minlength=height)))[:-1]
    ids, weights = torch.from_numpy(columns[order]), torch.from_numpy(values[order])
    return lambda dense: F.embedding_bag(ids, dense, starts, mode="sum", per_sample_weights=weights)


class SpellingMap:
    """Ridge regression from the n-grams of `words` to their rows of `table` [words, dim].

    It is solved in the dual, by conjugate gradients, so it holds one row for each word and none
    for an n-gram. A word of the fit gets nearly its own row back. Whatever learns how far to
    trust the spelling must therefore do so on words that were left out.
    """

    def __init__(self, words: Sequence[str], table: Tensor, iterations: int = ITERATIONS) -> None:
        table, grams = table.detach().float().cpu(), Ngrams.of(words)
        self.mean, self._owners = table.mean(0), grams.owners
        self._hashes, self._kinds, self._counts = np.unique(
            grams.hashes, return_inverse=True, return_counts=True
        )
        self._values = _feature_values(grams.owners, self._counts[self._kinds])
        self._dual = self._solve(table - self.mean, iterations)

    def __call__(self, words: Sequence[str]) -> Tensor:
        """Vectors [words, dim] on the CPU. A word with no known n-gram gets the table's `mean`."""
        grams = Ngrams.of(words)
        known = np.isin(grams.hashes, self._hashes)
        kinds = self._hashes.searchsorted(grams.hashes[known])
        counts = np.ones(len(known))
        counts[known] = self._counts[kinds]
        values = _feature_values(grams.owners, counts)[known]
        needed, columns = np.unique(kinds, return_inverse=True)
        used = np.isin(self._kinds, needed)
        rows = needed.searchsorted(self._kinds[used])
        holders = _sparse_product(rows, self._owners[used], self._values[used], len(needed))
        features = _sparse_product(grams.owners[known], columns, values, len(words))
        return self.mean + features(holders(self._dual))

    def _solve(self, targets: Tensor, iterations: int) -> Tensor:
        """Solve (X X^T + RIDGE I) dual = targets. An n-gram of one word adds to the diagonal."""
        common = self._counts > 1
        shared, words = common[self._kinds], len(targets)
        own = np.bincount(self._owners[~shared], self._values[~shared] ** 2, words)
        diagonal = torch.from_numpy(own + RIDGE).float()[:, None]
        kinds = (common.cumsum() - 1)[self._kinds[shared]]
        owners, values = self._owners[shared], self._values[shared]
        holders = _sparse_product(kinds, owners, values, int(common.sum()))
        features = _sparse_product(owners, kinds, values, words)
        dual, residual, direction = torch.zeros_like(targets), targets.clone(), targets.clone()
        size, tiny = residual.square().sum(0), torch.finfo(targets.dtype).tiny
        for _ in range(iterations):
            product = features(holders(direction)).addcmul_(direction, diagonal)
            step = size / (direction * product).sum(0).clamp_min(tiny)
            dual.addcmul_(direction, step)
            earlier, size = size, residual.addcmul_(product, -step).square().sum(0)
            direction.mul_(size / earlier.clamp_min(tiny)).add_(residual)
        return dual


def _feature_values(owners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each word's features have length 1. Common n-grams weigh less, which speeds the solver."""
    values = counts**-0.15
    return (values / np.sqrt(np.bincount(owners, values**2))[owners]).astype(np.float32)
