import csv
import gzip
import io
import json
import re
import sys
import zipfile

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from fastfs.errors import InputError
from fastfs.text import read_documents, streams
from fastfs.text.labels_only import read_labels
from fastfs.text.tables.columns import Columns
from fastfs.text.tables.reading import read_table

ROWS = [
    ("Where is my card, please?", "NB"),
    ('He said "no"; twice', "007"),
    ("two\nlines", "None"),
    ("我的卡 café", "007"),
]


def pairs(documents):
    labels = [documents.classes[i] for i in documents.labels]
    return list(zip(documents.texts, labels, strict=True))


def table(rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows(rows)
    return out.getvalue()


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_column_of_dates_is_no_rival_to_the_text(tmp_path):
    rows = "Date,Message,Category\nMon 3 Jan 2024 10:00 AM,my card is late,x\n"
    (tmp_path / "a.csv").write_text(rows, encoding="utf-8")
    assert read_documents(tmp_path / "a.csv").texts == ["my card is late"]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode())
        return read_documents(tmp_path / name, **options)

    return read


LAYOUTS = {
    "clean": [("text", "label"), *ROWS],
    "other case": [(" TEXT", "Label "), *ROWS],
    "other names": [("Message", "Class"), *ROWS],
    "title": [("Tickets; May, 2024",), ("Exported today",), (), ("text", "label"), *ROWS],
    "title like a header": [("Messages",), ("id", "text", "label"), *[(1, *row) for row in ROWS]],
    "empty rows": [(), ("text", "label"), ("", ""), *ROWS[:2], (), *ROWS[2:], (" ", "")],
    "more columns": [("id", "label", "text", ""), *[(1, label, text, "") for text, label in ROWS]],
    "joined files": [("text", "label"), *ROWS[:2], ("text", "label"), *ROWS[2:]],
    "padded cells": [("text", "label"), *[(f" {text} ", f"{label} ") for text, label in ROWS]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_csv_as_people_save_it(read, layout, separator):
    content = "\ufeff" + table(LAYOUTS[layout], delimiter=separator)
    assert pairs(read("a.csv", content)) == ROWS
    assert read("a.csv", content, labelled=False).texts == [text for text, _ in ROWS]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_xlsx_as_people_save_it(tmp_path, layout):
    assert pairs(read_documents(workbook(tmp_path / "a.xlsx", LAYOUTS[layout]))) == ROWS


def test_every_form_gives_the_same_documents(tmp_path, read, monkeypatch):
    objects = [{"text": text, "label": label} for text, label in ROWS]
    lines = "\n\n".join(map(json.dumps, objects))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    forms = [
        read("a.txt", table(LAYOUTS["clean"], delimiter="\t")),
        read("lines.json", lines),
        read("array.json", json.dumps(objects, indent=1)),
        read_documents(tmp_path / "a.parquet"),
        read_documents(tmp_path / "a.jsonl.gz"),
        read_documents("-"),
    ]
    assert [pairs(each) for each in forms] == [ROWS] * len(forms)
    assert len({each.fingerprint for each in forms}) == 1


def test_fingerprint_follows_texts_labels_and_order(read):
    bodies = ["a,x\nb,y", "a,x\nc,y", "a,y\nb,x", "b,y\na,x", "a,x\nb,z"]
    assert len({read("a.csv", "text,label\n" + body).fingerprint for body in bodies}) == 5


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Tickets\ntext,label\na,x", "line 2 is the header"),
        ("text,label\na,x\ntext,label", "line 3 repeats the header"),
        ("text,label\na,x\n,x", "line 3: the text is empty; kept"),
        ("text,label\na,Bill\nb,bill\nc,bill", "took the label 'Bill' for 'bill'"),
        ("Message,Subject,label\nb,a,x", "took 'Message' for the text"),
    ],
)
def test_guesses_and_skipped_rows_are_reported(read, caplog, content, warning):
    read("a.csv", content)
    assert warning in caplog.text


