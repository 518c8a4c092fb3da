import json

import pandas
import pytest

from fastfs.errors import InputError
from fastfs.text import read_documents, streams

TEXTS, LABELS = ["question", "two\nlines", "café"], ["topic", "007", "topic"]
OBJECTS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.json"


def labels(documents):
    return [documents.classes[i] for i in documents.labels]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
def test_every_orientation_of_pandas(path, orient, indent):
    frame = pandas.DataFrame(OBJECTS, index=[7, 2, 30])
    frame.to_json(path, orient=orient, indent=indent)
    places = {"text_column": "0", "label_column": "1"} if orient == "values" else {}
    documents = read_documents(path, **places)
    assert (documents.texts, labels(documents)) == (TEXTS, LABELS)
    assert read_documents(path, **places, labelled=False).texts == TEXTS
    if orient != "values":
        frame.set_axis(["Wish", "Team"], axis=1).to_json(path, orient=orient, indent=indent)
        with pytest.raises(InputError, match=r"'Wish', 'Team'\. Name one with `text_column=`"):
            read_documents(path)
        assert labels(read_documents(path, text_column="wish", label_column="team")) == LABELS


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
def test_texts_alone_from_pandas(path, orient):
    series = pandas.Series(TEXTS[::-1], name="text")
    for each in (series, series.to_frame()):
        each.to_json(path, orient=orient)
        assert read_documents(path, labelled=False).texts == TEXTS[::-1]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "value",
    [
        OBJECTS,
        {"data": OBJECTS},
        {"description": "mine", "authors": ["me"], "examples": OBJECTS},
        {"text": TEXTS, "label": LABELS},
        {"version": 1, "texts": TEXTS, "labels": LABELS},
        {"train": {"text": TEXTS, "label": LABELS}},
        dict(zip("abc", OBJECTS, strict=True)),
        [("text", "label"), *zip(TEXTS, LABELS, strict=True)],
    ],
)
def test_layouts_of_json_dump(path, value, indent):
    path.write_text(json.dumps(value, indent=indent))
    documents = read_documents(path)
    assert (documents.texts, labels(documents)) == (TEXTS, LABELS)
    assert read_documents(path, labelled=False).texts == TEXTS


@pytest.mark.parametrize(
    "value", [TEXTS, {"text": TEXTS}, {"mine": TEXTS}, {"description": "mine", "data": TEXTS}]
)
def test_texts_alone_from_json_dump(path, value):
    path.write_text(json.dumps(value))
    assert read_documents(path, labelled=False).texts == TEXTS


@pytest.mark.parametrize("indent", [None, 2])
def test_objects_dumped_one_after_another(path, indent):
    path.write_text("".join(json.dumps(each, indent=indent) for each in OBJECTS))
    assert read_documents(path).texts == TEXTS


def test_one_row_of_tokens_is_not_a_column(tmp_path, path):
    path.write_text('{"text": ["a", "b"], "label": 1}')
    (tmp_path / "a.jsonl").write_text('{"text": ["a", "b"]}')
    assert read_documents(path).texts == [["a", "b"]]
    assert read_documents(tmp_path / "a.jsonl", labelled=False).texts == [["a", "b"]]


def test_one_line_may_hold_the_whole_file(path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_CHARS", 50)
    path.write_text(json.dumps(OBJECTS))
    assert read_documents(path).texts == TEXTS


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"train": OBJECTS, "test": OBJECTS}, "'train', 'test' are each a table"),
        ({"a": {"text": TEXTS}, "b": {"text": TEXTS}}, "cannot tell its rows from its columns"),
        ({"text": TEXTS, "label": LABELS[:2]}, "'text: 3', 'label: 2'"),
        ({"billing": TEXTS, "delivery": TEXTS}, "'billing', 'delivery'.*save a list of objects"),
        ([["hello", "x"]], 'item 1: the rows are lists.*`text_column="0"`'),
        ({"columns": ["text", "label"], "data": [["a", "x"], ["b"]]}, "item 2: expected a list"),
        ({"columns": ["text", "text"], "data": [["a", "x"]]}, "rename one"),
        ({"data": [*OBJECTS, {"text": "a", "label": None}]}, "item 4: the label is empty"),
        ([], "has no texts"),
        ({}, "no column is named 'text'"),
    ],
)
def test_other_values_are_refused_with_a_way_out(path, value, message):
    path.write_text(json.dumps(value, indent=1))
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read_documents(path)
