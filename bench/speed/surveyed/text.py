"""Readers, writers, tokenising and word vectors."""

import csv
import io
import re
from functools import partial

import pandas
import torch
import torch.nn.functional as F
from gensim.models import KeyedVectors

from bench.speed.surveyed import Case, labelled_texts, word_vectors
from fastfs import text
from fastfs.classify import EmbeddedCorpus
from fastfs.text.tables.columns import Columns
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.writing import write_table

WORD = re.compile(r"\w+|[^\w\s]")
# How pandas writes and reads each kind of file.
FORMATS = {
    "csv": (partial(pandas.DataFrame.to_csv, index=False), pandas.read_csv),
    "jsonl": (
        partial(pandas.DataFrame.to_json, orient="records", lines=True),
        partial(pandas.read_json, lines=True),
    ),
    "parquet": (pandas.DataFrame.to_parquet, pandas.read_parquet),
    "xlsx": (partial(pandas.DataFrame.to_excel, index=False), pandas.read_excel),
}


def plain_ids(texts):
    index = {}
    words = (word for each in texts for word in WORD.findall(each.lower()))
    return torch.tensor([index.setdefault(word, len(index)) for word in words])


def as_lists(read, path):
    return read(path).to_dict("list")


def cases(large, folder):
    texts, labels = labelled_texts(30_000 if large else 200, 20)
    size, rows = f"{len(texts):,} rows", list(zip(texts, labels, strict=True))
    for suffix, (write, read) in FORMATS.items():
        table = pandas.DataFrame(
            rows[: 5000 if suffix == "xlsx" else None], columns=["text", "label"]
        )
        path, out, some = folder / f"in.{suffix}", folder / f"out.{suffix}", f"{len(table):,} rows"
        write(table, path)
        yield Case(
            f"read_documents, {suffix}",
            some,
            partial(text.read_documents, path),
            "pandas",
            partial(as_lists, read, path),
        )
        sheet = Sheet.read(path, Columns())
        yield Case(
            f"writing {suffix}",
            some,
            partial(write_table, out, sheet),
            "pandas",
            partial(write, table, out),
        )
    path = folder / "in.csv"
    yield Case(
        "read_lines",
        size,
        lambda: list(text.read_lines(path)),
        "open",
        lambda: path.read_text("utf-8").splitlines(),
    )
    yield Case(
        "write_csv",
        size,
        lambda: text.write_csv(io.StringIO(), ["text", "label"], rows),
        "csv",
        lambda: csv.writer(io.StringIO()).writerows(rows),
    )
    tokenizer = text.Tokenizer()
    yield Case(
        "Tokenizer.split",
        size,
        lambda: list(tokenizer.split(texts)),
        "re",
        lambda: [WORD.findall(each.lower()) for each in texts],
    )
    yield Case(
        "Corpus.from_texts",
        size,
        lambda: text.Corpus.from_texts(texts, tokenizer),
        "re and a dict",
        lambda: plain_ids(texts),
    )

    vectors = word_vectors(20_000 if large else 2000, 100)
    vectors.save(folder / "saved")
    source = text.open_vectors(folder / "saved")
    documents, words = text.read_documents(path), f"{len(vectors.words):,} words"
    yield Case(
        "EmbeddedCorpus.from_documents",
        size,
        lambda: EmbeddedCorpus.from_documents(documents, source),
        "re and a dict",
        lambda: plain_ids(texts),
    )
    corpus = EmbeddedCorpus.from_documents(documents, source)
    yield Case(
        "EmbeddedCorpus.means",
        size,
        corpus.means,
        "embedding_bag",
        lambda: F.embedding_bag(corpus.ids, corpus.table, corpus.offsets[:-1]),
    )
    keyed = KeyedVectors(100)
    keyed.add_vectors(list(vectors.words), vectors.table.numpy())
    yield Case(
        "Vectors.save_word2vec",
        words,
        lambda: vectors.save_word2vec(folder / "out.vec"),
        "gensim",
        lambda: keyed.save_word2vec_format(folder / "out.vec"),
    )
    yield Case(
        "Vectors.save",
        words,
        lambda: vectors.save(folder / "saved"),
        "gensim",
        lambda: keyed.save(str(folder / "keyed")),
    )
    for suffix in ("vec", "bin"):
        path = folder / f"words.{suffix}"
        keyed.save_word2vec_format(path, binary=suffix == "bin")
        gensim = "gensim", partial(KeyedVectors.load_word2vec_format, path, binary=suffix == "bin")
        yield Case(
            f"loading vectors, {suffix}",
            words,
            lambda path=path: text.open_vectors(path).load(),
            *gensim,
        )
        yield Case(
            f"looking up a tenth, {suffix}",
            words,
            lambda path=path: text.open_vectors(path).lookup(vectors.words[::10]),
            *gensim,
        )