def test_a_clean_file_gives_no_warning(read, caplog):
    read("a.csv", table([*LAYOUTS["other names"], ("Hi,\nit broke", "NB"), ("a, b\nc", "NB")]))
    read("a.csv", "text, label,\na, x,")
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "has no texts"),
        ("a.csv", "text,label\n", "has no texts"),
        ("a.csv", "text,label\n,x", "empty in every row"),
        ("a.csv", 'text,label\n"a\nb",x\nc,', "line 4: the label is empty"),
        ("a.csv", "text,label\na, b,x", "line 2: 3 cells under a header of 2"),
        ("a.csv", 'text,label\n"a,x\nb,y', "line 2: a quoted cell is not closed"),
        ("a.csv", 'text,label\n"a" b,x', "line 2: a quoted cell is not closed"),
        ("a.tsv", 'text\tlabel\na\tx\n"b\nc"d\tx', "line 3: a quoted cell is not closed"),
        ("a.tsv", 'text\tlabel\n"a\tx\nb"\ty', "line 2: a quoted cell holds lines"),
        ("a.csv", 'text,label\n"a,x\nb 15",y\nc,X', "line 2: a quoted cell holds lines"),
        ("a.csv", 'label,text\nx,"a\nx,b 15"', "line 2: a quoted cell holds lines"),
        ("a.csv", "Reviews,Topics\ntext,label\na,x", "line 2 could be the header"),
        ("a.csv", "text,label,id\na,x,1\nTotal,1", "line 3: 2 cells under a header of 3"),
        ("a.csv", "text,label\nbroken\nline,x", "line 2: 1 cell under a header of 2"),
        ("a.csv", "text,label,\na,x,\npaid 1,000,x", "line 3: .*each column needs a name"),
        ("a.csv", "text,label\na,x\npaid 1,000,", "line 3: 3 cells, but line 2 has 2"),
        ("a.csv", "text,label,note\na,x,\nhi, my card,x", "line 3: 'my card' could be part of"),
        ("a.csv", "Ticket,Subject,label\nT-1,a,x\nT-2,b,y", "'Ticket' holds numbers or codes"),
        ("a.csv", "Complaint,Comment,tag\nmy card is late,we sent a new one,x", "could each be"),
        ("a.csv", "Title,Comment,label\n我的卡还没有到,ok,x", "'Title' could each be the text"),
        ("a.jsonl", '{"title": "card late", "comment": "ok", "label": 1}', "could each be"),
        ("a.csv", "text,label\na,x\nb,\"['x', 'y']\"", "line 3: .* is a list or an object"),
        ("a.jsonl", '{"text": "a", "label": "x", "answer": "reject"}', "was not accepted"),
        ("a.csv", "text,label\na,1\nb,2\nTotal,3\n\n", "line 4 looks like a row of totals"),
        ("a.csv", "text,label,cost\n,,EUR\na,x,3", "line 2 has no text, and looks like units"),
        ("a.csv", "text,label\na,x\nb,#N/A", "line 3: the label is the spreadsheet error #N/A"),
        ("a.csv", "text,label\n,(name)\na,x", "only empty texts have the label '.name.'"),
        ("a.csv", "text,label\na,\u200b", "line 2: the label is empty"),
        ("a.csv", "hello,x\nbye,y", "line 1: no column is named 'text'.*`text_column=`"),
        ("a.csv", "Title\ntext;team\na;x", "line 2: .*'text', 'team'.*`label_column=`"),
        ("a.csv", "question,body,label\na,b,x", "could each be the text; use `text_column=`"),
        ("a.csv", "text,Text,label\na,b,x", "rename one"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": ', "line 3: not JSON"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2: no column is named"),
        ("a.jsonl", '{"text": "a", "label": null}', "label is empty"),
        ("a.jsonl", '{"text": "a", "label": NaN}', "label is empty"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', "a string or a number"),
        ("a.jsonl", '{"text": [1], "label": 1}', "strings only"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}', "half of a character"),
        ("a.jsonl", '{"text": ["a"], "label": 1, "head": [0, 1], "tail": [0, 0]}', "head must"),
        ("a.jsonl", "3", "expected an object"),
        pytest.param("a.jsonl", "[" * 200_000, "JSON", id="nested"),
        ("a.xls", "x", "save it as CSV"),
        ("a.xlsx", "text,label", "not a readable xlsx"),
        ("a.parquet", "text,label", "not a readable Parquet"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_details_and_labels_of_several_words_are_no_rivals_of_the_text(read):
    content = (
        "Customer,Day,Message,Category\nAda Byron,1 May 2024,my card is late,lost or late card"
    )
    for labelled in (True, False):
        assert read("a.csv", content, labelled=labelled).texts == ["my card is late"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("beside", ["best_guess", "probability"])
def test_a_classifiers_answers_are_no_truth(tmp_path, name, beside):
    frame = pandas.DataFrame({"text": ["a"], "label": ["x"], beside: ["x"], "Category": ["y"]})
    (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / name, index=False)
    for reader in (read_documents, read_labels):
        with pytest.raises(InputError, match="a classifier's answers"):
            reader(tmp_path / name)
        assert reader(tmp_path / name, label_column="Category").classes == ["y"]
        assert reader(tmp_path / name, label_column="label").classes == ["x"]


def test_own_labels_beside_answers_are_read(read):
    assert read("a.csv", "text,label,predicted_label,best_guess\na,x,y,y").classes == ["x"]


def test_xlsx_sheet_that_could_continue_the_table_is_refused(tmp_path):
    path, first = tmp_path / "a.xlsx", LAYOUTS["clean"][:3]
    with pytest.raises(InputError, match="'Sheet1' could continue the table on 'Sheet'"):
        read_documents(workbook(path, first, ROWS[2:]))
    with pytest.raises(InputError, match="could continue the table"):
        read_documents(workbook(path, LAYOUTS["clean"], [("a", "new"), ("b", "new")]))
    for other in ([("Exported today",)], [("Category", "Count"), ("NB", 1)]):
        assert pairs(read_documents(workbook(path, first, other))) == ROWS[:2]


@pytest.mark.parametrize(
    "other",
    [
        [("Ask Finance about refunds",), ("May is not done yet",)],
        [("Exported by", "Support"), ("Source", "the help desk")],
        [("Month", "Count"), ("May", 12), ("June", 9)],
        [("Category", "Tickets"), ("NB", 12), ("007", 9)],
    ],
)
def test_xlsx_sheet_of_remarks_or_counts_is_skipped(tmp_path, other):
    path = workbook(tmp_path / "a.xlsx", [*LAYOUTS["clean"], ("not labelled yet",)], other)
    texts = [text for text, _ in ROWS]
    assert read_documents(path, labelled=False).texts == [*texts, "not labelled yet"]


def test_xlsx_lone_column_could_be_continued_unless_the_sheets_name_says_not(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [("text",), ("one",)], [("two",)])
    with pytest.raises(InputError, match="could continue the table"):
        read_documents(path, labelled=False)
    book = openpyxl.load_workbook(path)
    book["Sheet1"].title = "Remarks"
    book.save(path)
    assert read_documents(path, labelled=False).texts == ["one"]


@pytest.mark.parametrize("labelled", [True, False])
def test_quoted_lines_are_one_text_unless_they_hold_another_rows_cell(read, labelled):
    texts = ["I paid $1,200 for it\nplease refund", "Hi,my card is lost\nthanks", "paid 1,200\nok"]
    content = table([("text", "label"), *((text, "refund") for text in texts)])
    assert read("a.csv", content, labelled=labelled).texts == texts
    with pytest.raises(InputError, match="line 2: a quoted cell holds lines"):
        read("a.csv", 'id,text\nT-1,"so slow\nT-2,a screen of 15"', labelled=False)


def test_xlsx_second_table_is_refused_under_any_names_and_a_legend_is_not(tmp_path):
    path, data = tmp_path / "a.xlsx", [("message", "category"), *ROWS]
    for labelled in (True, False):
        with pytest.raises(InputError, match="could each be the table"):
            read_documents(workbook(path, LAYOUTS["clean"], data[:3]), labelled=labelled)
    legend = [("007", "a spy"), ("None", "the rest")]
    for header in [("category", "description"), ("Code", "Meaning")]:
        assert pairs(read_documents(workbook(path, data, [header, *legend]))) == ROWS


def test_columns_by_name(read):
    content = "text,Note,Team\nx,hello,a"
    assert pairs(read("a.csv", content, text_column="note", label_column="TEAM")) == [
        ("hello", "a")
    ]
    assert pairs(read("a.csv", content, text_column="note", label_column="text")) == [
        ("hello", "x")
    ]
    with pytest.raises(InputError, match="no column is named 'Nope'"):
        read("a.csv", content, text_column="Nope", label_column="team")
    with pytest.raises(InputError, match="different columns"):
        read("a.csv", content, text_column="team", label_column="team")


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        "Subject,Team\nlate,delivery\nquestion,topic\nrefund,billing",
        "Subject,Team\n\nlate,delivery\n\nquestion,topic\n\nrefund,billing",
        ",Subject,Team\n0,question,topic\n1,refund,billing",
        "hello,greeting\nwhy?,question\nbye,greeting",
        "hello,greeting\n\nwhy?,text\nbye,greeting",
        "hello\nquestion\nbye",
        "hello\n\nquestion\nbye",
        "late,delivery\n\nquestion,topic\nrefund,billing",
        "late,delivery\ntext,label\nrefund,billing",
        "late,delivery\ntext,label,note\nrefund,billing,",
        "hello\nQuestion, where is it?\nbye, then",
        "Exported,today\nmessage,category\na,x\ntext,topic\nb,y",
    ],
)
def test_a_data_row_is_not_taken_for_the_header(read, content, labelled):
    with pytest.raises(InputError, match=r"no column is named.*_column=`"):
        read("a.csv", content, labelled=labelled)


def test_usual_names_in_the_data_stay_data(read):
    texts = ["hello", "question, topic", "text;label", "text", "bye"]
    assert read("a.csv", "\n".join(["Message", *texts]), labelled=False).texts == texts
    rows = [("a", "x"), ("text,label,id", "y"), ("text", "topic")]
    assert pairs(read("a.tsv", table([("message", "tag"), *rows], delimiter="\t"))) == rows


def test_details_are_a_title_only_if_they_cannot_be_data(read):
    assert pairs(read("a.csv", "Exported,today\nid,text,label\n1,a,x")) == [("a", "x")]
    for options in ({}, {"text_column": "message"}):
        with pytest.raises(InputError, match="If line 3 is the header, remove the rows above it"):
            read("a.csv", "Exported,today\n\nmessage,category\na,x", **options)


def test_harmless_spaces_and_separators(read):
    assert pairs(read("a.csv", "text,label\na, x\nb,x")) == [("a", "x"), ("b", "x")]
    assert pairs(read("a.csv", "text,label\na,x,\nb,y,")) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("header", ["queries,categories", "Bodies,Classes", "texts,topic,classes"])
def test_plural_names(read, header):
    assert pairs(read("a.csv", f"{header}\na,x" + "," * (header.count(",") - 1))) == [("a", "x")]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ('"urgent" please\tx', ('"urgent" please', "x")),
        ('"urgent please\tx', ('"urgent please', "x")),
        ('"urgent" please\t"x"', ('"urgent" please', "x")),
        ('a 5" nail\tx', ('a 5" nail', "x")),
    ],
)
def test_a_stray_quote_among_tabs_changes_no_other_row(read, line, row):
    quoted = table(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL)
    assert pairs(read("a.tsv", f"text\tlabel\n{quoted}{line}\n{quoted}")) == [*ROWS, row, *ROWS]


