"""Skip-gram and FastText training, both by gensim and with the same settings."""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.errors import InputError
from fastfs.oov.contexts import TextIndex, mean_pool, offsets_of
from fastfs.oov.hice.pace import duration, log
from fastfs.oov.space import Space, fit_linear_map
from fastfs.text import Vectors

WINDOW, SAMPLE, NEGATIVES, MIN_COUNT = 5, 1e-4, 5, 5
EPOCHS, SUBWORD_EPOCHS = 5, 2  # which take about the same time
ENOUGH_TARGETS = 1000


def import_gensim() -> Any:
    """`gensim.models`, or an error that says how to get it."""
    try:
        import gensim.models.callbacks
    except ImportError as error:
        raise InputError("this needs gensim: pip install 'fastfs-torch[gensim]'") from error
    return gensim.models


def train_gensim(lines: Iterable[Sequence[str]], *, subwords: bool, dim: int, seed: int = 0) -> Any:
    """A gensim Word2Vec, or FastText with `subwords`. Only one thread gives repeatable results."""
    models = import_gensim()
    kind, extra = (models.FastText, {"bucket": 1 << 19}) if subwords else (models.Word2Vec, {})
    model = kind(
        sg=1,
        vector_size=dim,
        window=WINDOW,
        sample=SAMPLE,
        negative=NEGATIVES,
        min_count=MIN_COUNT,
        seed=seed % 2**32,
        workers=torch.get_num_threads(),
        **extra,
    )
    # From a file, gensim's workers run without the GIL.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "corpus.txt"
        with path.open("w", encoding="utf-8") as file:
            file.writelines(" ".join(line) + "\n" for line in lines)
        model.build_vocab(corpus_file=str(path))
        if not len(model.wv):
            raise InputError(f"no word occurs {MIN_COUNT} times: too little text to train vectors")
        epochs = SUBWORD_EPOCHS if subwords else EPOCHS
        total, reports = model.corpus_total_words, [_epoch_reports(models, epochs)]
        model.train(corpus_file=str(path), total_words=total, epochs=epochs, callbacks=reports)
    return model


def _epoch_reports(models: Any, epochs: int) -> Any:
    """A gensim callback that logs the time that is left."""
    callback, began, done = models.callbacks.CallbackAny2Vec(), monotonic(), count(1)

    def report(model: Any) -> None:
        if (epoch := next(done)) < epochs:
            left = (monotonic() - began) * (epochs - epoch) / epoch
            log.info(f"Epoch {epoch} of {epochs}; about {duration(left)} left.")

    callback.on_epoch_end = report
    return callback


def hold_out(text: TextIndex, min_count: int) -> tuple[TextIndex, Tensor]:
    """The part of the text that vectors may learn from, and the hashes of its passages.

    A sentence that trained a word's vector points to it too well, so HiCE gets other sentences:
    an eighth of the text, or up to half where an eighth would have too few words to learn from.
    """
    passages = text.passages()
    hashes = passages.line_hashes()
    for parts in (8, 4, 2):
        held = hashes % parts == 0
        if (passages.only(held).counts >= min_count).sum() >= ENOUGH_TARGETS:
            break
    return passages.only(~held), torch.from_numpy(np.unique(hashes[~held]))


def skip_gram(text: TextIndex, *, dim: int = 100, seed: int = 0) -> tuple[Vectors, Tensor]:
    """Word vectors, and the output vectors that the word2vec and nonce2vec baselines need."""
    model = train_gensim(text.lines(), subwords=False, dim=dim, seed=seed)
    return Vectors(model.wv.index_to_key, model.wv.vectors), torch.from_numpy(model.syn1neg)


def subword_means(subwords: Tensor, spellings: Sequence[str]) -> Tensor:
    """[words, dim]: the mean over each word's character 3- to 6-grams, by FastText's hash."""
    hashes = import_gensim().fasttext.ft_ngram_hashes
    grams: list[list[int]] = [hashes(w, 3, 6, len(subwords)) if w else [] for w in spellings]
    ids = torch.tensor([gram for word in grams for gram in word], dtype=torch.long)
    offsets = offsets_of(torch.tensor([len(word) for word in grams], dtype=torch.long))
    return mean_pool(subwords, offsets, ids)


def fasttext(text: TextIndex, space: Space, hidden: Collection[str], *, seed: int = 0) -> Tensor:
    """Subword vectors in `space`. The `hidden` words are cut from the text, so they stay unseen."""
    lines = ([word for word in line if word not in hidden] for line in text.lines())
    model = train_gensim(lines, subwords=True, dim=space.table.shape[1], seed=seed)
    # FastText has a space of its own; least squares over the shared words maps it into ours.
    subwords = torch.from_numpy(model.wv.vectors_ngrams)
    words = [word for word in model.wv.index_to_key if word in space.index]
    truth = space.unit[space.rows(words)]
    return subwords @ fit_subword_map(subwords, words, truth)


def fit_subword_map(subwords: Tensor, words: Sequence[str], truth: Tensor) -> Tensor:
    """Least squares from the directions of the words' subword means to `truth` [words, dim]."""
    inputs = torch.nn.functional.normalize(subword_means(subwords, words), dim=1)
    return fit_linear_map(inputs, truth)
