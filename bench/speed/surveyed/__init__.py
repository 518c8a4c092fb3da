"""The cases of bench.speed.survey, by area, and the data that they share.

Each module has `cases(large, folder)`, which yields them. A case is timed before the next is made.
"""

import csv
import random
from functools import cache

import torch

from fastfs.text import Tokenizer, Vectors, read_documents


class Case:
    """A call of fastfs, and any calls of the `alternative`, whose fastest counts."""

    def __init__(self, name, input, ours, alternative="", *theirs, repeated=True):
        self.name, self.input, self.ours = name, input, ours
        self.alternative, self.theirs, self.repeated = alternative, theirs, repeated


@cache
def demo_words():
    """The demo's words, each as often as it occurs."""
    return [word for text in Tokenizer().split(read_documents("demo").texts) for word in text]


def labelled_texts(count, classes, length=14, seed=0):
    """Texts of real words, of which a third come from the class's own thirty."""
    rng, words = random.Random(seed), demo_words()
    own = [random.Random(label).sample(words, 30) for label in range(classes)]
    labels = [row % classes for row in range(count)]
    parts = (
        rng.choices(own[label], k=length // 3) + rng.choices(words, k=length - length // 3)
        for label in labels
    )
    return [" ".join(part) for part in parts], [f"topic {label}" for label in labels]


def write_texts(path, texts, labels):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])


def word_vectors(count, width):
    """Random vectors for nine in ten of the demo's words, and for made-up ones up to `count`."""
    known = [word for row, word in enumerate(dict.fromkeys(demo_words())) if row % 10 < 9]
    words = known + [f"word{row}" for row in range(count - len(known))]
    return Vectors(words, torch.randn(len(words), width))