def test_two_stray_quotes_do_not_join_the_rows_of_an_unquoted_file(read):
    rows = [('"He came.', "x"), ("He saw.", "y"), ('He left."', "x"), ('"Great" film', "y")]
    assert pairs(read("a.tsv", "\n".join(map("\t".join, [("text", "label"), *rows])))) == rows


@pytest.mark.parametrize(
    ("content", "labelled"),
    [
        ("text,label,\nfine,x,\nhello, my card is late,x", True),
        ("text,label,\nfine,x,\nhello, my card is late,x,", True),
        ("text,label,note\nfine,x,\nhello, my card is late,x,", True),
        ("text;\nfine;\nhello; my card is late", False),
    ],
)
def test_an_unquoted_separator_does_not_cut_a_text(read, content, labelled):
    with pytest.raises(InputError, match=r"line 3: .* must be in double quotes"):
        read("a.csv", content, labelled=labelled)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Title\n\ntext,label\na,x\n\n,\n"b\nb",x\ntext,label\nc,y\n'),
        ("a.jsonl", '{"text": "a"}\n\n \n{"text": "b"}\n\n{"text": "c"}'),
        ("a.txt", "a\n\n\nb\n\nc"),
        ("a.xlsx", [("Title",), (), ("text",), ("a",), (), (" ",), ("b",), (), ("c",)]),
    ],
)
def test_rows_are_the_files_own(read, tmp_path, name, content):
    if name == "a.xlsx":
        documents = read_documents(workbook(tmp_path / name, content), labelled=False)
    else:
        documents = read(name, content, labelled=False)
    assert documents.rows == [0, 3, 5]


