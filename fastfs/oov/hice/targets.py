"""Which words are trained on, and their episodes: a word is a class, an occurrence a row."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fastfs.episodes import EpisodeSampler
from fastfs.errors import InputError
from fastfs.oov.contexts import Contexts, TextIndex, offsets_of

MAX_COUNT = 1 << 16  # words more frequent than this are nothing like an unknown word
TEST, VALIDATION = range(10), range(10, 13)  # buckets; the others train


def bucket(word: str) -> int:
    """A word's place in the split, 0 to 99. It is the same in every corpus and for every seed."""
    return zlib.crc32(word.lower().encode()) % 100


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
            "more: give more text, lower --min-count and --shots, or check that the vectors are "
            "for this language"
        )
    words.sort(key=bucket)
    own = sum(bucket(word) in VALIDATION for word in words)
    held = min(max(own, min(200, len(words) // 7), 1), len(words) - 1)
    return words[held:], words[:held]


class Episodes:
    """Draws words with `shots` contexts each. A draw is a pure function of the seed and step."""

    def __init__(
        self,
        words: Sequence[str],
        index: Mapping[str, int],
        labels: Tensor,
        gather: Callable[[np.ndarray], Tensor],
        *,
        batch: int,
        shots: int,
        seed: int,
    ) -> None:
        """`labels` gives each occurrence's word, and `gather` maps occurrences to windows."""
        self.words, self.shots, self.seed, self._gather = words, shots, seed, gather
        self.batch = min(batch, len(words))
        self._rows = np.array([index[word] for word in words])
        self._sampler = EpisodeSampler(labels, way=self.batch, shot=shots, query=0, seed=seed)

    @classmethod
    def of_text(
        cls,
        text: TextIndex,
        words: Sequence[str],
        index: Mapping[str, int],
        *,
        radius: int,
        batch: int,
        shots: int,
        seed: int,
    ) -> "Episodes":
        positions, labels = text.find(words)
        rows = text.rows(index)

        def gather(occurrences: np.ndarray) -> Tensor:
            return text.windows(positions[occurrences], radius, rows)

        return cls(
            words, index, torch.from_numpy(labels), gather, batch=batch, shots=shots, seed=seed
        )

    @classmethod
    def of_contexts(
        cls, contexts: Contexts, index: Mapping[str, int], *, batch: int, seed: int
    ) -> "Episodes":
        """From windows that were gathered earlier."""
        words, shots = contexts.spellings, int(contexts.shots.min())
        gather = contexts.ids.__getitem__
        return cls(words, index, contexts.owners, gather, batch=batch, shots=shots, seed=seed)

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
            contexts = Contexts(spellings, self._gather(occurrences), offsets)
            return contexts, torch.from_numpy(self._rows[classes])
