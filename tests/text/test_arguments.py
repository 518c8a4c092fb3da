import io

import numpy as np
import pandas
import pytest

from fastfs import text
from fastfs.errors import InputError

ONE = text.Vectors(["a"], np.ones((1, 2)))
WORDS = text.Tokenizer()
FRAME = pandas.DataFrame({"text": ["a b"]})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: text.read_documents(FRAME), "source"),
        (lambda: text.read_documents(io.StringIO()), "source"),
        (lambda: text.read_documents("demo", text_column=["text"]), "text_column"),
        (lambda: text.read_documents(__file__, encoding=8), "encoding"),
        (lambda: list(text.read_lines(0)), "path"),
        (lambda: list(text.read_lines(__file__, newline=True)), "newline"),
        (lambda: text.write_csv(None, ["a"], []), "file"),
        (lambda: text.write_csv(io.BytesIO(), ["a"], []), "file"),
        (lambda: text.write_csv(io.StringIO(), "text", []), "header"),
        (lambda: text.write_csv(io.StringIO(), ["a"], FRAME), "rows"),
        (lambda: text.write_csv(io.StringIO(), ["a"], ["abc"]), "each row"),
        (lambda: text.read_split({"train": []}), "path_or_name"),
        (lambda: text.random_split(20), "classes"),
        (lambda: text.random_split(range(20), way="5"), "way"),
        (lambda: text.random_split(range(20), way=0), "way"),
        (lambda: text.random_split(range(20), seed=None), "seed"),
        (lambda: text.ClassSplit("billing", [], []), "train"),
        (lambda: text.ClassSplit([], None, []), "val"),
        (lambda: text.ClassSplit([], [], []).indices(["a"], "test"), "documents"),
        (lambda: text.Tokenizer(model=3), "model"),
        (lambda: text.Tokenizer.from_settings("words"), "settings"),
        (lambda: WORDS.split("a b"), "texts"),
        (lambda: WORDS.split(FRAME), "texts"),
        (lambda: WORDS.split(["a", float("nan")]), r"texts\[1\]"),
        (lambda: WORDS.split([b"a"]), r"texts\[0\]"),
        (lambda: WORDS.split([{"text": "a"}]), r"texts\[0\]"),
        (lambda: text.Corpus.from_texts(["a"] * 3000 + [[1]], WORDS), r"texts\[3000\]"),
        (lambda: text.Corpus.from_texts(["a"], "bert-base-uncased"), "tokenizer"),
        (lambda: text.Corpus.from_texts(["a"], WORDS, max_tokens=2.5), "max_tokens"),
        (lambda: text.open_vectors(ONE), "source"),
        (lambda: text.open_vectors("vectors", fingerprint=1), "fingerprint"),
        (lambda: text.open_vectors("vectors").lookup("a"), "words"),
        (lambda: text.open_vectors("vectors").lookup(["a", None]), r"words\[1\]"),
        (lambda: text.Vectors([1], np.ones((1, 2))), r"words\[0\]"),
        (lambda: text.Vectors(["a"], None), "table"),
        (lambda: text.Vectors(["a"], [["x"]]), "table"),
        (lambda: ONE.save(None), "folder"),
        (lambda: ONE.save_word2vec(io.StringIO()), "path"),
    ],
)
def test_a_wrong_type_is_named(call, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ONE.save("vectors")
    with pytest.raises(InputError, match=f"^{name} must be"):
        call()


def test_arrays_and_series_serve_as_lists():
    for texts in (FRAME["text"], np.array(["a b"]), np.array([["a", "b"]]), iter([("a", "b")])):
        assert text.Corpus.from_texts(texts, WORDS).words == ["a", "b"]
