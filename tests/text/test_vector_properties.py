"""What `Vectors` writes is read back exactly."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastfs.text import Vectors, open_vectors

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
PIECES = [
    "a",
    "B",
    "é",
    "卡",
    "1",
    "2.5",
    "-",
    "nan",
    "\ufeff",
    "\xa0",
    "\x85",
    "\u2028",
    " ",
    "\t",
]
words = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@st.composite
def vectors(draw, words, key=str):
    chosen = draw(st.lists(words, min_size=1, max_size=6, unique_by=key))
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    shape = len(chosen), draw(st.integers(1, 4))
    return Vectors(chosen, draw(arrays(np.float32, shape, elements=numbers)))


def check(path, words, table):
    source = open_vectors(path)
    loaded, (found, known) = source.load(), source.lookup(words)
    assert loaded.words == words and known.all()
    assert loaded.table.numpy().tobytes() == found.numpy().tobytes() == table.numpy().tobytes()


def underscored(word):
    return b"_".join(word.encode().split()).decode()


@seeded
@given(saved=vectors(words))
def test_a_folder(tmp_path, saved):
    saved.save(tmp_path)
    check(tmp_path, saved.words, saved.table)


@seeded
@given(saved=vectors(words.filter(underscored), key=underscored))
def test_word2vec_text(tmp_path, saved):
    saved.save_word2vec(tmp_path / "a.vec")
    check(tmp_path / "a.vec", [*map(underscored, saved.words)], saved.table)
