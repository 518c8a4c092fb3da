import json

import openpyxl
import pyarrow.parquet
import pytest

from fastfs import InputError
from fastfs.labelling.descriptions import read_descriptions
from fastfs.labelling.labelled import LabelReader
from fastfs.text import read_documents
from fastfs.text.label_cells import join_labels, split_labels


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_text(content, "utf-8")
        return LabelReader(**options).read(tmp_path / name)

    return read


def labels(found):
    return [each.labels for each in found.entries]


def test_a_row_without_a_label_is_unlabelled(read):
    assert labels(read("text,label\na,x\nb, \n\nc,1.0\nd,1")) == [["x"], None, ["1"], ["1"]]
    lines = '{"text": "a"}\n{"text": "b", "label": null}\n{"text": "c", "label": "x; y"}'
    found = read(lines, "a.jsonl")
    assert labels(found) == [None, None, ["x; y"]] and not found.multi_label


def test_a_row_without_a_text_teaches_nothing(read, caplog):
    assert labels(read("text,label\n,x\nb,y")) == [["y"]]
    assert "line 2: the text is empty; left out" in caplog.text


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        ('[{"text":"a","labels":["x","y"]},{"text":"b","labels":[]},{"text":"c"}]', "a.json", {}),
        ('text,tags\na,"x; y;"\nb,(none)\nc,', "a.csv", {"multi_label": True}),
        ('text,tags\na,"x,y, x"\nb,(None)\nc,', "a.csv", {"multi_label": True}),
        ("text,tags\na,\"['x', 'y']\"\nb,[]\nc,", "a.csv", {"multi_label": True}),
        ("text,tags\na,['x' 'y']\nb,[]\nc,", "a.csv", {"multi_label": True}),
        ("text,tags\na,\"('x', 'y')\"\nb,()\nc,", "a.csv", {"multi_label": True}),
        ("text,tags\na,\"{'y', 'x'}\"\nb,set()\nc,", "a.csv", {"multi_label": True}),
        ("text\ttags\na\t['x' \"y\"]\nb\t[]\nc\t", "a.tsv", {"multi_label": True}),
        ("text,tags\na,X; Y\nb,[]\nc,", "a.csv", {"multi_label": True, "classes": ["x", "y"]}),
        ("text,tags\na,x/y\nb,[]\nc,", "a.csv", {"multi_label": True, "separator": "/"}),
        (
            "id,text,x,y\n7,a,1.0,TRUE\n8,b,0E+0,\n9,c,,",
            "a.csv",
            {"multi_label": True, "classes": "xy"},
        ),
        ("text,x,y,z\na,1.0,TRUE,\nb,0E+0,,\nc,,,", "a.csv", {"multi_label": True}),
        ("text,label,x,y\na,,x,yes\nb,,no,0\nc,,,", "a.txt", {"multi_label": True}),
        (
            "text,x,y,z\na,1,1,1\nb,0,0,1\nc,,,1",
            "a.csv",
            {"multi_label": True, "label_columns": ["X", "y"]},
        ),
    ],
)
def test_every_form_of_several_labels(read, content, name, options):
    found = read(content, name, **options)
    assert labels(found) == [["x", "y"], [], None] and found.multi_label


@pytest.mark.parametrize(
    "given", [[], ["a"], ["a, b", "c|d"], ["a; b", "c"], ["[1]"], ["[a", "b]"], ["(none)"]]
)
def test_joined_labels_split_again(given):
    assert split_labels(join_labels(given), None, given) == given


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        *("[x, y]", "[0 1]", "{x,y}", '{"choices": ["x"]}', 'c("x", "y")', "__label__x __label__y"),
        *("[1, 0, 0]", "[0.9, 0.1]", [1, 0, 0], [0, 1], [False, False], [0.0, 1.0, 1.0]),
    ],
)
def test_other_tools_forms_never_become_classes(read, cell, several):
    with pytest.raises(InputError, match=r"a\.jsonl.*list"):
        read(json.dumps({"text": "a", "label": cell}), "a.jsonl", multi_label=several)


def test_lists_of_class_numbers_and_brackets_in_names_are_labels(read):
    given = [[0], [0, 1], [1, 0], []]
    lines = "\n".join(json.dumps({"text": "a", "label": each}) for each in given)
    assert labels(read(lines, "a.jsonl")) == [[*map(str, each)] for each in given]
    found = read('text,label\na,"[new] fee, fee (late)"', multi_label=True)
    assert labels(found) == [["[new] fee", "fee (late)"]]
    assert labels(read("text,label\na,[x]", classes=["[x]"])) == [["[x]"]]


def test_a_model_with_two_letter_cases_keeps_both(read):
    assert labels(read("text,label\na,x\nb,X", classes=["X", "x"])) == [["x"], ["X"]]


