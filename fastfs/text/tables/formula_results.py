"""The stored results of a workbook's formulas, which openpyxl leaves out when it saves one."""

import io
import re
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import IO, Any
from xml.sax.saxutils import escape

from openpyxl import load_workbook
from openpyxl.utils.datetime import to_excel

# For a sheet's title and a cell's coordinate, the result's type and text as the file has them.
Results = Mapping[str, Mapping[str, tuple[str, str]]]

_FORMULA_CELL = re.compile(
    r'<c r="([A-Z]+\d+)"([^>]*)>(<f[^>]*/>|<f[^>]*>[^<]*</f>)<v(?: ?/>|></v>)'
)


def read_results(stream: IO[bytes], book: Any) -> Results:
    """Read the stored results of the formulas of `book`, which was loaded from `stream`."""
    formulas = {
        page.title: [cell.coordinate for cell in page._cells.values() if cell.data_type == "f"]
        for page in book.worksheets
    }
    if not any(formulas.values()):
        return {}
    computed = load_workbook(stream, data_only=True)
    results: dict[str, dict[str, tuple[str, str]]] = {title: {} for title in formulas}
    for title, places in formulas.items():
        for place in places:
            kind, value = (cell := computed[title][place]).data_type, cell.value
            if kind == "d":
                results[title][place] = "n", str(to_excel(value, book.epoch))
            elif kind in ("s", "str"):
                results[title][place] = "str", value or ""
            elif value is not None:
                results[title][place] = kind, str(int(value) if kind == "b" else value)
    return results


def save_with_results(file: IO[bytes], book: Any, results: Results) -> None:
    """Save a workbook with its formulas' results, without which a preview shows empty cells."""
    if not any(results.values()):
        book.save(file)
        return
    book.save(saved := io.BytesIO())
    by_part = {page.path.lstrip("/"): results.get(page.title) for page in book.worksheets}
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(file, "w") as new:
        for part in old.infolist():
            data = old.read(part)
            if known := by_part.get(part.filename):
                data = _FORMULA_CELL.sub(partial(_with_result, known), data.decode()).encode()
            new.writestr(part, data)


def _with_result(known: Mapping[str, tuple[str, str]], cell: re.Match[str]) -> str:
    place, attributes, formula = cell.groups()
    if place not in known:
        return cell[0]
    kind, text = known[place]
    return f'<c r="{place}"{attributes} t="{kind}">{formula}<v>{escape(text)}</v>'