def test_spellings_of_one_label_are_one_class(read, caplog):
    labels = ["1.0", "1", "2.0", "1.10", "1.1", "cafe\u0301", "caf\u00e9\u200b", "\u200ea", "a"]
    documents = read("a.csv", table([("text", "label"), *[("t", label) for label in labels]]))
    expected = ["1", "1", "2.0", "1.10", "1.1", "caf\u00e9", "caf\u00e9", "a", "a"]
    assert [label for _, label in pairs(documents)] == expected
    assert "took the label '1.0' for '1' (such spellings: 3)" in caplog.text


def test_a_title_is_not_taken_for_the_header(read):
    assert read("a.csv", "Reviews\nid;text\n1;a, b\n2;text", labelled=False).texts == [
        "a, b",
        "text",
    ]


def test_tabs_without_quoting_and_a_lone_column(read):
    assert pairs(read("a.tsv", 'text\tlabel\n"Great" film\tpos')) == [('"Great" film', "pos")]
    assert read("a.csv", 'Text\na, b; c\n"d, e"', labelled=False).texts == ["a, b; c", "d, e"]


def test_plain_text_is_a_text_a_line(read, caplog):
    documents = read("a.txt", '"a", b\n\n{c}\n', labelled=False)
    assert (documents.texts, documents.classes, len(documents.labels)) == (['"a", b', "{c}"], [], 0)
    assert caplog.messages[0].endswith("skipped the blank lines before and among the texts (1)")
    for table in ("id,body\n1,a", "message, label\na, x", '{"text": "a"}', '["a", "b"]'):
        with pytest.raises(InputError, match=r"starts like a table.*`text_column=`"):
            read("a.txt", table, labelled=False)
    for text in ("Question, where is it?", 'a "text" came', '["quoted" in brackets] help'):
        assert read("a.txt", text, labelled=False).texts == [text]
    assert read("a.txt", "id,body\n1,a", labelled=False, text_column="body").texts == ["a"]
    assert read("a.txt", '"id","text"\n1,a', labelled=False).texts == ["a"]


