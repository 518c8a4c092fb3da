"""Which words are trained on, and their episodes: a word is a class, an occurrence a row."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastfs.arguments import at_least
from fastfs.episodes import EpisodeSampler
from fastfs.errors import InputError
from fastfs.oov.contexts import Contexts, TextIndex, offsets_of

MAX_COUNT = 1 << 16  # words more frequent than this are nothing like an unknown word
TEST, VALIDATION = range(10), range(10, 13)  # buckets; the others train


def bucket(word: str) -> int:
    """A word's place in the split, 0 to 99. It is the same in every corpus and for every seed."""
    return zlib.crc32(word.lower().encode("utf-8", "surrogatepass")) % 100


def well_observed(text: TextIndex, index: Mapping[str, int], min_count: int) -> list[str]:
    """The words that have a vector and occur `min_count` to `MAX_COUNT` times, sorted."""
    types = np.flatnonzero((text.counts >= max(min_count, 1)) & (text.counts <= MAX_COUNT))
    return sorted(word for word in map(text.types.__getitem__, types) if word in index)


def split_targets(
    text: TextIndex, index: Mapping[str, int], min_count: int, excluded: Collection[str]
) -> tuple[list[str], list[str]]:
    """Training and validation words. A small corpus lends validation a seventh of its words."""
    words = well_observed(text, index, min_count)
    words = [word for word in words if bucket(word) not in TEST and word.lower() not in excluded]
    if len(words) < 2:
        raise InputError(
            f"only {len(words)} words of the text have a vector and occur {min_count} times or "
            "more: give more text, lower `min_count=` (and in training the shots), or check that "
            "the vectors are for this language"
        )
    words.sort(key=bucket)
    own = sum(bucket(word) in VALIDATION for word in words)
    held = min(max(own, min(200, len(words) // 7), 1), len(words) - 1)
    return words[held:], words[:held]


def unseen_by_fasttext(text: TextIndex, index: Mapping[str, int], hidden: Set[str]) -> set[str]:
    """Words that are evaluated. FastText would otherwise learn them from all their contexts."""
    # Rare words too, as they may be evaluated on another text.
    observed = well_observed(text, index, 1)
    return {word for word in observed if bucket(word) in (*TEST, *VALIDATION)} | hidden


def shown_to_ngrams(words: Sequence[str], excluded: Set[str]) -> list[str]:
    """`words`, with "" in place of each that is for testing or validation, or is excluded."""
    return ["" if bucket(w) < VALIDATION.stop or w.lower() in excluded else w for w in words]


@dataclass(frozen=True)
class Draws:
    """An episode's size: `batch` words, which each keep from `fewest` to `shots` contexts."""

    batch: int = 64
    fewest: int = 1
    shots: int = 10
    radius: int = 12
    seed: int = 0

    def __post_init__(self) -> None:
        at_least("batch", self.batch, 1)
        at_least("shots", self.shots, at_least("shots", self.fewest, 1))


@dataclass
class Episodes:
    """Draws words with their contexts. A draw is a pure function of the seed and step."""

    words: Sequence[str]
    index: Mapping[str, int]
    labels: Tensor  # each occurrence's word
    gather: Callable[[np.ndarray], Tensor]  # from occurrences to their windows
    draws: Draws

    def __post_init__(self) -> None:
        self.batch, self.shots = min(self.draws.batch, len(self.words)), self.draws.shots
        self._rows = np.array([self.index[word] for word in self.words])
        self._sampler = EpisodeSampler(
            self.labels, way=self.batch, shot=self.shots, query=0, seed=self.draws.seed
        )

    @classmethod
    def of_text(
        cls, text: TextIndex, words: Sequence[str], index: Mapping[str, int], draws: Draws
    ) -> "Episodes":
        (positions, labels), rows = text.find(words), text.rows(index)

        def gather(occurrences: np.ndarray) -> Tensor:
            return text.windows(positions[occurrences], draws.radius, rows)

        return cls(words, index, torch.from_numpy(labels), gather, draws)

    def draw(self, step: int, kept: np.ndarray | None = None) -> tuple[Contexts, Tensor]:
        """Contexts, and the true vectors' table rows. Word `i` keeps `kept[i]` of its shots."""
        with torch.profiler.record_function("hice.sample"):
            episode = self._sampler.sample(step, 1)
        with torch.profiler.record_function("hice.gather"):
            kept = np.full(self.batch, self.shots) if kept is None else kept
            classes, support = episode.classes[0].numpy(), episode.support.numpy()
            occurrences = support.reshape(self.batch, -1)[np.arange(self.shots) < kept[:, None]]
            spellings = [self.words[label] for label in classes.tolist()]
            offsets = offsets_of(torch.from_numpy(kept))
            contexts = Contexts(spellings, self.gather(occurrences), offsets)
            return contexts, torch.from_numpy(self._rows[classes])
