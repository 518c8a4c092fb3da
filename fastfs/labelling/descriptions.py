"""A list of classes, each with an optional description."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastfs.arguments import checks_types
from fastfs.errors import InputError
from fastfs.storage import PathLike
from fastfs.text import streams
from fastfs.text.documents import as_label
from fastfs.text.tables.columns import USUAL, Columns, listed
from fastfs.text.tables.reading import read_table
from fastfs.text.tables.spreadsheet import without_apostrophes

_NAME = Columns("name")
_DESCRIPTIONS = [Columns(name) for name in ("description", "definition", "meaning", "text")]


@dataclass(frozen=True)
class _ClassColumns(Columns):
    """The one column that must be there, which a table calls its text, holds the class."""

    def candidates(self, header: Sequence[str], role: str) -> list[int]:
        return USUAL.candidates(header, "label") or _NAME.candidates(header, "text")

    def names_text_exactly(self, cells: Sequence[str]) -> bool:
        return self.is_header(cells)

    def locate(self, header: Sequence[str], where: str, **_: Any) -> dict[str, int]:
        if len(found := self.candidates(header, "text")) != 1:
            raise InputError(
                f"{where}: a list of classes needs one column named 'label', and may have a "
                f"'description'; there are {listed(header) or 'none'}"
            )
        described = [at for each in _DESCRIPTIONS for at in each.candidates(header, "text")]
        if not described and len([*filter(str.strip, header)]) > 1:
            raise InputError(
                f"{where}: none of {listed(header)} is named 'description'; rename one, or "
                "keep the labels alone"
            )
        return {"text": found[0]} | ({"description": described[0]} if described else {})


@checks_types
def read_descriptions(source: PathLike, encoding: str = "utf-8") -> dict[str, str]:
    """Read each class's description, or "", from a table, a name a line, or one JSON object."""
    found: dict[str, str] = {}
    for where, *cells in _pairs(source, encoding):
        try:
            label, words = (without_apostrophes(as_label(cell)) for cell in cells)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if words and not label:
            raise InputError(f"{where}: the description has no label")
        if label and found.setdefault(label, words) != words:
            raise InputError(f"{where}: {label!r} is described twice; keep one of its rows")
    if not found:
        raise InputError(f"{streams.display_name(source)} names no class")
    return found


def _pairs(source: PathLike, encoding: str) -> Iterator[tuple[str, Any, Any]]:
    name, columns = streams.display_name(source), _ClassColumns(labelled=False)
    if streams.format_suffix(source) == ".json":
        lines = list(streams.read_lines(source, encoding=encoding))
        if sum(line.startswith("{") for line in lines) == 1:  # or it has an object a line
            value = streams.parse_json("\n".join(lines), name)
            if isinstance(value, dict) and all(isinstance(v, str | None) for v in value.values()):
                yield from ((name, *pair) for pair in value.items())
                return
    for row in read_table(source, columns, encoding)[0]:
        yield row.where, row.get("text"), row.get("description")
