"""Which columns hold the text and the label, and the records that a table's rows give."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastfs.errors import InputError

Row = tuple[int, Sequence[Any]]  # line or row number, cells
Record = tuple[int, dict[str, Any]]  # the same number; values by role: "text", "label", ...

HEADER_ROWS = 30  # how many rows with content are searched for the header
# The first name wins over the others.
_NAMES = {
    "text": "text sentence message utterance content body description query question headline "
    "review comment tweet ticket document",
    "label": "label category class intent topic tag target",
}
_EXTRAS = ("raw", "head", "tail")

log = logging.getLogger("fastfs")


def listed(names: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(repr(str(name)[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def filled(cells: Sequence[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in cells)


def _key(name: Any) -> str:
    return "" if name is None else " ".join(str(name).split()).casefold()


@dataclass(frozen=True)
class Columns:
    """The columns that the caller asked for; None stands for the usual names."""

    text: str | None = None
    label: str | None = None
    labelled: bool = True

    def is_header(self, cells: Sequence[Any]) -> bool:
        return all(self._candidates(cells, role) for role in self._roles())

    def locate(self, header: Sequence[Any], where: str, *, extras: bool = False) -> dict[str, int]:
        """The place in `header` of each role."""
        places = {}
        for role in self._roles():
            found = self._candidates(header, role)
            if len(found) > 1:
                names = [header[place] for place in found]
                fix = "rename one" if len({*map(_key, names)}) == 1 else f"use `{role}_column=`"
                raise InputError(f"{where}: {listed(names)} could each be the {role}; {fix}")
            if not found:
                raise InputError(
                    f"{where}: no column is named {getattr(self, role) or role!r}; there are "
                    f"{listed(header) or 'none'}. Name one with `{role}_column=`, or add a header"
                )
            places[role] = found[0]
        if places["text"] == places.get("label"):
            raise InputError(f"{where}: the text and the label must be different columns")
        text = header[places["text"]]
        if self.text is None and _key(text) != "text" and filled(header) > len(places):
            log.warning("%s: took %r for the text; `text_column=` names another", where, text)
        if extras and _key(text) == "text":
            places |= {name: header.index(name) for name in _EXTRAS if name in header}
        return places

    def find_header(self, rows: Sequence[Row]) -> int | None:
        """The header's place among a table's first rows with content."""
        best, widest = None, 0
        for place, (_, cells) in enumerate(rows):
            if self.is_header(cells):
                if self.labelled or _USUAL.is_header(cells):
                    return place
                # One matching cell is weak evidence. It may be a title ("Tickets"), so a wider
                # match below wins; under rows as wide as its own, it is data.
                first = best is None and (self.text is not None or widest <= 1)
                if first or filled(cells) > widest:
                    best = place
            widest = max(widest, filled(cells))
        return best

    def _roles(self) -> tuple[str, ...]:
        return ("text", "label") if self.labelled else ("text",)

    def _candidates(self, header: Sequence[Any], role: str) -> list[int]:
        keys = [_key(cell) for cell in header]
        if (asked := getattr(self, role)) is not None:
            exact = [place for place, cell in enumerate(header) if cell == asked]
            return exact or [place for place, key in enumerate(keys) if key == _key(asked)]
        other = _key(self.label if role == "text" else self.text)
        names = [name for name in _NAMES[role].split() if name != other]
        exact = [place for place, key in enumerate(keys) if key == role != other]
        names += [name + "s" for name in names]
        return exact or [place for place, key in enumerate(keys) if key in names]


_USUAL = Columns()


def _likeness(cells: Sequence[Any]) -> int:
    """2 for a row with a usual name for the text, 1 for another that is wider than a title."""
    return 2 if Columns(labelled=False).is_header(cells) else int(filled(cells) > 1)


def header_score(rows: Sequence[Row], columns: Columns) -> tuple[int, int]:
    """How surely `rows` hold a header (0 to 2), and its width; for 0, the rows with columns."""
    place = columns.find_header(rows)
    if place is None:
        return 0, sum(len(cells) > 1 for _, cells in rows)
    return 1 + _USUAL.is_header(rows[place][1]), len(rows[place][1])


def table_records(rows: Iterable[Row], columns: Columns, where: str) -> Iterator[Record]:
    """The records under the header of a table. `where` is the file's name and "line" or "row"."""
    rows = (row for row in rows if filled(row[1]))
    top = [row for _, row in zip(range(HEADER_ROWS), rows, strict=False)]
    if not top:
        return
    place = columns.find_header(top)
    if place is None:  # `locate` then says what the likeliest header lacks
        place = max(
            range(len(top)),
            key=lambda i: 0 if columns.is_header(top[i][1]) else _likeness(top[i][1]),
        )
    start, header = top[place]
    places = columns.locate(header, f"{where} {start}")
    if place:
        log.warning("%s %d is the header; skipped the %d above it as a title", where, start, place)
    for part in (top[place + 1 :], rows):
        for number, cells in part:
            if filled(cells[len(header) :]):
                raise InputError(
                    f"{where} {number}: {len(cells)} cells under a header of {len(header)}; "
                    "a text that holds the separator must be in double quotes"
                )
            if len(header) > 1 and cells == header:
                log.warning("%s %d repeats the header; skipped", where, number)
                continue
            yield number, {role: cells[i] if i < len(cells) else None for role, i in places.items()}
