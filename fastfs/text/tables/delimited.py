"""CSV and TSV, a row at a time."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice

from fastfs.errors import InputError
from fastfs.text import streams
from fastfs.text.labels import label_key
from fastfs.text.tables.columns import USUAL, Columns, Layout, Row, filled
from fastfs.text.tables.grid import (
    GridRow,
    Heading,
    data_row,
    find_header,
    reach,
    split_header,
    top_rows,
)

_SEPARATORS = (",", ";", "\t")
_NO_SEPARATOR = "\x1f"
_QUOTING_ROWS = 10_000  # how far ahead a stray quote shows that tabs were written without quoting
_QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*)"')
_CUT = "a text that holds the separator or a line break must be in double quotes"
_JOINED = (
    'a quoted cell holds lines that look like rows. If they are rows, remove its "; '
    "if they are one text, save the table as .xlsx or .jsonl"
)
_REMEMBERED = 10_000  # values of a column beside the text


def read_delimited(
    lines: streams.Lines, columns: Columns, where: str
) -> tuple[Iterator[Row], Layout]:
    csv.field_size_limit(max(csv.field_size_limit(), streams.MAX_LINE_CHARS))
    separator = _choose_separator(lines, columns)
    unquoted = separator == "\t" and any(
        row.stray_quote for row in islice(_split(lines.ahead(), separator), _QUOTING_ROWS)
    )
    heading, rows = split_header(_split(iter(lines), separator, unquoted), columns, where)
    layout = Layout(heading.title, "," if separator == _NO_SEPARATOR else separator)
    return _checked(rows, heading, separator, where), layout


def _checked(
    rows: Iterator[GridRow], heading: Heading, separator: str, where: str
) -> Iterator[Row]:
    """The data rows. One whose cells may have shifted or merged is refused."""
    _, header, places = heading
    # Prose has a space after a comma. That tells nothing if the header is typed that way too.
    prose = separator != "\t" and f"{separator} " not in "".join(header.lines)
    named, key_of = reach(header.cells), lru_cache(_REMEMBERED)(label_key)
    first, after = None, places.get("text", 0) + 1
    # In "late, delivery" the text may be cut, unless another row has "delivery" in that column.
    doubted: dict[str, int] = {}
    seen: set[str] = set()
    # A cell of several lines may be rows that two stray quotes joined, if it holds another's label.
    beside = places.get("label", after if after < named else after - 2)
    swallowed: dict[str, int] = {}
    labels: set[str] = set()
    width, spaced = None, f"{separator} "
    for row in rows:
        number, cells, lines, stray_quote = row
        text = "\n".join(lines)
        has_spaces = spaced in text or text.startswith(" ")
        found = data_row(row, heading, where, _with_spaces(row, separator) if has_spaces else ())
        if found.cells and cells != header.cells:
            # One well-quoted line is sound if it is as wide as both the header and the first row.
            if len(cells) != width or len(lines) > 1 or stray_quote:
                first = first or row
                width = named if len(first.cells) == named else None
                if fault := _fault(row, header, named, first, separator):
                    raise InputError(f"{where} {number}: {fault}")
                if _could_be_rows(row, separator):
                    for cell in _inner_cells(row, separator):
                        swallowed.setdefault(_without_digits(cell), number)
            if len(labels) < _REMEMBERED:
                labels.add(cells[beside][:100])
            cell = cells[after] if after < len(cells) else ""
            value = key_of(cell) if len(cell) < 100 else label_key(cell)
            if prose and has_spaces and _is_cut(row, places["text"], separator):
                doubted.setdefault(value, number)
            elif len(seen) < _REMEMBERED:
                seen.add(value[:100])
        yield found
    if joined := [
        swallowed[key] for key in map(_without_digits, labels) if key and key in swallowed
    ]:
        raise InputError(f"{where} {min(joined)}: {_JOINED}")
    for value, number in doubted.items():
        if value[:100] not in seen:
            raise InputError(
                f"{where} {number}: {value[:40]!r} could be part of the text; {_CUT}. If it is a "
                "cell of its own, remove the space before it"
            )


def _fault(row: GridRow, header: GridRow, named: int, first: GridRow, separator: str) -> str | None:
    """Why the row does not fit a header of `named` cells, if so. `first` is the first data row."""
    count = len(row.cells)
    if row.stray_quote and (separator != "\t" or count != len(header.cells)):
        return (
            "a quoted cell is not closed where it should be; "
            'put the whole cell in quotes, and write a quote inside it as ""'
        )
    if count < named or (count > named and filled(row.cells[named:])):
        fix = "an empty cell needs its separator" if count < named else "each column needs a name"
        return f"{count} cell{'s' * (count != 1)} under a header of {named}; {_CUT}, and {fix}"
    # Some programs end every data row with a separator, but not just some of them.
    if count != len(first.cells) and max(count, len(first.cells)) > len(header.cells):
        return f"{count} cells, but line {first.number} has {len(first.cells)}; {_CUT}"
    return _JOINED if separator == "\t" and _could_be_rows(row, separator) else None


def _with_spaces(row: GridRow, separator: str) -> Sequence[str]:
    """The row's cells with the spaces that they start with, which reading skips."""
    if row.stray_quote or "".join(row.lines).count(" ") == "".join(row.cells).count(" "):
        return row.cells
    cells = next(csv.reader((line + "\n" for line in row.lines), delimiter=separator))
    same = [cell.lstrip(" ") for cell in cells] == [cell.lstrip(" ") for cell in row.cells]
    return cells if same else row.cells


