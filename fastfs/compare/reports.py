"""A comparison's results as printed tables, and as the files of its folder."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fastfs import storage
from fastfs.compare import page, tables
from fastfs.compare.details import detail_csv, detail_tables
from fastfs.compare.overview import overviews
from fastfs.compare.results import RESULTS_FILE, Result, Summary, save_results
from fastfs.errors import InputError
from fastfs.rendering.tables import FORMS


def _as_text(form: str, records: Sequence[Summary]) -> str:
    narrow = ("way", "shot") if form == "table" else ()  # a terminal gets a table for each task
    return "\n".join(map(FORMS[form], [*tables.tables(records, *narrow), *overviews(records)]))


FORMATS: dict[str, Callable[[Sequence[Summary]], str]] = {
    **{form: partial(_as_text, form) for form in FORMS},
    "csv": tables.csv,
}
_REPORTS: dict[str, Callable[[Sequence[Summary]], str]] = {
    "results.csv": FORMATS["csv"],
    "results-classes.csv": partial(detail_csv, "class_accuracies"),
    "results-hardest.csv": partial(detail_csv, "hardest"),
    "results.md": FORMATS["markdown"],
    "results.tex": FORMATS["latex"],
    "report.html": page.html,
}
REPORTS = (RESULTS_FILE, *_REPORTS)


def write_reports(results: Sequence[Result], folder: Path) -> None:
    save_results(results, folder)
    summaries = [result.summary for result in results]
    for name, render in _REPORTS.items():
        with storage.atomic_write(folder / name) as file:
            file.write(render(summaries))


def table(results: Sequence[Result], form: str = "table", *, details: bool = False) -> str:
    """What the command prints for `results`: a "table", "markdown", "latex" or "csv".

    `details` adds each class's accuracy and the hardest episodes.
    """
    check_form(form, details)
    summaries = [result.summary for result in results]
    further = map(FORMS[form], detail_tables(summaries)) if details else []
    return "\n".join([FORMATS[form](summaries), *further])


def check_form(form: str, details: bool) -> None:
    if form not in FORMATS:
        raise InputError(f"`form=` must be one of {', '.join(FORMATS)}; got {form!r}")
    if details and form not in FORMS:
        raise InputError(
            "a CSV file holds one table, so `details=True` needs another format; "
            "`out=` gets them as CSV"
        )
