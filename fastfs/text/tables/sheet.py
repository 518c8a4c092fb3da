"""A whole table in memory, to be written again with more columns, or only some of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fastfs.storage import PathLike
from fastfs.text import documents, streams
from fastfs.text.tables.columns import Columns, Layout, Row
from fastfs.text.tables.grid import reach
from fastfs.text.tables.reading import read_table


@dataclass(frozen=True, eq=False)
class Sheet:
    """`rows` has the empty ones too. Each column of `added` has a value for each of `used`.

    An added column takes the place of one with the very same name.
    """

    rows: list[Row]
    added: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # offered in such a column
    where: str = "row"  # the words before a row's number in a message
    source: PathLike | None = None
    layout: Layout = field(default_factory=Layout)
    encoding: str = "utf-8"
    whole: bool = False  # whether these are all the rows of `source`, in its order

    @classmethod
    def read(cls, source: PathLike, columns: Columns, encoding: str = "utf-8") -> "Sheet":
        paths, encoding = documents.files_of(source, encoding)
        tables = [read_table(path, columns, encoding) for path in paths]
        rows, (where, _, layout) = [row for table in tables for row in table.rows], tables[0]
        documents.check_text_column([row for row in rows if row.cells], columns, where)
        return cls(rows, where=where, source=paths[0], layout=layout, encoding=encoding, whole=True)

    @classmethod
    def of(
        cls, columns: Mapping[str, Sequence[Any]], choices: Mapping[str, Sequence[str]]
    ) -> "Sheet":
        """A table that comes from no file."""
        count = len(next(iter(columns.values())))
        return cls([Row(number, (None,), (), {}) for number in range(count)], columns, choices)

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Sheet":
        places = {"text": 0}
        return cls([Row(row, (text,), ("text",), places) for row, text in enumerate(texts, 1)])

    @cached_property
    def used(self) -> list[Row]:
        return [row for row in self.rows if row.cells]

    def texts(self) -> list[str]:
        """That of each of `used`."""
        texts, blank = [], []
        for row in self.used:
            with documents.blamed_on(self.where, row):
                texts.append(documents.text_of(row)[1])
            if not texts[-1]:
                blank.append(f"{self.where} {row.number}")
        documents.check_texts(streams.display_name(self.source or ""), len(texts), blank)
        return texts

    @property
    def is_grid(self) -> bool:
        """Whether its cells go by place, and not by name."""
        return bool(self.layout.separator or self.layout.sheet)

    @cached_property
    def own_header(self) -> list[str]:
        """In JSON, every key of any row. A grid's ends with the last column that is in use."""
        if not (self.is_grid and self.rows):
            return list(dict.fromkeys(name for row in self.rows for name in row.header))
        header = self.rows[0].header
        width = max(reach(header), *(reach(row.cells) for row in self.rows))
        return [*header[:width], *[""] * (width - len(header))]

    @cached_property
    def header(self) -> list[str]:
        return self.own_header + [name for name in self.added if name not in self.own_header]

    def take(self, places: Sequence[int]) -> "Sheet":
        """These of `used`, in this order, without the title."""
        rows, layout = [self.used[place] for place in places], self.layout._replace(title=())
        return replace(self, rows=rows, added={}, layout=layout, whole=False)

    def body(self) -> list[list[Any]]:
        """The cells of each of `rows`, under `header`."""
        header, width, body = self.header, len(self.own_header), []
        places, additions = [*map(header.index, self.added)], zip(*self.added.values(), strict=True)
        for row in self.rows:
            if self.is_grid:
                cells = list(row.typed[:width])
            else:
                cells = [*map(dict(zip(row.header, row.cells, strict=False)).get, self.own_header)]
            cells += [None] * (len(header) - len(cells))
            for place, value in zip(places, next(additions, ()) if row.cells else (), strict=False):
                cells[place] = value
            body.append(cells)
        return body
