import csv
import datetime
import json
import re
import zipfile
from dataclasses import replace
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.worksheet.table import Table

from fastfs import InputError
from fastfs.labelling.labelled import LabelReader
from fastfs.text.tables.columns import USUAL_TEXT
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.writing import write_table

FORMS = ["csv", "tsv", "xlsx", "jsonl", "json", "parquet"]
DAY = datetime.datetime(2024, 2, 1)
HEADER = ["id", "text", "account", "day", "amount"]
ROWS = [
    ["007", "=1+1", "12345678901234567890", "01/02/2024", "-1,50"],
    ["8", 'two\n- lines; "é", @x _x0041_ \x1b', "1e5", "", "-"],
]


def again(source, out, rows=None, encoding="utf-8"):
    """Write `source` as `out`, with a label for each row."""
    sheet = Sheet.read(source, USUAL_TEXT, encoding)
    sheet = sheet if rows is None else sheet.take(rows)
    labels = ["007", "=x", None][: len(sheet.used)]
    write_table(out, replace(sheet, added={"label": labels}, choices={"label": ["007", "=x"]}))
    return out


def as_csv(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def values(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.mark.parametrize("first", FORMS)
@pytest.mark.parametrize("second", FORMS)
def test_values_pass_between_any_two_forms(tmp_path, first, second):
    middle = tmp_path / f"b.{first}"
    write_table(middle, Sheet.read(as_csv(tmp_path / "a.csv", [HEADER, *ROWS]), USUAL_TEXT))
    out = again(middle, tmp_path / f"c.{second}")
    sheet = Sheet.read(out, USUAL_TEXT)
    assert sheet.header == [*HEADER, "label"]
    assert [[row[0], *row[2:5]] for row in sheet.body()] == [[row[0], *row[2:]] for row in ROWS]
    if first not in ("csv", "tsv") or second in ("csv", "tsv", "xlsx"):
        found = [(each.text, each.labels) for each in LabelReader().read(out).entries]
        assert found == [(ROWS[0][1], ["007"]), (ROWS[1][1], ["=x"])]


def test_text_is_never_a_formula(tmp_path):
    source = as_csv(tmp_path / "a.csv", [["=h", "text"], ["@a", "=1+1"], ["#N/A", "+b,=c"]])
    book = openpyxl.load_workbook(again(source, tmp_path / "b.xlsx"))
    assert {cell.data_type for page in book for row in page for cell in row} == {"s"}
    assert values(tmp_path / "b.xlsx")[1:] == [["@a", "=1+1", "007"], ["#N/A", "+b,=c", "=x"]]
    assert again(source, tmp_path / "b.tsv").read_text().splitlines() == [
        "'=h\ttext\tlabel",
        "'@a\t'=1+1\t007",
        "#N/A\t\"'+b,=c\"\t'=x",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_delimited_text_keeps_its_layout(tmp_path, encoding):
    lines = ["Tickets", "", ";text;n;n", " 0;café;1; 2", ";;;", ";text;n;n", "1;b;3;"]
    (tmp_path / "a.csv").write_text("\n".join(lines), encoding)
    out = again(tmp_path / "a.csv", tmp_path / "b.csv", encoding=encoding.removesuffix("-sig"))
    ends = ["", "", ";label", ";007", ";", ";", ";'=x"]
    assert out.read_bytes() == "".join(map("{}{}\n".format, lines, ends)).encode(encoding)


def test_a_workbook_is_copied_with_its_types_formats_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    page = book.active
    for row in [["May"], [], ["id", "text", "day", "sum"], [7, "a", DAY, "=A4*2"], [], [0, "b"]]:
        page.append(row)
    page["A4"].number_format = "000"
    page["A6"].value, page["A6"].data_type = "12345678901234567", "n"
    page.add_table(Table(displayName="Tickets", ref="A3:D6"))
    book.create_sheet("Notes")["A1"] = "kept"
    book.save(tmp_path / "a.xlsx")

    copy = openpyxl.load_workbook(again(tmp_path / "a.xlsx", tmp_path / "b.xlsx"))
    assert values(tmp_path / "b.xlsx")[2:] == [
        ["id", "text", "day", "sum", "label"],
        [7, "a", DAY, "=A4*2", "007"],
        [None] * 5,
        [12345678901234567, "b", None, None, "=x"],
    ]
    page = copy.active
    assert (page["A1"].value, copy["Notes"]["A1"].value) == ("May", "kept")
    table = page.tables["Tickets"]
    assert (table.ref, table.autoFilter.ref, table.column_names[-1]) == ("A3:E6", "A3:E6", "label")
    twice = openpyxl.load_workbook(again(tmp_path / "b.xlsx", tmp_path / "c.xlsx"))
    [rule] = twice.active.data_validations.dataValidation
    assert (str(rule.sqref), twice.sheetnames) == ("E4:E6", copy.sheetnames)

    some = openpyxl.load_workbook(again(tmp_path / "a.xlsx", tmp_path / "d.xlsx", [0])).active
    assert [cell.value for cell in some[2]] == [7, "a", DAY, None, "007"]
    assert some["A2"].number_format == page["A4"].number_format == "000"
    assert "\n007,a,2024-02-01,,007\n" in again(tmp_path / "a.xlsx", tmp_path / "b.csv").read_text()
    rows = json.loads(again(tmp_path / "a.xlsx", tmp_path / "b.json").read_text())
    assert [(row["id"], row["day"]) for row in rows] == [
        ("007", "2024-02-01"),
        (12345678901234567, ""),
    ]


def test_formats_within_a_cell_are_copied(tmp_path):
    struck, bold = InlineFont(strike=True), InlineFont(b=True)
    rich = CellRichText("=card ", TextBlock(struck, "lost"), TextBlock(bold, " "), "found")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.create_sheet("Notes")["A1"] = "text", rich, rich
    book.save(tmp_path / "a.xlsx")
    copy = openpyxl.load_workbook(again(tmp_path / "a.xlsx", tmp_path / "b.xlsx"), rich_text=True)
    assert copy.active["A2"].value == copy["Notes"]["A1"].value == rich


def test_a_cell_is_measured_as_excel_measures_it(tmp_path):
    longest = "\x1b" * 5_767 + "\U0001f600" * 13_500  # each escape is stored as seven characters
    out = again(as_csv(tmp_path / "a.csv", [["text"], [longest]]), tmp_path / "a.xlsx")
    assert LabelReader().read_sheet(out)[1] == [longest]
    with pytest.raises(InputError, match="A2 has 32,768 characters"):
        again(as_csv(tmp_path / "a.csv", [["text"], [longest + "a"]]), tmp_path / "b.xlsx")


def test_json_keeps_its_numbers_and_each_rows_keys(tmp_path):
    first = '{"text":"a","n":1.10,"big":123456789012345678901,"deep":{"x":[2.0,null,1e400]}'
    (tmp_path / "a.jsonl").write_text(first + '}\n\n{"n":true,"text":"b"}\n')
    assert again(tmp_path / "a.jsonl", tmp_path / "b.jsonl").read_text().splitlines() == [
        first + ',"label":"007"}',
        '{"n":true,"text":"b","label":"=x"}',
    ]
    assert values(again(tmp_path / "a.jsonl", tmp_path / "b.xlsx"))[1][1:4] == [
        1.1,
        "123456789012345678901",
        '{"x":[2.0,null,1e400]}',
    ]
    table = pq.read_table(again(tmp_path / "a.jsonl", tmp_path / "b.parquet"))
    assert table["n"].to_pylist() == ["1.10", "TRUE"]


def test_parquet_keeps_its_types(tmp_path):
    table = pa.table(
        {
            "text": ["a", "b"],
            "id": pa.array([2**63 + 1, None], "uint64"),
            "when": pa.array([DAY, None], pa.timestamp("ms", "UTC")),
            "price": [Decimal("1.10"), None],
            "share": pa.array([0.1 + 0.2, float("nan")]),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    found = pq.read_table(again(tmp_path / "a.parquet", tmp_path / "b.parquet", [1, 0]))
    assert found.drop_columns(["label", "share"]) == table.drop_columns("share").take([1, 0])
    assert values(again(tmp_path / "a.parquet", tmp_path / "b.xlsx"))[1:] == [
        ["a", str(2**63 + 1), "2024-02-01 00:00:00+00:00", 1.1, 0.1 + 0.2, "007"],
        ["b", None, None, None, None, "=x"],
    ]


def test_formulas_keep_their_stored_results(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "sum", "open", "day", "note", "ratio"])
    book.active.append(["=0", "=1", "=2", "=3", "=4", "=5"])
    book.active["D2"].number_format = "yyyy-mm-dd"
    book.save(tmp_path / "a.xlsx")
    results = [("str", "é &amp; b"), ("n", 0.1), ("b", 1), ("n", 45323), ("str", ""), ("e", "#N/A")]
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            part = old.read(name).decode()
            for at, (kind, value) in enumerate(results):
                cell = f' t="{kind}"><f>{at}</f><v>{value}</v></c>'
                part = re.sub(f"><f>{at}</f>.*?</c>", cell, part)
            new.writestr(name, part)

    def computed(path):
        return [*openpyxl.load_workbook(path, data_only=True).active.values][1]

    out = again(tmp_path / "b.xlsx", tmp_path / "c.xlsx")
    assert values(out)[1] == ["=0", "=1", "=2", "=3", "=4", "=5", "007"]
    assert computed(out) == ("é & b", 0.1, True, DAY, None, "#N/A", "007")
    # Once a column is replaced, a result may be out of date.
    assert computed(again(out, tmp_path / "d.xlsx")) == ("é & b", *[None] * 5, "007")


def test_a_long_text_is_wrapped(tmp_path):
    source = as_csv(tmp_path / "a.csv", [["text"], ["word " * 20]])
    page = openpyxl.load_workbook(again(source, tmp_path / "b.xlsx")).active
    assert page["A2"].alignment.wrap_text and page.row_dimensions[2].height == 30


def test_what_a_form_cannot_hold_is_refused_and_nothing_is_written(tmp_path):
    source = as_csv(tmp_path / "a.csv", [["text"], ["a" * 40_000]])
    with pytest.raises(InputError, match="A2 has 40,000 characters"):
        again(source, tmp_path / "b.xlsx")
    with pytest.raises(InputError, match=r"must end in \.xlsx"):
        again(source, tmp_path / "b.xls")
    with pytest.raises(InputError, match=r"cannot hold the character .* in cp1252"):
        sheet = Sheet.read(source, USUAL_TEXT, "cp1252")
        write_table(tmp_path / "b.csv", replace(sheet, added={"label": ["日"]}))
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
