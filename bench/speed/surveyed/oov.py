"""Vectors for unseen words, and new tokens."""

from collections import Counter, defaultdict
from copy import deepcopy
from functools import partial

import torch
from transformers import AutoModel, AutoTokenizer

from bench.speed import hice
from bench.speed.surveyed import Case, labelled_texts, word_vectors
from fastfs import oov
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL as MODEL
from fastfs.oov.hice.synthetic import synthetic_episodes
from fastfs.oov.hice.targets import Draws


def unknown_words(texts, index):
    return Counter(word for text in texts for word in text.lower().split() if word not in index)


def context_means(texts, index, table):
    """The additive baseline: an unknown word is the mean of the known words around it."""
    around = defaultdict(list)
    for words in (text.lower().split() for text in texts):
        rows = [index[word] for word in words if word in index]
        for word in set(words).difference(index):
            around[word] += rows
    return {word: table[rows].mean(0) for word, rows in around.items()}


def with_mean_tokens(model, tokenizer, words):
    tokenizer.add_tokens(words)
    model.resize_token_embeddings(len(tokenizer))


def cases(large, folder):
    batch = 128 if large else 8
    episodes = synthetic_episodes(hice.WORDS, Draws(batch=batch, shots=10))
    for name, training in (("HiCE's training step", True), ("HiCE.forward", False)):
        models = [hice.build(form) for form in ("fastfs", "packed")]
        ours, theirs = (hice.step(m, hice.draw(m, episodes, "mixed"), training) for m in models)
        yield Case(f"{name}, no n-grams", f"{batch} words", ours, "packed PyTorch", theirs)

    corpus, _ = labelled_texts(10_000 if large else 1000, 20, length=20)
    texts, vectors = corpus[: None if large else 10], word_vectors(20_000 if large else 2000, 100)
    index, size = {word: row for row, word in enumerate(vectors.words)}, f"{len(texts):,} texts"
    train = partial(oov.train, corpus, vectors=vectors, max_steps=10)
    yield Case("oov.train", f"{len(corpus):,} texts, 10 steps", train)
    model = train()
    yield Case(
        "oov.adapt",
        f"{len(corpus):,} texts, 2 steps",
        lambda: oov.adapt(model, corpus, max_steps=2),
    )
    yield Case(
        "Embedder.new_words",
        size,
        lambda: model.new_words(texts),
        "Counter",
        lambda: unknown_words(texts, index),
    )
    means = "means of contexts", lambda: context_means(texts, index, vectors.table)
    yield Case("Embedder.embed", size, lambda: model.embed(texts), *means)
    word = next(iter(model.new_words(texts)))
    yield Case("Embedder.explain", size, lambda: model.explain(texts, word), *means)
    save = partial(model.save, folder / "model")
    yield Case(
        "Embedder.save",
        f"{len(index):,} words",
        save,
        "torch.save",
        lambda: torch.save(vectors.table, folder / "table"),
    )
    save()
    yield Case(
        "Embedder.load",
        f"{len(index):,} words",
        lambda: oov.Embedder.load(folder / "model"),
    )

    pretrained = AutoModel.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    words = [f"zq{row}vix" for row in range(20 if large else 1)]
    uses = [f"{text} {words[row % len(words)]}" for row, text in enumerate(texts[:200])]
    yield Case(
        "oov.add_tokens",
        f"{len(words)} word(s)",
        lambda: oov.add_tokens(*deepcopy(pretrained), words, uses),
        "resize_token_embeddings",
        lambda: with_mean_tokens(*deepcopy(pretrained), words),
    )
