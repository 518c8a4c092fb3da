"""A table's rows, and which of its columns hold the text and the label."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastfs.errors import InputError

_USUAL_NAMES = {
    "text": "text sentence message utterance content body description query question headline "
    "review comment tweet ticket document",
    "label": "label category class intent topic tag target",
}
# Tried last: a file with both `topic` and `categories` has its label in `topic`.
_IRREGULAR_PLURALS = {"text": "bodies queries", "label": "categories classes"}
_EXTRAS = ("raw", "head", "tail")

log = logging.getLogger("fastfs")


class Typed(str):
    """The text of a workbook's cell, with the number or date behind it, to write it again."""

    value: Any
    number_format: str

    def __new__(cls, text: str, value: Any = None, number_format: str = "General") -> "Typed":
        cell = super().__new__(cls, text)
        cell.value, cell.number_format = value, number_format
        return cell


class Layout(NamedTuple):
    """How a table stands in delimited text or in a workbook."""

    title: Sequence[Sequence[str]] = ()  # the rows above the header
    separator: str | None = None
    sheet: str | None = None

    @property
    def is_grid(self) -> bool:
        """Whether the cells go by place, and not by name."""
        return bool(self.separator or self.sheet)


class Row(NamedTuple):
    """One row under a table's header. An empty row has no cells."""

    source: str  # the words before its number in a message, as in "a.csv, line"
    number: int  # its line, sheet row or item in the file, from 1
    cells: Sequence[Any]
    header: Sequence[str]  # the same for every row, except in JSON, where each has its own keys
    places: Mapping[str, int]  # of "text", "label", a "verdict" on it and the extras, in `header`
    typed: Sequence[Any] = ()  # the cells as the file has them, where `cells` are tidier

    @property
    def where(self) -> str:
        return f"{self.source} {self.number}"

    def blamed_for(self, error: InputError) -> InputError:
        """The error, with the row's place in its file at the start of its message."""
        return InputError(f"{self.where}: {error}")

    def named(self) -> dict[str, Any]:
        """Its cells, by their columns' names."""
        return dict(zip(self.header, self.cells, strict=False))

    def cell(self, name: str) -> Any:
        """Its cell in the first column of this name, or None."""
        place = self.header.index(name) if name in self.header else len(self.cells)
        return self.cells[place] if place < len(self.cells) else None

    def get(self, role: str) -> Any:
        place = self.places.get(role)
        return self.cells[place] if place is not None and place < len(self.cells) else None


def listed(names: Sequence[Any], most: int = 8) -> str:
    shown = ", ".join(repr(str(name)[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def filled(cells: Sequence[str]) -> int:
    """How many cells hold more than white space."""
    return len([*filter(str.strip, filter(None, cells))])


def name_key(name: str | None) -> str:
    return " ".join((name or "").split()).casefold()


@dataclass(frozen=True)
class Columns:
    """The columns that the caller asked for; None stands for the usual names."""

    text: str | None = None
    label: str | None = None
    labelled: bool = True
    tabular: bool = False  # not one text per line, even if it is not `labelled`

    def is_header(self, cells: Sequence[str]) -> bool:
        return all(self.candidates(cells, role) for role in self._roles())

    def names_text_exactly(self, cells: Sequence[str]) -> bool:
        return name_key(self.text or "text") in map(name_key, filter(None, cells))

    def locate(
        self, header: Sequence[str], where: str, *, extras: bool = False, advice: str = ""
    ) -> dict[str, int]:
        """The place in `header` of each role. `advice` is a further way out, if one is missing."""
        places = {}
        for role in self._roles():
            found = self.candidates(header, role)
            if len(found) > 1:
                names = [header[place] for place in found]
                fix = "rename one" if len({*map(name_key, names)}) == 1 else f"use `{role}_column=`"
                raise InputError(f"{where}: {listed(names)} could each be the {role}; {fix}")
            if not found:
                raise InputError(
                    f"{where}: no column is named {vars(self)[role] or role!r}; there are "
                    f"{listed(header) or 'none'}. Name one with `{role}_column=`{advice}"
                )
            places[role] = found[0]
        if places["text"] == places.get("label"):
            raise InputError(f"{where}: the text and the label must be different columns")
        text = header[places["text"]]
        if self.guessed_text(header, places):
            log.warning("%s: took %r for the text; `text_column=` names another", where, text)
        if extras and name_key(text) == "text":
            places |= {name: header.index(name) for name in _EXTRAS if name in header}
        if (
            "label" in places
            and "answer" in header
            and header.index("answer") not in places.values()
        ):
            places["verdict"] = header.index("answer")
        return places

    def guessed_text(self, header: Sequence[str], places: Mapping[str, int]) -> bool:
        """Whether the text's column was taken for its usual name, though another could hold it."""
        name, roles = header[places["text"]], 1 + ("label" in places)
        usual = name_key(name) != "text" and USUAL_TEXT.is_header([name])
        return self.text is None and usual and filled(header) > roles

    def candidates(self, header: Sequence[str], role: str) -> list[int]:
        """The places of the columns with the best name for `role`."""
        if (asked := vars(self)[role]) is None:
            usual = _USUAL_NAMES[role].split()
            ranks = [
                [role],
                usual + [f"{name}s" for name in usual],
                _IRREGULAR_PLURALS[role].split(),
            ]
            taken = name_key(self.label if role == "text" else self.text)
        elif asked in header:
            return [place for place, cell in enumerate(header) if cell == asked]
        else:
            ranks, taken = [[name_key(asked)]], None
        keys = {place: name_key(cell) for place, cell in enumerate(header) if cell}
        for names in ranks:
            if found := [place for place, key in keys.items() if key in names and key != taken]:
                return found
        return []

    def _roles(self) -> tuple[str, ...]:
        return ("text", "label") if self.labelled else ("text",)


USUAL = Columns()
USUAL_TEXT = Columns(labelled=False)
