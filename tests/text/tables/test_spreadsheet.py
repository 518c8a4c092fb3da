import csv
import io

import pytest

from fastfs.text import read_documents, write_csv

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", 'a;"=1', "a\n-A1"]
FORMULAS += ["-", "-1,5"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("text", FORMULAS)
def test_no_cell_starts_a_formula_however_it_is_split(text, separator):
    out = io.StringIO()
    write_csv(out, [text, text], [[text, text]])
    rows = csv.reader(io.StringIO(out.getvalue(), newline=""), delimiter=separator)
    cells = [cell for row in rows for cell in row]
    assert cells
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_numbers_and_ordinary_text_are_unchanged(tmp_path):
    text = 'a "b", c;-)\n- d'
    write_csv(tmp_path / "a.csv", ["text", "label", "p"], [[text, "-1", -0.5], ["é", "007", None]])
    documents = read_documents(tmp_path / "a.csv")
    assert (documents.texts, documents.classes) == ([text, "é"], ["-1", "007"])
    assert ",-1,-0.5\n" in (tmp_path / "a.csv").read_text(encoding="utf-8")
