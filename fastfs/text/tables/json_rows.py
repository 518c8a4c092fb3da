"""JSON as rows: a value a line, or one value in any layout that json.dump or pandas writes."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fastfs.errors import InputError
from fastfs.text.streams import Lines, check_rows, parse_json
from fastfs.text.tables.columns import Columns, Row, listed


class Digits(str):
    """A number as typed, so that the label 1.10 is not 1.1; but 12.0 is 12, as in other forms."""

    __slots__ = ()

    @property
    def typed(self) -> str:
        return f"{self}.0" if self.lstrip("-").isdecimal() else str(self)


_DECODER = json.JSONDecoder(parse_float=lambda digits: Digits(digits.removesuffix(".0")))
_CONTENT = re.compile(r"\S")
_BLANK = object()  # a line with no value
_RECORDS = 'save a list of objects, [{"text": ..., "label": ...}, ...]'


def read_json_rows(lines: Lines, columns: Columns, name: str, *, json_lines: bool) -> Iterator[Row]:
    """Read a JSON file's rows. `json_lines` is what the suffix says."""
    starts = [line[0] for line in lines.first(2)]
    where = f"{name}, line"
    values: Iterable[tuple[int, Any]]
    if starts in (["{", "{"], ['"', '"']):  # one value never starts so, and these need no memory
        values = (
            (i, parse_json(line, name, line=i, decode=_DECODER.decode) if line.strip() else _BLANK)
            for i, line in enumerate(lines, 1)
        )
    else:
        values = parse_json("\n".join(lines), name, decode=_values)
        if len(values) == 1:
            items = _items(values[0][1], replace(columns, labelled=False), name, json_lines)
            if items is not None:
                where, values = f"{name}, item", enumerate(items, 1)
        else:
            check_rows(name, len(values))
    return _rows(values, columns, where)


def _values(text: str) -> list[tuple[int, Any]]:
    """The values that follow one another in `text`, each with its first line."""
    values, number, start, end = [], 1, 0, 0
    while found := _CONTENT.search(text, end):
        number, start = number + text.count("\n", start, found.start()), found.start()
        value, end = _DECODER.raw_decode(text, start)
        values.append((number, value))
    return values


def _rows(values: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[Row]:
    places: dict[tuple[str, ...], dict[str, int]] = {}  # by an object's keys, which rarely change
    for number, value in values:
        if value is _BLANK:
            yield Row(where, number, (), (), {})
        elif isinstance(value, dict):
            if (keys := tuple(value)) not in places:
                at, advice = f"{where} {number}", f", or {_RECORDS}"
                places[keys] = columns.locate(keys, at, extras=True, advice=advice)
            yield Row(where, number, tuple(value.values()), keys, places[keys])
        elif isinstance(value, str | None) and not columns.labelled:
            yield Row(where, number, (value,), ("text",), {"text": 0})
        else:
            raise InputError(f'{where} {number}: expected an object, {{"text": ..., "label": ...}}')


def _items(value: Any, columns: Columns, name: str, json_lines: bool = False) -> list[Any] | None:
    """The rows in a file's one value, as objects or strings; None if the value is one row."""
    if isinstance(value, list):
        check_rows(name, len(value))
        return _from_lists(value, columns, name) if _all(list, value) else value
    if not isinstance(value, dict):
        return None
    parts = (each for each in [value, *value.values()] if isinstance(each, list | dict))
    check_rows(name, max(map(len, parts)))
    if _all(list, [value.get("columns"), value.get("data")]):  # pandas: split
        return _named(value["columns"], value["data"], name)
    if _all(dict, value.values()):
        return _from_objects(value, columns, name)
    texts = [[*value.values()][place] for place in columns.candidates([*value], "text")]
    lists = {key: each for key, each in value.items() if isinstance(each, list)}
    # A row's text may be a list too, of tokens.
    if texts and (json_lines or (len(lists) < len(value) and "text" in value)):
        return None
    tables = [key for key, each in lists.items() if _has_text(each[:1], columns)]
    if len(tables) > 1:
        raise InputError(f"{name}: {listed(tables)} are each a table; give each a file of its own")
    if not tables and _all(list, texts):
        if len({*map(len, lists.values())}) > 1:
            sizes = listed([f"{key}: {len(each)}" for key, each in lists.items()])
            raise InputError(f"{name}: its columns differ in length ({sizes}); {_RECORDS}")
        return _named([*lists], zip(*lists.values(), strict=True), name)
    # A list under a name; pandas calls it "data", and puts an index or a schema beside it.
    if keys := tables or [key for key in lists if key == "data" or len(value) == 1]:
        return _items(lists[keys[0]], columns, name)
    return list(value.values()) if _numbered(value) else None  # pandas: a series


def _from_objects(value: dict[str, dict], columns: Columns, name: str) -> list[Any] | None:
    """{column: {row: cell}} or {row: {column: cell}}, whichever has the text among its columns."""
    first = next(iter(value.values()))
    by_column, by_row = columns.is_header([*value]), columns.is_header([*first])
    if len(value) == 1 and not by_column:  # one row, or a table under a name
        return _items(first, columns, name) or [first]
    if by_row and (by_column or _all(list, first.values())):
        raise InputError(f"{name}: cannot tell its rows from its columns; {_RECORDS}")
    if by_row or (_numbered(value) and not by_column):
        return list(value.values())
    rows = dict.fromkeys(row for column in value.values() for row in column)
    return [{key: column.get(row) for key, column in value.items()} for row in rows]


def _from_lists(rows: list[list], columns: Columns, name: str) -> list[Any]:
    """Lists under a header, or with their columns named by place, as pandas' `values` needs."""
    if (columns.text or "").isdecimal():
        return _named(range(len(rows[0])), rows, name)
    if columns.is_header([*map(str, rows[0])]):
        return _named(rows[0], rows[1:], name)
    if {*map(len, rows)} == {1} and columns.text is None and not columns.labelled:
        return [text for (text,) in rows]
    raise InputError(
        f"{name}, item 1: the rows are lists, and the first does not name the text. Give the "
        f'places from 0, as in `text_column="0"`, or {_RECORDS}'
    )


def _named(header: Iterable[Any], rows: Iterable[Any], name: str) -> list[dict[str, Any]]:
    keys, objects = [*map(str, header)], []
    if len({*keys}) < len(keys):
        raise InputError(f"{name}: two of the columns {listed(keys)} have one name; rename one")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != len(keys):
            raise InputError(f"{name}, item {number}: expected a list of {len(keys)} values")
        objects.append(dict(zip(keys, row, strict=True)))
    return objects


def _all(kind: type, values: Iterable[Any]) -> bool:
    """Whether there are values, and each is a `kind`."""
    return {*map(type, values)} == {kind}


def _has_text(rows: list[Any], columns: Columns) -> bool:
    return _all(dict, rows) and columns.is_header([*rows[0]])


def _numbered(value: dict[str, Any]) -> bool:
    return bool(value) and all(map(str.isdecimal, value))
