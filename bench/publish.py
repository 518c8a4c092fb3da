"""Makes the docs' tables and the README's picture from the figures in bench/results.

    python -m bench.publish

A page asks for a table with `<!-- table NAME -->` before it and `<!-- end -->` after it. NAME is a
file of bench/results, or one of `DERIVED`. The page's own header row says which columns to show.
"""

import re
from pathlib import Path

from bench import picture, results
from bench.accuracy import methods
from bench.speed import ops
from fastfs.rendering import aligned
from fastfs.storage import atomic_write

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARKED = re.compile(r"(?s)(<!-- table (\S+) -->)(.*?)(<!-- end -->)")
# Tables that are worked out from a file, and so have none of their own.
DERIVED = {
    "speed/drawn": lambda: ops.summary_rows(results.read("speed/ops-drawn")),
}


def cells_of(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()]


def filled(table, rows):
    """The Markdown `table` with the figures of `rows`. Its first column may have any title."""
    header, rule, *old = cells_of(table)
    new = [[next(iter(row.values())), *(row[column] for column in header[1:])] for row in rows]
    if new == [[cell.replace("**", "") for cell in row] for row in old]:
        return table  # with its layout and its bold type
    names = next((i for i, dashes in enumerate(rule) if dashes.endswith(":")), len(rule))
    return f"\n\n{aligned(header, new, names=names)}\n\n"


def with_figures(page):
    def table(match):
        start, name, old, end = match.groups()
        if name in methods.TABLES:
            return f"{start}\n\n{methods.TABLES[name](methods.read_figures())}\n\n{end}"
        return start + filled(old, DERIVED[name]() if name in DERIVED else results.read(name)) + end

    return MARKED.sub(table, page)


def main():
    for path in DOCS.rglob("*.md"):
        page = path.read_text("utf-8")
        if (made := with_figures(page)) != page:
            with atomic_write(path) as file:
                file.write(made)
            print(f"Rewrote tables of {path.name}. Check the figures that its sentences quote.")
    picture.draw(DOCS / "speed.png")


if __name__ == "__main__":
    main()
