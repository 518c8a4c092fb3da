"""Rows of cells, from delimited text or a sheet: which is the header, and which are data."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fastfs.text.files.columns import USUAL, USUAL_TEXT, Columns, Row, filled, log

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
    found = list(_possible_headers(top, used, columns))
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


def _possible_headers(
    top: Sequence[GridRow], used: dict[int, Sequence[str]], columns: Columns
) -> Iterator[int]:
    """A data row may hold usual names by chance ("question,topic").

    So the rows above must be narrower. Only the first row with such names may do without that, if
    an empty row sets it apart or its names leave no doubt.
    """
    asked = columns.text is not None or (columns.labelled and columns.label is not None)
    widest, first = 0, True
    for place, cells in used.items():
        if columns.is_header(cells):
            both = columns.labelled or USUAL.is_header(cells)
            prose = widest and not both and _starts_a_sentence(top[place], columns)
            apart = place - 1 not in used and place + 1 in used
            plain = (both or widest == 1) and (apart or columns.names_text_exactly(cells))
            if asked or (not prose and (_width(cells) > widest or (first and plain))):
                yield place
            first = False
        widest = max(widest, _width(cells))


def _starts_a_sentence(row: GridRow, columns: Columns) -> bool:
    """As "Question, where is my card?" does."""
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
        if columns.is_header(row.cells) and row.cells != header.cells:
            log.warning(
                f"{where} {row.number} is read as data; if it is the header, remove the title"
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
    return Row(row.number, row.cells if used else (), header.cells, places, typed or row.cells)


def reach(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((place for place, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


def _width(cells: Sequence[str]) -> int:
    """A title may stand in any column, and a header may leave its first column unnamed."""
    return reach(cells) if filled(cells) > 1 else 1


def _likeness(cells: Sequence[str]) -> int:
    """2 for a row with a usual name for the text, 1 for another that is wider than a title."""
    return 2 if USUAL_TEXT.is_header(cells) else int(filled(cells) > 1)
