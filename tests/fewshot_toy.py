"""Tickets in a toy language, an encoder that needs no model, and the committed tiny models."""

import random
import zlib
from pathlib import Path

import torch

from fastfs import text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import Schedule

FIXTURES = Path(__file__).parent / "classify" / "fixtures"
SENTENCE_MODEL = FIXTURES / "sentence-model"  # a random BERT of one layer, 16 wide


class BagOfWords:
    """Sums a fixed random vector for each word, and keeps the texts that it was given."""

    def __init__(self):
        self.seen = []

    def encode(self, texts):
        self.seen += texts
        return torch.stack([sum(map(_vector, each.split()), torch.zeros(64)) for each in texts])


class NamedBagOfWords(BagOfWords):
    name, fingerprint = "bag of words", "1"


def _vector(word):
    return torch.randn(64, generator=torch.Generator().manual_seed(zlib.crc32(word.encode())))


def tickets(classes, count, seed=0, noise=2):
    """Each text has two of its class's four words, the label among them, and some filler."""
    rng, texts, labels = random.Random(seed), [], []
    for label in classes:
        own = [str(label), *(f"{label}{ending}" for ending in "xyz")]
        for _ in range(count):
            filler = [f"filler{rng.randrange(200)}" for _ in range(noise)]
            texts.append(" ".join(rng.sample(own, 2) + filler))
            labels.append(label)
    return texts, labels


def topic_tickets(count, seed=0, labels=("zebra", "apple", "mango")):
    """Texts in the words of topics.py, of classes that its split does not train on."""
    rng, rows = random.Random(seed), []
    for topic, label in enumerate(labels, 10):
        for _ in range(count):
            words = [f"topic{topic}word{i}" for i in rng.sample(range(6), 3)]
            rows.append((" ".join([*words, f"filler{rng.randrange(12)}"]), label))
    return [each for each, _ in rows], [label for _, label in rows]


def train_signatures(folder, vectors="vectors.txt", **options):
    """A signature model of the data.jsonl and splits.json in `folder`; gives where it is saved."""
    trained, _ = TrainedModel.train(
        text.read_documents(folder / "data.jsonl"),
        text.read_split(folder / "splits.json"),
        text.open_vectors(folder / vectors),
        task=Task(query=10),
        schedule=Schedule(max_steps=100, learning_rate=0.02),
        **options,
    )
    trained.save(folder / "signatures")
    return folder / "signatures"
