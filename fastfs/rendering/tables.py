"""A table, and its forms as text. A name from a user's file is never read as markup."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fastfs.rendering.lines import printable

# These follow a name or a figure. Each form spells them in its own way.
CAPPED, SIGNIFICANT = "\u2020", "\u2217"
BEST, LEVEL = "best", "level"  # the styles of a figure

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
    """Cells of text, with a title and a note. table.html has its form for a page."""

    title: str
    header: list[str]
    rows: list[list[str]]  # `names` cells of words, then figures
    note: str = ""
    names: int = 1
    styles: Mapping[tuple[int, int], str] | None = None  # by row and column


def aligned(
    header: Sequence[str], rows: Sequence[Sequence[str]], style: str = "pipe", *, names: int = 1
) -> str:
    """Line up cells as they are: in Markdown, or "simple" for a terminal.

    The columns after the first `names` hold figures.
    """
    from tabulate import tabulate  # here, because it is slow to import

    sides = ["left"] * names + ["right"] * (len(header) - names)
    return tabulate(rows, header, style, disable_numparse=True, colalign=sides if rows else None)


def terminal(table: Table) -> str:
    """Write a table for a terminal. A mark goes before its figure, to keep the digits in line."""
    rows = [
        [*row[: table.names], *(_MARKED.sub(r"\2 \1", cell) for cell in row[table.names :])]
        for row in table.rows
    ]
    table = _escaped(table._replace(rows=rows), lambda text: text.translate(_ASCII))
    text = aligned(table.header, table.rows, "simple", names=table.names)
    return f"{table.title}\n{text}\n{table.note}\n"


def markdown(table: Table) -> str:
    table = _escaped(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text.replace(SIGNIFICANT, "*")))
    rows = _styled(table, lambda text, style: {BEST: f"**{text}**", LEVEL: f"*{text}*"}[style])
    note = table.note + legend(table, "italic")
    return f"### {table.title}\n\n{aligned(table.header, rows, names=table.names)}\n\n{note}\n"


def latex(table: Table) -> str:
    """Write a table for LaTeX's booktabs package."""
    table = _escaped(table, lambda text: text.translate(_LATEX))
    commands = {BEST: "textbf", LEVEL: "underline"}
    rows = _styled(table, lambda text, style: rf"\{commands[style]}{{{text}}}")
    rows = [[*row[: table.names], *map(_latex_figure, row[table.names :])] for row in rows]
    head, *body = (" & ".join(row) + r" \\" for row in [table.header, *rows])
    caption = f"{table.title}. {table.note}{legend(table, 'underlined')}"
    columns = "l" * table.names + "r" * (len(table.header) - table.names)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


FORMS = {"table": terminal, "markdown": markdown, "latex": latex}


def _styled(table: Table, wrap: Callable[[str, str], str]) -> list[list[str]]:
    styles = table.styles or {}
    return [
        [wrap(cell, styles[i, j]) if (i, j) in styles else cell for j, cell in enumerate(row)]
        for i, row in enumerate(table.rows)
    ]


def legend(table: Table, level: str) -> str:
    """Say what the table's styles mean. `level` is how a LEVEL figure looks, as in "italic"."""
    meanings = {
        BEST: " The best is bold.",
        LEVEL: f" An {level} figure is not significantly below it, by their paired difference.",
    }
    return "".join(
        text for style, text in meanings.items() if style in (table.styles or {}).values()
    )


def _latex_figure(cell: str) -> str:
    """Give a figure a true minus, and hang its mark out of the column."""
    cell = re.sub(r"^-(?=\d)", "$-$", cell)
    return re.sub(r"\$\^[^$]+\$", r"\\rlap{\g<0>}", cell)


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    def safe(cells: Sequence[str]) -> list[str]:
        return [escape(printable(cell)) for cell in cells]

    title, note = safe([table.title, table.note])
    rows = [safe(row) for row in table.rows]
    return table._replace(title=title, header=safe(table.header), rows=rows, note=note)
