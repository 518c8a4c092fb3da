"""A training step on random data, for profiles and benchmarks."""

from collections.abc import Callable

import numpy as np
import torch

from fastfs.oov.contexts import TextIndex
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.targets import Draws, Episodes, well_observed
from fastfs.oov.hice.training import Recipe, Training, seeded


def synthetic_episodes(words: int, draws: Draws) -> Episodes:
    """Words of 3 to 14 letters, in lines of 10 to 150 tokens, about as long as paragraphs."""
    random = np.random.default_rng(draws.seed)
    letters = random.integers(97, 123, (words, 14), dtype=np.uint8)
    lengths = random.integers(3, 15, words)
    spelled = np.array([r[:n].tobytes().decode() for r, n in zip(letters, lengths, strict=True)])
    tokens = spelled[random.permutation(words * draws.shots) % words]
    ends = random.integers(10, 151, len(tokens) // 10 + 1).cumsum()
    text = TextIndex(line.tolist() for line in np.split(tokens, ends[ends < len(tokens)]))
    index = {word: row for row, word in enumerate(spelled.tolist())}
    return Episodes.of_text(text, well_observed(text, index, draws.shots), index, draws)


def spellings_of(episodes: Episodes, words: int) -> list[str]:
    """Each row's word, or "" where a later row has the same."""
    word_at = {row: word for word, row in episodes.index.items()}
    return [word_at.get(row, "") for row in range(words)]


def training_step(
    draws: Draws, *, dim: int, words: int, bf16: bool = False, device: torch.device | str = "cpu"
) -> Callable[[], None]:
    """Each call runs one whole step of the default model.

    Its stages are the profiler ranges "hice.sample", gather, encode, aggregate, morphology,
    linear_path, loss, backward and update.
    """
    episodes = synthetic_episodes(words, draws)
    with seeded(draws.seed, torch.device("cpu")):
        model = HiCE(torch.randn(words, dim), words=spellings_of(episodes, words)).to(device)
    run = Training(model, Recipe(bf16=bf16), episodes, episodes, batches=0)
    return lambda: run.advance(run.steps + 1)
