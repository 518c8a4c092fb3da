"""A synthetic data set: each class has a few words of its own among common filler."""

import json
import random

import torch

from fastfs.text import Vectors

CLASSES, ROWS, WIDTH = 15, 20, 16
FILLER = [f"filler{i}" for i in range(12)]


def write_topics(folder, *, seed=0):
    """Writes data.jsonl, splits.json and vectors.txt; the vectors do not depend on `seed`."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(0)
    words = [[f"topic{label}word{i}" for i in range(6)] for label in range(CLASSES)]
    centres = torch.randn(CLASSES, 1, WIDTH, generator=generator)
    topical = (centres + torch.randn(CLASSES, 6, WIDTH, generator=generator) / 2).flatten(0, 1)
    table = torch.cat([topical, 2 * torch.randn(len(FILLER), WIDTH, generator=generator)])
    names = [word for group in words for word in group] + FILLER
    Vectors(names, table).save_word2vec(folder / "vectors.txt")
    with open(folder / "data.jsonl", "w") as file:
        for label in list(range(CLASSES)) * ROWS:
            tokens = rng.choices(words[label], k=2) + rng.choices(FILLER, k=rng.randint(1, 9))
            rng.shuffle(tokens)
            print(json.dumps({"text": " ".join(tokens), "label": label}), file=file)
    parts = {"train": [*range(5)], "val": [*range(5, 10)], "test": [*range(10, 15)]}
    (folder / "splits.json").write_text(json.dumps(parts))
    return folder