def _choose_separator(lines: streams.Lines, columns: Columns) -> str:
    """The separator that gives a header with the most rows of several cells under it."""

    @cache
    def score(separator: str) -> tuple[int, ...]:
        top = top_rows(_split(lines.ahead(), separator))
        place = find_header(top, columns)
        divided = sum(len(row.cells) > 1 for row in top[place:])
        if place is None:
            return False, False, divided
        header = top[place].cells
        return True, len(header) > 1, divided, USUAL.is_header(header), len(header)

    best = max(_SEPARATORS, key=score)
    return _NO_SEPARATOR if score(best)[:2] == (True, False) else best  # a lone column has none


def _split(lines: Iterator[str], separator: str, unquoted: bool = False) -> Iterator[GridRow]:
    """Each row's cells. A line whose quotes break the rules is a row by itself, and is marked.

    In a file that is known to be `unquoted`, two stray quotes do not join the rows between them.
    """
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, None)) is not None:
            taken.append(line)
            yield line + "\n"

    number, reader, spaced = 1, None, f"{separator} "
    while (line := again.popleft() if again else next(lines, None)) is not None:
        if line and line[0] != " " and '"' not in line and spaced not in line:
            yield GridRow(number, line.split(separator), (line,))  # as the reader would, but sooner
            number += 1
            continue
        again.appendleft(line)
        reader = reader or csv.reader(
            feed(), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            row = GridRow(number, next(reader), tuple(taken))
        except csv.Error:
            row = None
        if row is None or (unquoted and _could_be_rows(row, separator)):
            row = GridRow(number, list(map(unquote, taken[0].split(separator))), taken[:1], True)
            again.extendleft(reversed(taken[1:]))
            reader, unquoted = None, separator == "\t"
        taken.clear()
        number += len(row.lines)
        yield row


def unquote(cell: str) -> str:
    """A cell that is wholly in quotes loses them. Any other quote is text."""
    return quoted[1].replace('""', '"') if (quoted := _QUOTED_CELL.fullmatch(cell)) else cell


def _is_cut(row: GridRow, text: int, separator: str) -> bool:
    """Whether the text is unquoted, and seems to go on after a separator and a space."""
    if text + 1 >= len(row.cells) or not (row.cells[text] and row.cells[text + 1]):
        return False
    return f"{row.cells[text]}{separator} {row.cells[text + 1]}" in row.lines[-1]


def _could_be_rows(row: GridRow, separator: str) -> bool:
    """Whether each line of a row of several lines has the separators of a whole row."""
    if len(row.lines) == 1 or len(row.cells) == 1:
        return False
    between = "\t" if separator == "\t" else f"{separator}(?! |$)"
    counts = {len(re.findall(between, line)) for line in row.lines if line.strip()}
    return counts == {len(row.cells) - 1}


def _inner_cells(row: GridRow, separator: str) -> list[str]:
    """List what would be whole cells inside a cell of several lines, if those lines were rows."""
    texts = (cell for cell in row.cells if "\n" in cell)
    return [part for text in texts for part in re.split(f"[{separator}\n]", text)[1:-1]]


def _without_digits(cell: str) -> str:
    """Make all spellings of a label alike, and all ids or dates of one form."""
    return re.sub(r"\d+", "0", label_key(cell[:100]))
