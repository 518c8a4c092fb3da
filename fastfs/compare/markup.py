"""A table as text. A name from a user's file is never read as markup."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fastfs.tables import aligned
from fastfs.text import write_csv

# These follow a name or a figure. Each form spells them in its own way.
CAPPED, SIGNIFICANT = "\u2020", "\u2217"
BEST, LEVEL = "best", "level"  # the styles of a figure

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\ these would be its argument
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        CAPPED: r"$^\dagger$",
        SIGNIFICANT: "$^*$",
    }
)
_MARKED = re.compile(f"(.*)([{CAPPED}{SIGNIFICANT}])$")
_ASCII = str.maketrans({"±": "+/-", CAPPED: "^", SIGNIFICANT: "*"})


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]  # `names` cells of words, then figures
    note: str
    names: int = 1
    styles: Mapping[tuple[int, int], str] | None = None  # by row and column


def terminal(table: Table) -> str:
    """A mark goes before its figure, which keeps the digits in line."""
    rows = [
        [*row[: table.names], *(_MARKED.sub(r"\2 \1", cell) for cell in row[table.names :])]
        for row in table.rows
    ]
    table = _escaped(table._replace(rows=rows), lambda text: text.translate(_ASCII))
    text = aligned(table.header, table.rows, "simple", names=table.names)
    return f"{table.title}\n{text}\n{table.note}\n"


def markdown(table: Table) -> str:
    table = _escaped(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text.replace(SIGNIFICANT, "*")))
    rows = styled(table, lambda text, style: {BEST: f"**{text}**", LEVEL: f"*{text}*"}[style])
    note = table.note + legend(table, "italic")
    return f"### {table.title}\n\n{aligned(table.header, rows, names=table.names)}\n\n{note}\n"


def latex(table: Table) -> str:
    """For the booktabs package."""
    table = _escaped(table, lambda text: text.translate(_LATEX))
    commands = {BEST: "textbf", LEVEL: "underline"}
    rows = styled(table, lambda text, style: rf"\{commands[style]}{{{text}}}")
    rows = [[*row[: table.names], *map(_latex_figure, row[table.names :])] for row in rows]
    head, *body = (" & ".join(row) + r" \\" for row in [table.header, *rows])
    caption = f"{table.title}. {table.note}{legend(table, 'underlined')}"
    columns = "l" * table.names + "r" * (len(table.header) - table.names)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


FORMS = {"table": terminal, "markdown": markdown, "latex": latex}


def spreadsheet(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    safe = ([printable(each) if isinstance(each, str) else each for each in row] for row in rows)
    write_csv(text, header, safe)
    return text.getvalue()


def styled(table: Table, wrap: Callable[[str, str], str]) -> list[list[str]]:
    styles = table.styles or {}
    return [
        [wrap(cell, styles[i, j]) if (i, j) in styles else cell for j, cell in enumerate(row)]
        for i, row in enumerate(table.rows)
    ]


def legend(table: Table, level: str) -> str:
    """What the styles mean, where the `level` figures look like that."""
    meanings = {
        BEST: " The best is bold.",
        LEVEL: f" An {level} figure is not significantly below it, by their paired difference.",
    }
    return "".join(
        text for style, text in meanings.items() if style in (table.styles or {}).values()
    )


def printable(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _latex_figure(cell: str) -> str:
    """With a true minus, and with its mark hanging out of the column."""
    cell = re.sub(r"^-(?=\d)", "$-$", cell)
    return re.sub(r"\$\^[^$]+\$", r"\\rlap{\g<0>}", cell)


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    def safe(cells: Sequence[str]) -> list[str]:
        return [escape(printable(cell)) for cell in cells]

    title, note = safe([table.title, table.note])
    rows = [safe(row) for row in table.rows]
    return table._replace(title=title, header=safe(table.header), rows=rows, note=note)
