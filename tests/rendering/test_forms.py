"""One table in every form, in which a user's text stays text."""

from fastfs.rendering import Table, render_page
from fastfs.rendering.tables import latex, markdown, terminal

TABLE = Table("Scores", ["Name", "Share"], [["<b>_x\x1b", "1.5"]], "A note.")


def test_the_forms_of_text_escape_a_name():
    assert terminal(TABLE).splitlines()[3].split() == ["<b>_x", "1.5"]
    assert r"\<b\>\_x" in markdown(TABLE)
    assert r"\textless{}b\textgreater{}\_x" in latex(TABLE)


def test_a_page_escapes_its_values_and_cuts_no_table(tmp_path):
    template = tmp_path / "page.html"
    template.write_text(
        '{% extends "base.html" %}{% from "table.html" import html_table %}'
        "{% block content %}{{ html_table(table) }}{% endblock %}"
    )
    page = render_page(template, title="<i>", table=TABLE._replace(rows=TABLE.rows * 100))
    assert "<h1>&lt;i&gt;</h1>" in page and "default-src 'none'" in page
    assert page.count('<td dir="auto">&lt;b&gt;_x </td>') == page.count('"figure">1.5<') == 100
