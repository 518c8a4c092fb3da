"""Text as one flat token array, and the windows around a word that are gathered from it."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fastfs import ops
from fastfs.errors import InputError

ABSENT = -1  # a slot past the line's end, a word with no vector, or the masked word itself
_BREAK = 0  # the token between two lines
_PASSAGE = 1000  # tokens, so that a corpus on a single line can be divided too
_CHUNK = 1 << 22  # tokens in one pass, to bound the int64 copies that numpy makes


def offsets_of(lengths: Tensor) -> Tensor:
    """The offsets [n + 1] at which runs of these `lengths` [n] start and end."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def mean_pool(table: Tensor, offsets: Tensor, ids: Tensor | None = None) -> Tensor:
    """The mean of each run of `table`'s rows, or of the rows `ids`; zeros for an empty run."""
    scores = table.new_zeros(len(table if ids is None else ids))
    return ops.attention_pool(table, scores, offsets, ids=ids)


def join_runs(tokens: list[str], pieces: list[str], word: str) -> list[str]:
    """`tokens` with `word` in place of each run of `pieces`, from the left."""
    joined, place = [], 0
    while place < len(tokens):
        found = pieces and tokens[place : place + len(pieces)] == pieces
        joined.append(word if found else tokens[place])
        place += len(pieces) if found else 1
    return joined


@dataclass(frozen=True)
class Contexts:
    """A batch of words, each with its own number of contexts, which may be none.

    The int64 `ids` [contexts, 2 * radius] hold rows of the vector table, or -1: the left window,
    then the right one. Word `i` has the spelling `spellings[i]`, which is empty if it is unknown.
    It owns contexts `offsets[i]:offsets[i + 1]`, with `offsets` [words + 1].
    """

    spellings: Sequence[str]
    ids: Tensor
    offsets: Tensor

    def __post_init__(self) -> None:
        if not (isinstance(self.ids, Tensor) and self.ids.ndim == 2):
            raise InputError("`ids=` must be a tensor [contexts, 2 * radius]")
        if isinstance(self.spellings, str) or not isinstance(self.spellings, Sized):
            raise InputError("`spellings=` must be a list of words")
        if not (isinstance(self.offsets, Tensor) and self.offsets.ndim == 1):
            raise InputError("`offsets=` must be a tensor [words + 1]")

    def __len__(self) -> int:
        return len(self.spellings)

    @property
    def shots(self) -> Tensor:
        """How many contexts each word has, [words]."""
        return self.offsets.diff()

    @property
    def owners(self) -> Tensor:
        """Internal: the word of each context, [contexts]."""
        return torch.repeat_interleave(self.shots, output_size=len(self.ids))

    @property
    def ranks(self) -> Tensor:
        """Internal: each context's place among its word's, [contexts]."""
        return torch.arange(len(self.ids), device=self.ids.device) - self.offsets[self.owners]

    def to(self, device: torch.device | str) -> "Contexts":
        """The same contexts on another device."""
        return replace(self, ids=self.ids.to(device), offsets=self.offsets.to(device))

    def keep(self, mask: Tensor) -> "Contexts":
        """Internal: the same words, with the contexts where `mask` [contexts] is true."""
        return Contexts(self.spellings, self.ids[mask], offsets_of(mask.long())[self.offsets])

    def first(self, shots: int | Tensor) -> "Contexts":
        """The same words with at most `shots` contexts each: a number, or a tensor [words]."""
        return self.keep(self.ranks < (shots[self.owners] if isinstance(shots, Tensor) else shots))

    def crop(self, radius: int) -> "Contexts":
        """The windows at exactly `radius` slots per side, less those left with no known word."""
        margin = radius - self.ids.shape[1] // 2
        ids = torch.nn.functional.pad(self.ids, (margin, margin), value=ABSENT)
        return replace(self, ids=ids).keep((ids != ABSENT).any(1))

    def tokens(self) -> tuple[Tensor, Tensor]:
        """The ids [T] of the known tokens, and each word's offsets [words + 1] into them."""
        present = self.ids != ABSENT
        return self.ids[present], offsets_of(present.sum(1))[self.offsets]

    def batches(self, size: int) -> Iterator["Contexts"]:
        """These words in order, `size` at a time."""
        for start in range(0, len(self), size):
            offsets = self.offsets[start : start + size + 1]
            ids = self.ids[offsets[0] : offsets[-1]]
            yield Contexts(self.spellings[start : start + size], ids, offsets - offsets[0])


