"""The baselines. Each maps `Contexts` to vectors [words, dim], and gives zeros where it cannot.

The default settings are those that bench/accuracy/oov.py chooses on validation words.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.oov import pretrain
from fastfs.oov.contexts import ABSENT, Contexts, TextIndex, mean_pool
from fastfs.oov.space import Space, fit_linear_map

NO_STOP_WORDS = {"radius": 15, "stop_words": 1000}
A_LA_CARTE_RADIUS, A_LA_CARTE_WORDS, A_LA_CARTE_CONTEXTS = 8, 3000, 500
FASTTEXT_WORDS = 8000
RADIUS = 15  # the widest window of any baseline


def context_sums(table: Tensor, contexts: Contexts) -> Tensor:
    """The sum of each context's vectors, averaged over a word's contexts: [words, dim]."""
    ids, offsets = contexts.tokens()
    return mean_pool(table, offsets, ids) * (offsets.diff() / contexts.shots.clamp_min(1))[:, None]


@dataclass
class Additive:
    """The mean context vector, without the corpus's `stop_words` most frequent words."""

    space: Space
    radius: int = 5
    stop_words: int = 0

    def __call__(self, contexts: Contexts) -> Tensor:
        contexts = contexts.crop(self.radius)
        stop = self.space.counts.topk(min(self.stop_words, len(self.space.counts) // 10)).indices
        ids = contexts.ids.masked_fill(torch.isin(contexts.ids, stop), ABSENT)
        ids, offsets = Contexts(contexts.spellings, ids, contexts.offsets).tokens()
        return mean_pool(self.space.table, offsets, ids)


@dataclass
class ALaCarte:
    """A linear map of the context sum (Khodak et al., ACL 2018)."""

    space: Space
    matrix: Tensor
    radius: int = A_LA_CARTE_RADIUS

    @classmethod
    def fit(cls, space: Space, text: TextIndex, words: Sequence[str], *, radius: int) -> "ALaCarte":
        positions, offsets = text.spread(words, A_LA_CARTE_CONTEXTS)
        rows, sums = text.rows(space.index), []
        for start in range(0, len(words), 256):
            part = offsets[start : start + 257]
            ids = text.windows(positions[part[0] : part[-1]], radius, rows)
            sums.append(context_sums(space.table, Contexts([], ids, part - part[0])))
        truth = space.table[space.rows(words)]
        return cls(space, fit_linear_map(torch.cat(sums), truth), radius)

    def __call__(self, contexts: Contexts) -> Tensor:
        return context_sums(self.space.table, contexts.crop(self.radius)) @ self.matrix


@dataclass
class FastText:
    """The mean of a word's subword vectors, mapped into the space."""

    space: Space
    matrix: Tensor | None = None  # a further map

    @classmethod
    def for_rank(cls, space: Space, words: Sequence[str]) -> "FastText":
        """Fit to `words` less the direction that all vectors share, which hides neighbours."""
        truth = space.unit[space.rows(words)]
        common = F.normalize(space.unit.mean(0), dim=0)
        truth = truth - torch.outer(truth @ common, common)
        return cls(space, pretrain.fit_subword_map(space.extras["subwords"], words, truth))

    def __call__(self, contexts: Contexts) -> Tensor:
        means = pretrain.subword_means(self.space.extras["subwords"], contexts.spellings)
        return means if self.matrix is None else means @ self.matrix


class _NegativeSampling:
    """Skip-gram steps on new vectors alone. Words advance together, a context token at a time."""

    def __init__(self, space: Space, negatives: int, seed: int) -> None:
        self.output, self.negatives = space.extras["output"], negatives
        self.counts = space.counts.double().clamp_min(1)
        self.noise = (self.counts**0.75).cumsum(0)
        self.generator = torch.Generator().manual_seed(seed)

    def subsample(self, ids: Tensor, threshold: float, scale: float = 1.0) -> Tensor:
        """Drop frequent words by word2vec's rule, with the chance to stay times `scale`."""
        ratio = threshold / self.counts[ids]
        chance = (ratio.sqrt() + ratio).clamp_max(1) * scale
        return ids.masked_fill(torch.rand(ids.shape, generator=self.generator) >= chance, ABSENT)

    def step(self, vectors: Tensor, words: Tensor, ids: Tensor, rate: Tensor) -> None:
        """Move `vectors[words]` toward the context tokens `ids`, at `rate` [words]."""
        draws = torch.rand(len(ids), self.negatives, generator=self.generator, dtype=torch.double)
        noise = torch.searchsorted(self.noise, draws * self.noise[-1])
        output = F.embedding(torch.cat([ids[:, None], noise], 1), self.output)
        error = -torch.sigmoid((output * vectors[words, None]).sum(2))
        error[:, 0] += 1
        vectors[words] += rate[:, None] * (error[..., None] * output).sum(1)


def _sentences(contexts: Contexts) -> list[tuple[Tensor, Tensor]]:
    """For k = 0, 1, ...: the words that have a k-th context, and those contexts."""
    owners, ranks = contexts.owners, contexts.ranks
    return [(owners[ranks == k], contexts.ids[ranks == k]) for k in ranks.unique()]


@dataclass
class Word2Vec:
    """Skip-gram continued on the word's sentences, with all other vectors frozen."""

    space: Space
    radius: int = 12
    rate: float = 0.4
    epochs: int = 5
    seed: int = 0

    def __call__(self, contexts: Contexts) -> Tensor:
        trainer = _NegativeSampling(self.space, pretrain.NEGATIVES, self.seed)
        threshold = pretrain.SAMPLE * float(self.space.counts.sum())
        vectors = torch.zeros(len(contexts), self.space.table.shape[1])
        sentences = _sentences(contexts.crop(self.radius))
        for epoch in range(self.epochs):
            rate = torch.tensor([self.rate * (1 - epoch / self.epochs)])
            for words, ids in sentences:
                for column in trainer.subsample(ids, threshold).T:
                    known = column != ABSENT
                    trainer.step(vectors, words[known], column[known], rate)
        return vectors


@dataclass
class Nonce2Vec:
    """An additive start, then large steps that soon shrink (Herbelot and Baroni, EMNLP 2017)."""

    space: Space
    rate: float = 6.0
    threshold: float = 10_000  # words counted more often than this are subsampled
    seed: int = 0

    def __call__(self, contexts: Contexts) -> Tensor:
        trainer = _NegativeSampling(self.space, 3, self.seed)
        contexts = contexts.crop(RADIUS)
        start = trainer.subsample(contexts.ids, self.threshold)
        start_sums = context_sums(self.space.table, Contexts([], start, contexts.offsets))
        vectors = start_sums * contexts.shots[:, None]
        steps = torch.zeros(len(contexts))
        for k, (words, ids) in enumerate(_sentences(contexts)):
            radius = max(RADIUS - 5 * k, 3)
            ids = ids[:, RADIUS - radius : RADIUS + radius]
            for column in trainer.subsample(ids, self.threshold, 1.9**-k).T:
                known = column != ABSENT
                moved = words[known]
                trainer.step(vectors, moved, column[known], self.rate * (-steps[moved] / 70).exp())
                steps[moved] += 1
        return vectors
