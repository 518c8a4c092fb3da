import gzip

import pytest

from fastfs import InputError
from fastfs.oov.benchmarks.conll import read_splits, read_tagged

REST = "\t_\t_\t0\troot\t_\t_"


def read(tmp_path, *lines):
    (tmp_path / "file").write_text("\n".join(lines), encoding="utf-8")
    return read_tagged(tmp_path / "file", "utf-8")


def folder_of(tmp_path, **sizes):
    for name, size in sizes.items():
        (tmp_path / name).write_text("a O\n\n" * size)
    return tmp_path


def test_conll_u_gives_each_words_form_and_universal_tag(tmp_path):
    words = ["1-2\tIm\t_\t_", "1\tIn\tin\tADP", "2\tdem\tder\tDET", "2.1\tist\tsein\tAUX"]
    lines = [word + REST for word in [*words, "3\t10 000\t10 000\tNUM"]]
    found = read(tmp_path, "# newdoc", "# text = Im 10 000", *lines, "", "# sent_id = 2", lines[1])
    assert found == [[("in", "ADP"), ("dem", "DET"), ("10 000", "NUM")], [("in", "ADP")]]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["-DOCSTART- -X- O O", "", "EU NNP B-NP B-ORG"], [("eu", "B-ORG")]),
        (["# text = a", "# id 7 en x", "a _ _ O"], [("a", "O")]),
        (["cafe\u0301 O"], [("caf\u00e9", "O")]),
        (["# HT", "#tag HT"], [("#", "HT"), ("#tag", "HT")]),
        (["# newdoc", "#\tO", "New York\tB-x\t"], [("#", "O"), ("new york", "B-x")]),
        (["\u00a0\tO", " \tO", "a\t\tO"], [("\u00a0", "O"), (" ", "O"), ("a", "O")]),
        (["  a   O ", "1\u00a0000 O"], [("a", "O"), ("1\u00a0000", "O")]),
    ],
)
def test_columns_give_the_first_and_the_last(tmp_path, lines, expected):
    assert read(tmp_path, *lines) == [expected]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a O _", "b O _"], "last column has no tags"),
        (["a O", "b"], "line 2: expected a token and a tag"),
        (["a\tO", "\tO"], "line 2: expected a token and a tag"),
        (["a O", "New York B-x"], "line 2: 3 columns"),
        (["a DT O", "b NN"], "line 2: 2 columns"),
        (["1\tWhere\tO\t-", "2\tnow\tO\t-"], "numbers the tokens"),
        (["1\ta\t_\t_" + REST], "line 1: 'a' has no tag"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *lines)


@pytest.mark.parametrize(
    "names",
    [
        "eng.train eng.testa eng.testb",
        "Training.txt validation.txt Test.txt",
        "de_gsd-ud-train.conllu de_gsd-ud-dev.conllu de_gsd-ud-test.conllu",
    ],
)
def test_a_folders_own_parts_are_used(tmp_path, names):
    sizes = dict(zip(names.split(), (7, 2, 3), strict=True))
    folder = folder_of(tmp_path, **sizes, **{"README.txt": 1, "._train": 1, "latest": 1})
    (folder / f"{names.split()[0]}.gz").write_bytes(gzip.compress(b"a O\n\n" * 7))
    assert list(map(len, read_splits(folder, "utf-8"))) == [7, 2, 3]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train.txt dev.txt", "none with 'test'"),
        ("train-1.txt train-2.txt test.txt", "which of train-1.txt, train-2.txt"),
        ("a.txt b.txt", "which of a.txt, b.txt"),
    ],
)
def test_a_folder_with_unclear_parts_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_splits(folder_of(tmp_path, **dict.fromkeys(names.split(), 20)), "utf-8")
