"""Skip-gram and FastText training, both by gensim and with the same settings."""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import ops
from fastfs.errors import InputError
from fastfs.oov.contexts import TextIndex, offsets_of
from fastfs.oov.space import Space, fit_linear_map
from fastfs.text import Vectors

WINDOW, SAMPLE, NEGATIVES = 5, 1e-4, 5
SUBWORD_EPOCHS = 2  # about the time of skip-gram's five


def import_gensim() -> Any:
    """`gensim.models`, or an error that says how to get it."""
    try:
        import gensim.models
    except ImportError as error:
        raise InputError("this needs gensim: pip install 'fastfs-torch[gensim]'") from error
    return gensim.models


def train_gensim(
    lines: Iterable[Sequence[str]],
    *,
    subwords: bool = False,
    dim: int = 100,
    min_count: int = 5,
    epochs: int = 5,
    seed: int = 0,
) -> Any:
    """A gensim Word2Vec, or FastText with `subwords`. Only one thread gives repeatable results."""
    models = import_gensim()
    kind, extra = (models.FastText, {"bucket": 1 << 19}) if subwords else (models.Word2Vec, {})
    model = kind(
        sg=1,
        vector_size=dim,
        window=WINDOW,
        sample=SAMPLE,
        negative=NEGATIVES,
        min_count=min_count,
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
            raise InputError(f"no word occurs {min_count} times: too little text to train vectors")
        model.train(corpus_file=str(path), total_words=model.corpus_total_words, epochs=epochs)
    return model


def skip_gram(text: TextIndex, *, dim: int = 100, seed: int = 0) -> tuple[Vectors, Tensor]:
    """Word vectors, and the output vectors that the word2vec and nonce2vec baselines need."""
    return skip_gram_tables(train_gensim(text.lines(), dim=dim, seed=seed))


def skip_gram_tables(model: Any) -> tuple[Vectors, Tensor]:
    return Vectors(model.wv.index_to_key, model.wv.vectors), torch.from_numpy(model.syn1neg)


def subword_means(subwords: Tensor, spellings: Sequence[str]) -> Tensor:
    """[words, dim]: the mean over each word's character 3- to 6-grams, by FastText's hash."""
    hashes = import_gensim().fasttext.ft_ngram_hashes
    grams: list[list[int]] = [
        hashes(word, 3, 6, len(subwords)) if word else [] for word in spellings
    ]
    ids = torch.tensor([gram for word in grams for gram in word], dtype=torch.long)
    offsets = offsets_of(torch.tensor([len(word) for word in grams], dtype=torch.long))
    return ops.attention_pool(subwords, subwords.new_zeros(len(ids)), offsets, ids=ids)


def fasttext(text: TextIndex, space: Space, hidden: Collection[str], *, seed: int = 0) -> Tensor:
    """Subword vectors in `space`. The `hidden` words are cut from the text, so they stay unseen."""
    lines = ([word for word in line if word not in hidden] for line in text.lines())
    dim = space.table.shape[1]
    model = train_gensim(lines, subwords=True, dim=dim, epochs=SUBWORD_EPOCHS, seed=seed)
    return subword_table(model, space)


def subword_table(model: Any, space: Space) -> Tensor:
    """FastText has a space of its own; least squares over the shared words maps it into ours."""
    subwords = torch.from_numpy(model.wv.vectors_ngrams)
    words = [word for word in model.wv.index_to_key if word in space.index]
    truth = space.unit[[space.index[word] for word in words]]
    return subwords @ fit_subword_map(subwords, words, truth)


def fit_subword_map(subwords: Tensor, words: Sequence[str], truth: Tensor) -> Tensor:
    """Least squares from the directions of the words' subword means to `truth` [words, dim]."""
    inputs = torch.nn.functional.normalize(subword_means(subwords, words), dim=1)
    return fit_linear_map(inputs, truth)
