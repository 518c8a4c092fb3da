"""Rows of cells, from delimited text or a sheet: which is the header, and which are data."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fastfs.errors import InputError
from fastfs.text.tables.columns import USUAL, USUAL_TEXT, Columns, Row, filled, log

_HEADER_ROWS = 30  # how many rows with content are searched for the header


class GridRow(NamedTuple):
    number: int
    cells: Sequence[str]
    lines: Sequence[str] = ()  # in delimited text, as they were typed
    stray_quote: bool = False


class Heading(NamedTuple):
    title: list[Sequence[str]]  # the rows above the header
    header: GridRow
    places: dict[str, int]  # of each role, in the header


def top_rows(rows: Iterable[GridRow]) -> list[GridRow]:
    """The rows among which the header is sought. An iterator is left at the next one."""
    top, used = [], 0
    for row in rows:
        top.append(row)
        if (used := used + bool(filled(row.cells))) == _HEADER_ROWS:
            break
    return top


def find_header(top: Sequence[GridRow], columns: Columns) -> int | None:
    """The place of the first row that names the columns and has only a title above it."""
    used = {place: row.cells for place, row in enumerate(top) if filled(row.cells)}
    found = [
        place
        for place, cells in used.items()
        if columns.is_header(cells)
        and all(_is_title(used[above], top[place], columns) for above in used if above < place)
    ]
    if not found or _width(used[found[0]]) > 1:
        return found[0] if found else None
    # One cell ("Tickets") heads a lone column, unless it is the title of a wider table.
    exact = columns.names_text_exactly(used[found[0]])
    for place in found[1:]:
        cells = used[place]
        fits = [len(below) == len(cells) for i, below in used.items() if i > place]
        heads_table = _width(cells) > 1 and 2 * sum(fits) > len(fits)
        if heads_table and columns.names_text_exactly(cells) >= exact:
            return place
    return found[0]


def _is_title(cells: Sequence[str], header: GridRow, columns: Columns) -> bool:
    """Whether a row above `header` cannot be data. Even "question,topic" may be a data row."""
    if filled(cells) == 1:
        wider = _width(header.cells) > 1 and not _starts_a_sentence(header, columns)
        return wider or columns.names_text_exactly(header.cells)
    both = Columns(columns.text, columns.label)
    places = columns.candidates(header.cells, "text") + both.candidates(header.cells, "label")
    as_wide = reach(cells) >= reach(header.cells)
    if as_wide and not columns.names_text_exactly(header.cells):
        return False
    return not all(filled(cells[place : place + 1]) for place in places)


def _starts_a_sentence(row: GridRow, columns: Columns) -> bool:
    """Whether a usual name starts a sentence, as in "Question, where is my card?"."""
    return columns.is_header(row.cells[:1]) and f"{row.cells[0]}, " in "".join(row.lines)


def split_header(
    rows: Iterator[GridRow], columns: Columns, where: str
) -> tuple[Heading, Iterator[GridRow]]:
    """The header, and the rows under it."""
    top = top_rows(rows)
    used = [row for row in top if filled(row.cells)]
    if not used:
        return Heading([], GridRow(0, ()), {}), iter(())
    place, advice = find_header(top, columns), ", or add a header"
    if place is None:  # `locate` then says what the likeliest header lacks
        doubted = [row for row in used if columns.is_header(row.cells)]
        others = (row for row in used if row not in doubted)
        place = top.index(max(others, key=lambda row: _likeness(row.cells)))
        if doubted:
            unit = where.rpartition(" ")[2]
            advice += f". If {unit} {doubted[0].number} is the header, remove the rows above it"
    header = top[place]
    places = columns.locate(header.cells, f"{where} {header.number}", advice=advice)
    if above := used.index(header):
        log.warning(
            f"{where} {header.number} is the header; skipped the {above} above it as a title"
        )
    for row in used[above + 1 : above + 2]:
        names = (USUAL if _width(header.cells) > 1 else columns).is_header(row.cells)
        if names and row.cells != header.cells and not columns.names_text_exactly(header.cells):
            raise InputError(
                f"{where} {row.number} could be the header, and so could the row above it; remove "
                "the one that is not, or name the column with `text_column=`"
            )
    title = [row.cells for row in top[:place]]
    return Heading(title, header, places), chain(top[place + 1 :], rows)


def data_row(row: GridRow, heading: Heading, where: str, typed: Sequence[str] = ()) -> Row:
    """`row`, without its cells if it is empty or repeats the header, as in joined files."""
    _, header, places = heading
    repeats = len(header.cells) > 1 and row.cells == header.cells
    if repeats:
        log.warning("%s %d repeats the header; skipped", where, row.number)
    used = not repeats and any(map(str.strip, row.cells))
    return Row(
        where, row.number, row.cells if used else (), header.cells, places, typed or row.cells
    )


def reach(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((place for place, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


def _width(cells: Sequence[str]) -> int:
    """Measure a row. A title may stand in any column, and a header may start unnamed."""
    return reach(cells) if filled(cells) > 1 else 1


def _likeness(cells: Sequence[str]) -> int:
    """Rank a row as a header: 2 with a usual name for the text, or 1 if wider than a title."""
    return 2 if USUAL_TEXT.is_header(cells) else int(filled(cells) > 1)
