"""Makes the docs' tables and the README's picture from the figures in bench/results.

    python -m bench.publish

A page asks for a table with `<!-- table NAME -->` before it and `<!-- end -->` after it. NAME is a
file of bench/results, or one of `DERIVED`. The page's own header row says which columns to show.

Choices may follow the name, as in `<!-- table NAME; Data=CR|Emotion; columns=Data|Score -->`. That
keeps only the rows with one of those values, and shows those columns under the page's own titles.
"""

import re
from pathlib import Path

from bench import picture, results, summaries
from bench.speed import ops
from fastfs.rendering import aligned
from fastfs.storage import atomic_write

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARKED = re.compile(r"(?s)(<!-- table ([^\n]+?) -->)(.*?)(<!-- end -->)")
# Tables that are worked out from a file, and so have none of their own.
DERIVED = {
    **summaries.TABLES,
    "speed/drawn": lambda: ops.summary_rows(results.read("speed/ops-drawn")),
    "speed/gpu-drawn": lambda: ops.summary_rows(results.read("speed/gpu-ops-drawn")),
}


def cells_of(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()]


def filled(table, request):
    """The Markdown `table` with the figures that its marker asks for.

    Unless the marker names the columns, the first is the file's first, and may have any title.
    """
    header, rule, *old = cells_of(table)
    name, *choices = request.split("; ")
    wanted = {key: values.split("|") for key, values in (each.split("=", 1) for each in choices)}
    rows = DERIVED[name]() if name in DERIVED else results.read(name)
    columns = wanted.pop("columns", None) or [next(iter(rows[0])), *header[1:]]
    kept = [row for row in rows if all(row[key] in values for key, values in wanted.items())]
    if not kept:
        raise ValueError(f"no rows for the table {request}")
    new = [[row[column] for column in columns] for row in kept]
    if new == [[cell.replace("**", "") for cell in row] for row in old]:
        return table  # with its layout and its bold type
    names = next((i for i, dashes in enumerate(rule) if dashes.endswith(":")), len(rule))
    return f"\n\n{aligned(header, new, names=names)}\n\n"


def with_figures(page):
    def table(match):
        start, request, old, end = match.groups()
        return start + filled(old, request) + end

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
