"""The downstream evaluation: one tagger a method, with only the unknown words' vectors changed."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastfs.episodes.training.loop import copy_weights
from fastfs.oov.benchmarks.baselines import RADIUS
from fastfs.oov.benchmarks.conll import Sentence, read_splits
from fastfs.oov.benchmarks.intrinsic import Benchmark, Predictor, Setup
from fastfs.oov.benchmarks.scores import Score
from fastfs.oov.benchmarks.tagger import Tagger
from fastfs.oov.contexts import TextIndex
from fastfs.oov.hice.training import seeded
from fastfs.storage import PathLike

_Batch = tuple[Tensor, ...]  # types and tags, each [sentences, length]
BATCH, STEPS, MAX_EPOCHS, RATE, CONTEXTS = 32, 1000, 25, 8e-3, 16


def entities(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(start, end, kind) of each entity. As in conlleval, a stray I- tag begins one."""
    found: set[tuple[int, int, str]] = set()
    start, kind = 0, None
    for place, tag in enumerate([*tags, "O"]):
        if kind is not None and tag != f"I-{kind}":
            found.add((start, place, kind))
            kind = None
        if kind is None and tag != "O":
            start, kind = place, tag[2:]
    return found


def f1(counts: np.ndarray) -> float:
    """F1 from each sentence's (right, predicted, true). If every tag is an item, it is accuracy."""
    right, predicted, true = counts.sum(0)
    return 2 * right / max(predicted + true, 1)


class Tagging(Benchmark):
    """Entity F1 where the tags are B-, I- and O; accuracy otherwise."""

    def __init__(self, setup: Setup, path: PathLike) -> None:
        self.space, self.seed, self.device = setup.space, setup.seed, torch.device(setup.device)
        space, parts = setup.space, read_splits(path, setup.encoding)
        self.text = TextIndex([token for token, _ in s] for part in parts for s in part)
        self.tags = sorted({tag for part in parts for s in part for _, tag in s})
        others = [tag for tag in self.tags if tag != "O" and tag[:2] not in ("B-", "I-")]
        self.has_entities = not others
        if others and any(tag.startswith("B-") for tag in self.tags):
            message = f"{path} has the tag {others[0]!r}, so its score is accuracy, not entity F1"
            warnings.warn(message, stacklevel=3)
        self.train, self.dev, self.test = map(self._batches, parts)
        self.words = [word for word in self.text.types[1:] if word not in space.index]
        self.contexts = self.text.contexts(self.words, space.index, radius=RADIUS, limit=CONTEXTS)
        unknown = np.mean([token not in space.index for s in parts[2] for token, _ in s])
        self.summary = (
            f"{len(parts[0]):,} training and {len(parts[2]):,} test sentences; "
            f"{unknown:.1%} of the test tokens are unknown"
        )

    def _batches(self, sentences: list[Sentence]) -> list[_Batch]:
        number = {tag: i for i, tag in enumerate(self.tags)}
        by_length: dict[int, list[list[tuple[int, int]]]] = {}
        for sentence in sentences:
            coded = [(self.text.type_of[token], number[tag]) for token, tag in sentence]
            by_length.setdefault(len(sentence), []).append(coded)
        groups = (torch.tensor(group, device=self.device) for group in by_length.values())
        return [part.unbind(2) for group in groups for part in group.split(BATCH)]

    def score(self, predict: Predictor) -> dict[str, Score]:
        vectors = self.space.table[self.text.rows(self.space.index)]
        if self.words:
            unknown = [self.text.type_of[word] for word in self.words]
            vectors[unknown] = self.space.rescale(predict(self.contexts))
        vectors = ((vectors - self.space.table.mean(0)) / self.space.table.std()).to(self.device)
        return {"F1" if self.has_entities else "accuracy": Score.of(self._run(vectors), f1)}

    @torch.enable_grad()
    def _run(self, vectors: Tensor) -> np.ndarray:
        """Train a tagger; the test counts of the epoch that does best on the development part."""
        epochs = min(max(STEPS // len(self.train), 2), MAX_EPOCHS)
        with seeded(self.seed, self.device):
            tagger = Tagger(vectors.shape[1], len(self.tags)).to(self.device)
            optimizer = torch.optim.Adam(tagger.parameters(), fused=True)
            best, best_state, steps = -1.0, {}, epochs * len(self.train)
            for epoch in range(epochs):
                tagger.train()
                order = torch.randperm(len(self.train)).tolist()
                for step, place in enumerate(order, epoch * len(order)):
                    types, tags = self.train[place]
                    optimizer.param_groups[0]["lr"] = RATE * (1 - step / steps)
                    optimizer.zero_grad()
                    (tagger.crf.loss(tagger(vectors[types]), tags) / BATCH).backward()
                    torch.nn.utils.clip_grad_norm_(tagger.parameters(), 5.0, foreach=True)
                    optimizer.step()
                if epoch < epochs // 2:
                    continue
                if (reached := f1(self._count(tagger, vectors, self.dev))) >= best:
                    best, best_state = reached, copy_weights(tagger)
        tagger.load_state_dict(best_state)
        return self._count(tagger, vectors, self.test)

    @torch.no_grad()
    def _count(self, tagger: Tagger, vectors: Tensor, batches: list[_Batch]) -> np.ndarray:
        tagger.eval()
        counts = []
        for types, tags in batches:
            decoded = tagger.crf.decode(tagger(vectors[types]))
            for pair in zip(decoded.tolist(), tags.tolist(), strict=True):
                predicted, true = map(self._items, pair)
                counts.append((len(predicted & true), len(predicted), len(true)))
        return np.array(counts)

    def _items(self, tags: list[int]) -> set:
        names = [self.tags[tag] for tag in tags]
        return entities(names) if self.has_entities else set(enumerate(names))
