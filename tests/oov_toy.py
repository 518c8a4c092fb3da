"""A toy language for the HiCE tests: a sentence keeps to one topic, and so does a word's ending."""

import functools
from dataclasses import replace

import numpy as np
import torch

from fastfs import oov
from fastfs.text import Vectors

ENDINGS = ["ax", "ole", "ium", "ёж", "esque", "ny"]
TOPIC_SIZE, DIM = 40, 10
TOPICS = [
    [f"{'bcdfghjk'[i % 8]}{'aeiou'[i // 8]}{ending}" for i in range(TOPIC_SIZE)]
    for ending in ENDINGS
]
TINY = oov.HiCEConfig(radius=4, heads=3)


def vectors(seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(len(TOPICS), 1, DIM))
    table = 0.5 + centres + 0.25 * random.normal(size=(len(TOPICS), TOPIC_SIZE, DIM))
    return Vectors([word for topic in TOPICS for word in topic], table.reshape(-1, DIM))


def sentence(topic, random, length=8):
    return [TOPICS[topic][i] for i in random.integers(0, TOPIC_SIZE, length)]


def corpus(lines=1200, seed=0):
    random = np.random.default_rng(seed)
    return [sentence(line % len(TOPICS), random) for line in range(lines)]


def shifted_corpus(lines=900):
    """Another domain, in which a word stands among words of the next topic."""
    random = np.random.default_rng(1)
    return [
        sentence(line % 6, random, 1) + sentence((line + 1) % 6, random, 1)
        for line in range(lines * 3)
    ]


def uses(word, topic, count=3):
    random = np.random.default_rng(topic)
    halves = [(sentence(topic, random, 3), sentence(topic, random, 3)) for _ in range(count)]
    return [" ".join([*left, word, *right]) for left, right in halves]


def topic_of(model, vector):
    nearest = torch.cosine_similarity(model.vectors.table, vector[None]).argmax()
    return int(nearest) // TOPIC_SIZE


def train(**options):
    defaults = {"vectors": vectors(), "config": TINY, "max_steps": 6, "batch": 24, "rate": 2e-2}
    return oov.train(corpus(), **{**defaults, "shots": (1, 4), **options})


def same_weights(one, other):
    return all(map(torch.equal, one.network.parameters(), other.network.parameters()))


def interrupt_at(last):
    def progress(step, note):
        if step == last:
            raise KeyboardInterrupt

    return progress


@functools.cache
def trained():
    return train(max_steps=150)


@functools.cache
def trained_without_ngrams():
    return train(config=replace(TINY, ngrams=False, filters=8), max_steps=150)
