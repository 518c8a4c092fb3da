import json

import pytest

from fastfs.errors import InputError
from fastfs.text import ClassSplit, random_split, read_documents, read_split


@pytest.fixture
def documents(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,0\nb,2\nc,10\n")
    (tmp_path / "labels.json").write_text(json.dumps(list("abcdefghijk")))
    return read_documents(tmp_path / "a.csv")


def sizes(split):
    return len(split.train), len(split.val), len(split.test)


def test_indices_by_label_or_by_name(documents):
    assert ClassSplit([10, "0"], [], [2]).indices(documents, "train") == [0, 2]
    assert ClassSplit(["k", "a"], [], ["c"]).indices(documents, "train") == [0, 2]


def test_a_split_may_spell_a_label_another_way(tmp_path):
    (tmp_path / "b.csv").write_text("text,label\na,1\nb,caf\u00e9\n", encoding="utf-8")
    documents = read_documents(tmp_path / "b.csv")
    assert ClassSplit(["1.0", "cafe\u0301 "], [], []).indices(documents, "train") == [0, 1]
    with pytest.raises(InputError, match="in another spelling"):
        ClassSplit(["1.0"], [], [1]).indices(documents, "test")


def test_only_the_part_in_use_must_be_in_the_data(documents):
    split = ClassSplit([7], [], [2])
    assert split.indices(documents, "test") == [1]
    with pytest.raises(InputError, match=r"train classes '7' are not in .*a\.csv"):
        split.indices(documents, "train")


def test_fingerprint_ignores_order_and_spelling_but_not_membership():
    split = ClassSplit([1, 0], [2], [3])
    assert split.fingerprint == ClassSplit(["0", "1"], ["2"], ["3"]).fingerprint
    assert split.fingerprint != ClassSplit([1, 0], [3], [2]).fingerprint
    assert ClassSplit.from_dict(json.loads(json.dumps(split.to_dict()))) == split


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"train": [1], "val": [], "test": ["1"]}', "in both train and test"),
        ('{"train": [1], "test": [2]}', 'no list of "val"'),
        ('{"train": [null], "val": [], "test": []}', "train has None"),
        ("[]", 'no list of "train"'),
        ('{\n"train": [1,]}', "line 2: not JSON"),
    ],
)
def test_bad_split_files(tmp_path, content, message):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(InputError, match=f"s.json.*{message}"):
        read_split(tmp_path / "s.json")


def test_published_splits():
    expected = {"amazon": (10, 5, 9), "fewrel": (65, 5, 10), "rcv1": (37, 10, 24)}
    assert {name: sizes(read_split(name)) for name in expected} == expected
    with pytest.raises(InputError, match="huffpost"):
        read_split("hufpost")


@pytest.mark.parametrize("name", ["huffpost", "reuters", "20news"])
def test_published_splits_match_the_public_files(data_dir, name):
    assert read_split(name) == read_split(data_dir / "classification" / name / "splits.json")


def test_random_split_is_pinned():
    split = random_split("abcdefg", seed=0, way=2)
    assert split.to_dict() == {"train": ["b", "c", "e"], "val": ["f", "g"], "test": ["a", "d"]}
    assert random_split("gfedcba", seed=0, way=2) == split != random_split("abcdefg", seed=1, way=2)


def test_random_split_gives_each_part_enough_classes():
    for way in (2, 5, 10):
        for count in range(3 * way, 60):
            parts = sizes(random_split(map(str, range(count)), seed=0, way=way))
            assert min(parts) >= way
            assert sum(parts) == count
    with pytest.raises(InputError, match=r"need 15 classes.*there are 14; use `way=4`"):
        random_split(map(str, range(14)), seed=0, way=5)
