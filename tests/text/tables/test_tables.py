"""Random tables, written by other libraries, are read back cell for cell."""

import csv
import json
import re
import tracemalloc

import openpyxl
import pandas
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from fastfs import InputError
from fastfs.text import read_documents
from fastfs.text.tables.columns import Columns
from fastfs.text.tables.reading import read_table

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

PIECES = [*",;\t\n\"'\\ {[#", ", ", '""', "a", "é", "卡", "👩", "007", "1.10", "NA", "None"]
PIECES += ["text", "label", "question", "topic"]
cells = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda each: "".join(each).strip())
labels = cells.map(lambda cell: f"<{' '.join(cell.lower().split())}>")  # one spelling, and no list
AMBIGUOUS = re.compile(
    "lines that look like rows|holds numbers or codes|could each be the text|joins several"
)


@st.composite
def tables(draw):
    names = draw(st.sampled_from([["text", "label"], ["Message", "Category"]]))
    header = draw(st.permutations(names + ["id", "my; notes, too"][: draw(st.integers(0, 2))]))
    kinds = {names[0]: cells.filter(bool), names[1]: labels}
    row = st.tuples(*(kinds.get(name, cells) for name in header)).map(list)
    return header, names, draw(st.lists(row.filter(header.__ne__), min_size=1, max_size=6))


def with_csv(**options):
    def write(path, header, rows):
        with open(path, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, **options).writerows([header, *rows])

    return write


def with_pandas(method, **options):
    def write(path, header, rows):
        getattr(pandas.DataFrame(rows, columns=header), method)(path, **options)

    return write


def with_openpyxl(path, header, rows):
    book = openpyxl.Workbook()
    for row in [header, *rows]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "commas.csv": with_csv(),
    "semicolons.csv": with_csv(delimiter=";"),
    "tabs.tsv": with_csv(delimiter="\t"),
    "quoted.tsv": with_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "pandas.csv.gz": with_pandas("to_csv"),
    "pandas.tsv": with_pandas("to_csv", sep="\t", index=False, encoding="utf-8-sig"),
    "pandas.jsonl": with_pandas("to_json", orient="records", lines=True),
    **{
        f"{orient}.json": with_pandas("to_json", orient=orient)
        for orient in ("records", "columns", "index", "split", "table")
    },
    "pandas.parquet": with_pandas("to_parquet"),
    "pandas.xlsx": with_pandas("to_excel"),
    "openpyxl.xlsx": with_openpyxl,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_cell_is_read_back(tmp_path, name):
    @settings(seeded, max_examples=12 if name.endswith("xlsx") else 30)
    @given(tables())
    def check(table):
        header, (text, label), rows = table
        WRITERS[name](tmp_path / name, header, rows)
        try:
            found = list(read_table(tmp_path / name, Columns())[0])
            unlabelled = read_documents(tmp_path / name, labelled=False)
        except InputError as error:
            assume(not AMBIGUOUS.search(str(error)))
            raise
        assert [[row.cells[row.header.index(key)] for key in header] for row in found] == rows
        documents = read_documents(tmp_path / name)
        classes = [documents.classes[i] for i in documents.labels]
        assert documents.texts == [row[header.index(text)] for row in rows]
        assert classes == [row[header.index(label)] for row in rows]
        assert unlabelled.texts == documents.texts

    check()


def test_a_table_keeps_empty_rows_and_empty_labels(tmp_path):
    (tmp_path / "a.csv").write_text("id,text,label\n1,a,\n\n3,b,x\n")
    rows = read_table(tmp_path / "a.csv", Columns())[0]
    assert [(row.number, row.get("label"), list(row.cells)) for row in rows] == [
        (2, "", ["1", "a", ""]),
        (3, None, []),
        (4, "x", ["3", "b", "x"]),
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_rows_are_streamed(tmp_path, name):
    text = "word " * 400
    line = json.dumps({"text": text}) if name == "a.jsonl" else f"1,{text}"
    (tmp_path / name).write_text("id,text\n" * (name == "a.csv") + f"{line}\n" * 4000)
    tracemalloc.start()
    count = sum(1 for _ in read_table(tmp_path / name, Columns(labelled=False))[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 4000
    assert peak < (tmp_path / name).stat().st_size / 8
