"""A whole table in memory, to be written again with more columns, or only some of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fastfs.storage import PathLike
from fastfs.text.datasets import files_of
from fastfs.text.tables.columns import Columns, Layout, Row
from fastfs.text.tables.grid import reach
from fastfs.text.tables.reading import read_table


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table's rows, the empty ones too, and the columns that are to be added to them.

    Each column of `added` has a value for each of `used`. An added column takes the place of one
    with the very same name.
    """

    rows: list[Row]
    added: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # offered in such a column
    source: PathLike | None = None
    layout: Layout = field(default_factory=Layout)
    encoding: str = "utf-8"
    whole: bool = False  # whether these are all the rows of `source`, in its order

    @classmethod
    def read(cls, source: PathLike, columns: Columns, encoding: str = "utf-8") -> "Sheet":
        paths, encoding = files_of(source, encoding)
        tables = [read_table(path, columns, encoding) for path in paths]
        rows = [row for table, _ in tables for row in table]
        return cls(rows, source=paths[0], layout=tables[0][1], encoding=encoding, whole=True)

    @cached_property
    def used(self) -> list[Row]:
        return [row for row in self.rows if row.cells]

    @cached_property
    def own_header(self) -> list[str]:
        """The file's own header: every key of any JSON row, or a grid's columns in use."""
        if not (self.layout.is_grid and self.rows):
            return list(dict.fromkeys(name for row in self.rows for name in row.header))
        header = self.rows[0].header
        width = max(reach(header), *(reach(row.cells) for row in self.rows))
        return [*header[:width], *[""] * (width - len(header))]

    @cached_property
    def header(self) -> list[str]:
        return self.own_header + [name for name in self.added if name not in self.own_header]

    def take(self, places: Sequence[int]) -> "Sheet":
        """Make a table of the rows at these places in `used`, in this order, without the title."""
        rows, layout = [self.used[place] for place in places], self.layout._replace(title=())
        return replace(self, rows=rows, added={}, layout=layout, whole=False)

    def body(self) -> list[list[Any]]:
        """The cells of each of `rows`, under `header`."""
        header, width, body = self.header, len(self.own_header), []
        places, additions = [*map(header.index, self.added)], zip(*self.added.values(), strict=True)
        is_grid = self.layout.is_grid
        for row in self.rows:
            if is_grid:
                cells = list(row.typed[:width])
            elif [*row.header] == self.own_header:
                cells = list(row.cells)
            else:
                cells = [*map(row.named().get, self.own_header)]
            cells += [None] * (len(header) - len(cells))
            if places and row.cells:
                for place, value in zip(places, next(additions, ()), strict=False):
                    cells[place] = value
            body.append(cells)
        return body