def test_a_very_long_cell(read):
    assert len(read("a.csv", f"text,label\n{'a' * 10**6},x").texts[0]) == 10**6


def test_token_lists_raw_spans_and_integer_labels(read, tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps(list("abcdefghijk")))
    spans = {"head": [0, 0], "tail": [1, 2]}
    objects = [
        {"text": ["a", " ", "b"], "label": 10, "raw": "A b", **spans},
        {"text": ["c", "d", "e"], "label": 2.0, **spans},
    ]
    documents = read("a.jsonl", "\n".join(map(json.dumps, objects)))
    assert documents.texts == [["a", " ", "b"], ["c", "d", "e"]]
    assert documents.raw == ["A b", "c d e"]
    assert (documents.classes, documents.class_names) == (["2", "10"], ["c", "k"])
    assert documents.labels.tolist() == [1, 0]
    assert documents.spans.tolist() == [[0, 0, 1, 2]] * 2


def test_names_that_do_not_cover_the_labels_are_ignored(read, tmp_path, caplog):
    (tmp_path / "labels.json").write_text('["a"]')
    assert read("a.csv", "text,label\nx,0\ny,-1").class_names == ["-1", "0"]
    assert "ignored" in caplog.text


def test_xlsx_numbers_read_as_their_values(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [("text", "label"), *[("a", n) for n in (7, 3.0, 1.1)]])
    book = openpyxl.load_workbook(path)
    book.active["B2"].number_format, book.active["B4"].number_format = "000", "0.00"
    book.save(path)
    assert read_documents(path).classes == ["1.1", "3", "7"]


@pytest.mark.parametrize(
    ("text", "number", "form", "classes"),
    [
        ("007", 7, "000", ["007"]),
        ("1.10", 1.1, "0.00", ["1.10"]),
        ("50%", 0.5, "0%", ["50%"]),
        ("-1,200", -1200, "#,##0", ["-1,200"]),
        ("true", True, "General", ["TRUE"]),
        ("1.10", 1.1, "General", ["1.1", "1.10"]),
        ("A7", 7, '"A"0', None),
        ("1-2", 45293, "m-d", None),
    ],
)
def test_xlsx_labels_that_look_alike_are_one_class(tmp_path, text, number, form, classes):
    path = workbook(tmp_path / "a.xlsx", [("text", "label"), ("a", number), ("b", text)])
    book = openpyxl.load_workbook(path)
    book.active["B2"].number_format = form
    book.save(path)
    if classes:
        assert read_documents(path).classes == classes
    else:
        with pytest.raises(InputError, match=r"row 2: the label is stored as .* format Text"):
            read_documents(path)