class TextIndex:
    """Tokenised lines at 4 bytes a token. A *type* is a distinct token, numbered as first seen."""

    def __init__(self, lines: Iterable[Iterable[str]]) -> None:
        numbering: defaultdict[str, int] = defaultdict()
        numbering.default_factory = numbering.__len__
        tokens = array("i", [numbering["\n"]])
        for line in lines:
            tokens.extend(map(numbering.__getitem__, line))
            tokens.append(_BREAK)
        self.type_of = dict(numbering)
        self.types = list(numbering)
        self.tokens = np.frombuffer(tokens, dtype=np.int32)

    @cached_property
    def counts(self) -> np.ndarray:
        """Occurrences of each type; line breaks count for nothing."""
        counts = np.zeros(len(self.types), dtype=np.int64)
        for start in range(0, len(self.tokens), _CHUNK):
            counts += np.bincount(self.tokens[start : start + _CHUNK], minlength=len(counts))
        counts[_BREAK] = 0
        return counts

    def count(self, word: str) -> int:
        return int(self.counts[self.type_of.get(word, _BREAK)])

    @cached_property
    def _breaks(self) -> np.ndarray:
        return np.flatnonzero(self.tokens == _BREAK)

    def lines(self, numbers: Iterable[int] | None = None) -> Iterator[list[str]]:
        """Every line, or those of `numbers`, which count from 0."""
        for number in range(len(self._breaks) - 1) if numbers is None else numbers:
            line = self.tokens[self._breaks[number] + 1 : self._breaks[number + 1]]
            yield [self.types[token] for token in line.tolist()]

    def passages(self) -> "TextIndex":
        """The same text, with a break after every `_PASSAGE` tokens of a longer line."""
        long = np.flatnonzero(np.diff(self._breaks) > _PASSAGE + 1)
        starts, ends = self._breaks[long] + 1 + _PASSAGE, self._breaks[long + 1]
        cuts = [cut for span in zip(starts, ends, strict=True) for cut in range(*span, _PASSAGE)]
        return self._with(np.insert(self.tokens, cuts, _BREAK)) if cuts else self

    def line_hashes(self) -> np.ndarray:
        """An int32 for each line, which depends only on its words."""
        spelled = (word.encode("utf-8", "surrogatepass") for word in self.types)
        digests = (hashlib.blake2b(word, digest_size=4).digest() for word in spelled)
        hashes = np.frombuffer(b"".join(digests), "<i4")
        return np.add.reduceat(hashes[self.tokens[1:]], self._breaks[:-1], dtype=np.int32)

    def only(self, lines: np.ndarray) -> "TextIndex":
        """The lines where the mask `lines` is true."""
        return self._with(self.tokens[np.r_[True, lines.repeat(np.diff(self._breaks))]])

    def _with(self, tokens: np.ndarray) -> "TextIndex":
        other = TextIndex([])
        other.type_of, other.types, other.tokens = self.type_of, self.types, tokens
        return other

    def rows(self, index: Mapping[str, int]) -> np.ndarray:
        """Each type's row in a vector table, or -1."""
        return np.array([ABSENT, *(index.get(word, ABSENT) for word in self.types[1:])], np.int64)

    def excerpt(self, pieces: list[str], word: str) -> "TextIndex":
        """The lines that hold the tokens `pieces` in a row, with each such run as one `word`."""
        if not all(map(self.count, pieces)):
            return TextIndex([])
        starts = np.flatnonzero(self.tokens == self.type_of[pieces[0]])
        for step, piece in enumerate(pieces[1:], 1):
            starts = starts[self.tokens[starts + step] == self.type_of[piece]]
        lines = self.lines(np.unique(self._breaks.searchsorted(starts)) - 1)
        return TextIndex(join_runs(line, pieces, word) for line in lines)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.tokens.data)
        digest.update(repr(self.types).encode())
        return digest.hexdigest()[:16]

    def find(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Every position of the distinct `words`, in order, and which of them stands there."""
        label_of = np.full(len(self.types), -1, dtype=np.int32)
        label_of[[self.type_of[word] for word in words]] = np.arange(len(words))
        positions = np.flatnonzero((label_of >= 0)[self.tokens])
        return positions, label_of[self.tokens[positions]]

    def spread(self, words: Sequence[str], limit: int) -> tuple[np.ndarray, Tensor]:
        """Up to `limit` evenly spaced positions of each word, word by word, and their offsets."""
        positions, labels = self.find(words)
        counts = np.bincount(labels, minlength=len(words))
        shots = np.minimum(counts, limit)
        offsets = offsets_of(torch.from_numpy(shots))
        owners = np.repeat(np.arange(len(words)), shots)
        ranks = np.arange(len(owners)) - offsets.numpy()[owners]
        chosen = (counts.cumsum() - counts)[owners] + ranks * counts[owners] // shots[owners]
        return positions[np.argsort(labels, kind="stable")[chosen]], offsets

    def around(self, positions: np.ndarray, radius: int) -> np.ndarray:
        """Types [positions, 2 * radius] on both sides; from the line's end on, line breaks."""
        steps = np.arange(1, radius + 1)
        sides = self.tokens.take(positions[:, None, None] + np.stack([-steps, steps]), mode="clip")
        sides *= np.logical_and.accumulate(sides != _BREAK, axis=2)
        return np.concatenate([sides[:, 0, ::-1], sides[:, 1]], axis=1)

    def windows(self, positions: np.ndarray, radius: int, rows: np.ndarray) -> Tensor:
        """`Contexts.ids` for these positions; a word is masked everywhere in its own window."""
        ids = rows[self.around(positions, radius)]
        ids[ids == rows[self.tokens[positions], None]] = ABSENT
        return torch.from_numpy(ids)

    def contexts(
        self, words: Sequence[str], index: Mapping[str, int], *, radius: int, limit: int
    ) -> Contexts:
        positions, offsets = self.spread(words, limit)
        return Contexts(words, self.windows(positions, radius, self.rows(index)), offsets)
