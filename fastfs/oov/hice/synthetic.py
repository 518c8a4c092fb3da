"""A training step on random data, for profiles and benchmarks."""

from collections.abc import Callable
from itertools import count

import numpy as np
import torch

from fastfs.oov.contexts import TextIndex
from fastfs.oov.hice.model import HiCE, HiCEConfig
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.optimizer import Optimizer
from fastfs.oov.hice.targets import Episodes, well_observed
from fastfs.oov.hice.training import batch_at, batch_loss, descend, seeded


def synthetic_episodes(
    *, words: int = 20_000, batch: int = 64, shots: int = 10, radius: int = 12, seed: int = 0
) -> Episodes:
    """Words of 3 to 14 letters, in lines of 10 to 150 tokens, about as long as paragraphs."""
    random = np.random.default_rng(seed)
    letters = random.integers(97, 123, (words, 14), dtype=np.uint8)
    lengths = random.integers(3, 15, words)
    spelled = np.array([r[:n].tobytes().decode() for r, n in zip(letters, lengths, strict=True)])
    tokens = spelled[random.permutation(words * shots) % words]
    ends = random.integers(10, 151, len(tokens) // 10 + 1).cumsum()
    text = TextIndex(line.tolist() for line in np.split(tokens, ends[ends < len(tokens)]))
    index = {word: row for row, word in enumerate(spelled.tolist())}
    targets = well_observed(text, index, shots)
    return Episodes.of_text(
        text, targets, index, radius=radius, batch=batch, shots=shots, seed=seed
    )


def training_step(
    *,
    batch: int = 64,
    shots: int = 10,
    dim: int = 100,
    words: int = 20_000,
    config: HiCEConfig | None = None,
    bf16: bool = False,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Callable[[], None]:
    """Each call runs one whole step, with K from 1 to `shots`.

    Its stages are the profiler ranges "hice.sample", gather, encode, aggregate, morphology,
    linear_path, loss, backward and update.
    """
    config = config or HiCEConfig()
    episodes = synthetic_episodes(
        words=words, batch=batch, shots=shots, radius=config.radius, seed=seed
    )
    with seeded(seed, torch.device("cpu")):
        model = HiCE(torch.randn(words, dim), config).to(device)
    optimizer, steps = Optimizer(model, bf16=bf16), count()

    def step() -> None:
        drawn = batch_at(model, episodes, next(steps), 1, hide=True)
        descend(optimizer, batch_loss(model, drawn, Objective(), bf16=bf16), 1e-3)

    return step