def test_xlsx_with_two_tables_is_refused_until_one_is_hidden(tmp_path):
    path = tmp_path / "a.xlsx"
    for second, labelled in [("clean", True), ("title", True), ([("text",), ("new",)], False)]:
        rows = LAYOUTS[second] if labelled else second
        with pytest.raises(InputError, match="'Sheet', 'Sheet1' could each be the table"):
            read_documents(workbook(path, LAYOUTS["clean"], rows), labelled=labelled)
    book = openpyxl.load_workbook(path)
    book["Sheet"].sheet_state, book.active = "hidden", 1
    book.save(path)
    assert read_documents(path, labelled=False).texts == ["new"]
    classes = [("label", "description"), ("NB", "North America")]
    assert pairs(read_documents(workbook(path, classes, LAYOUTS["clean"]))) == ROWS


def test_xlsx_cells_without_a_value_matter_only_where_needed(tmp_path):
    path = tmp_path / "a.xlsx"
    assert len(read_documents(workbook(path, [("text", "label", "n"), ("a", "x", "=1+1")]))) == 1
    with pytest.raises(InputError, match="row 2: the text is a formula"):
        read_documents(workbook(path, [("text", "label"), ("=1+1", "x")]))
    with pytest.raises(InputError, match="row 2: the label is the spreadsheet error #N/A"):
        read_documents(workbook(path, [("text", "label"), ("a", "#N/A")]))


def test_xlsx_sheet_with_the_header_is_read_and_the_others_named(tmp_path, caplog):
    path = workbook(tmp_path / "a.xlsx", [("Read me",)], LAYOUTS["clean"])
    assert pairs(read_documents(path)) == ROWS
    assert "read the sheet 'Sheet1', and not 'Sheet'" in caplog.text


def test_xlsx_cells_far_from_the_table(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", LAYOUTS["clean"]))
    for place in ("XFD1", "XFD3", "A5000"):
        book.active[place].fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
    book.save(tmp_path / "a.xlsx")
    rows = read_table(tmp_path / "a.xlsx", Columns())[0]
    assert [tuple(row.cells) for row in rows] == ROWS


def test_xlsx_formulas_give_their_stored_results(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [("text", "label"), ("a", "=1+1"), ("=B9", "=B9")])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            part = re.sub(rb"(<f>1\+1</f>)<v ?(/>|></v>)", rb"\1<v>2</v>", old.read(name))
            new.writestr(name, part.replace(b"><f>B9", b' t="str"><f>B9'))  # an empty result
    assert pairs(read_documents(tmp_path / "b.xlsx")) == [("a", "2")]


def test_limits_hold_for_packed_forms(tmp_path, monkeypatch, read):
    repeated = pyarrow.table({"text": ["a" * 1000] * 200, "label": ["x"] * 200})
    pyarrow.parquet.write_table(repeated, tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", [("text", "label"), *[(f"{i:01000}", "x") for i in range(200)]])
    monkeypatch.setattr(streams, "MAX_FILE_BYTES", 100_000)
    for name in ("a.parquet", "a.xlsx"):
        assert (tmp_path / name).stat().st_size < 100_000
        with pytest.raises(InputError, match="over the limit"):
            read_documents(tmp_path / name)
    monkeypatch.setattr(streams, "MAX_ROWS", 5)
    with pytest.raises(InputError, match="limit of 5 lines"):
        read("a.csv", "\n" * 6)


@pytest.mark.parametrize(
    "name", ["a.csv", "a.txt", "a.jsonl", "a.json", "a.xlsx", "a.parquet", "-"]
)
def test_too_many_rows_are_refused_before_the_first_is_given(tmp_path, monkeypatch, name):
    texts, path = ["a"] * 100, name if name == "-" else tmp_path / name
    if name == "a.xlsx":
        workbook(path, [("text",), *zip(texts)])
    elif name == "a.parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)
    elif name == "-":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\r" * 100)))
    else:
        content = {"a.json": json.dumps({"text": texts}), "a.csv": "text\n" + "a\n" * 99}
        path.write_text(content.get(name, '"a"\n' * 99 + '"a"'))
    monkeypatch.setattr(streams, "MAX_ROWS", 99)
    with pytest.raises(InputError, match="limit of 99 lines or rows"):
        next(read_table(path, Columns(labelled=False))[0])


def test_public_relation_data(data_dir):
    documents = read_documents(data_dir / "classification/fewrel16/data.jsonl.gz")
    assert documents.spans.shape == (11_200, 4)
    assert documents.class_names[:2] == ["P155", "P177"]