def test_a_number_that_is_shown_as_a_known_class_is_that_class(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", 7)]:
        book.active.append(row)
    book.active["B2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    for known in ("7", "007"):
        assert labels(LabelReader(classes=[known]).read(tmp_path / "a.xlsx")) == [[known]]


def test_minus_one_is_no_label_only_in_a_class_label_column(tmp_path):
    table = pyarrow.table({"text": ["a", "b"], "label": [0, -1]})
    for kind, last in [("ClassLabel", None), ("Value", ["-1"])]:
        saved = {"huggingface": json.dumps({"info": {"features": {"label": {"_type": kind}}}})}
        pyarrow.parquet.write_table(table.replace_schema_metadata(saved), tmp_path / "a.parquet")
        assert labels(LabelReader().read(tmp_path / "a.parquet")) == [["0"], last]


def test_a_correction_beats_the_files_own_label_and_that_a_guess(read, caplog):
    rows = ["text,label,Predicted Label,Best Guess", "a,x,y,z", "b,x,z,z", "c,,z,z", "d,,,z"]
    found = read("\n".join(rows))
    assert [each[2:] for each in found.entries] == [
        (["y"], "correction"),
        (["x"], "given"),
        (["z"], "guess"),
        (None, "given"),
    ]
    assert read("\n".join(rows), label_column="label") == found


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        ("text,topic,label,best_guess\na,x,z,z", None, "x"),
        ("text,topic,label,best_guess\na,other,z,z", None, "z"),
        ("text,team,label,best_guess\na,x,z,z", "team", "x"),
        ("text,team,label,best_guess\na,x,z,z", "label", "z"),
        ("text,label,best_guess,label_confirmed\na,z,z,x", None, "z"),
    ],
)
def test_a_column_beside_answers_holds_labels_if_they_are_classes(
    read, caplog, content, column, expected
):
    assert labels(read(content, classes={"x", "z"}, label_column=column)) == [[expected]]
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("text,x,y\na,0,1", "a.csv", {}, "no column is named 'label'.*`multi_label=True`"),
        ('{"text": "a"}\n{"text": "b"}', "a.jsonl", {}, "no column is named 'label'"),
        ("text,team,label,best_guess\na,x,z,z", "a.csv", {"classes": "xz"}, "'team' holds classes"),
        ("id,text,x,paid\n7,a,1,0", "a.csv", {"multi_label": True}, "`label_columns=x,paid`"),
        (
            "text,x,y,paid\na,1,0,1",
            "a.csv",
            {"multi_label": True, "classes": "xy"},
            "other details",
        ),
        ("text,x\na,b", "a.csv", {"multi_label": True}, "or give each label a column"),
        (
            "text,x\na,2",
            "a.csv",
            {"multi_label": True, "label_columns": ["x"]},
            "line 2: 'x' must be 0, 1",
        ),
        (
            "text,x,y\na,1,0\nb,0,1\nc,?,1",
            "a.csv",
            {"multi_label": True},
            "line 4: 'x' must be 0, 1",
        ),
        (
            "text,x\na,1",
            "a.csv",
            {"multi_label": True, "label_columns": ["y"]},
            "no column is named 'y'",
        ),
        ('text,label\na,"fee (late, lost)"', "a.csv", {"multi_label": True}, "inside brackets"),
        ("text,label,answer\na,x,accept\nb,x,ignore", "a.csv", {}, "line 3: its 'answer'"),
        ('{"text": "a", "label": [["x"]]}', "a.jsonl", {}, "line 1: the label must be a string"),
    ],
)
def test_mistakes_are_named(read, content, name, options, message):
    with pytest.raises(InputError, match=message):
        read(content, name, **options)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Our classes\n\nClass;Description\n007;a spy\n;\nrefund;", "a.csv"),
        ('{\n"007": "a spy",\n"refund": null}', "a.json"),
        ('[{"name": "007", "description": "a spy"}, {"name": "refund"}]', "a.json"),
    ],
)
def test_classes_with_descriptions(tmp_path, content, name):
    (tmp_path / name).write_text(content)
    assert read_descriptions(tmp_path / name) == {"007": "a spy", "refund": ""}


def test_classes_alone_and_mistakes(tmp_path):
    (tmp_path / "a.txt").write_text("late, lost\nrefund\n")
    assert read_descriptions(tmp_path / "a.txt") == {"late, lost": "", "refund": ""}
    for content, message in [
        ("late\nrefund", "needs one column named 'label'"),
        ("label,about\na,b", "named 'description'"),
        ("label,description\na,b\na,c", "line 3: 'a' is described twice"),
        ("label,description\n,b", "line 2: the description has no label"),
    ]:
        (tmp_path / "a.csv").write_text(content)
        with pytest.raises(InputError, match=message):
            read_descriptions(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "cell",
    ["1 0 0", "0 1", "1,0,0", "tensor([1, 0, 0])", "NA", "NULL", "\\N", "nan", "card; fraud"],
)
def test_a_label_that_names_no_class_must_be_declared(read, tmp_path, cell):
    content = f'text,label\na,card\nb,"{cell}"'
    for multi_label in [False] + [True] * (";" not in cell):
        with pytest.raises(InputError, match=r"a\.csv.*(list|there is none|joins several)"):
            read(content, multi_label=multi_label)
    with pytest.raises(InputError, match=r"a\.csv.* the label"):
        read_documents(tmp_path / "a.csv")
    assert labels(read(content, classes=[cell])) == [["card"], [cell]]
