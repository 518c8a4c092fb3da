"""The HTML report: one file, with no script and nothing fetched."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastfs.compare import details, tables
from fastfs.compare.overview import overviews
from fastfs.compare.results import Summary
from fastfs.rendering import render_page
from fastfs.rendering.tables import Table, legend


def html(records: Sequence[Summary]) -> str:
    return render_page(
        Path(__file__).with_name("page.html"),
        title="Few-shot comparison",
        overviews=[_with_legend(each) for each in overviews(records)],
        sections=[_section(group) for group in tables.comparisons(records, "way", "shot")],
        tables=tables,
    )


def _with_legend(table: Table) -> Table:
    return table._replace(note=table.note + legend(table, "underlined"))


def _section(records: list[Summary]) -> dict[str, Any]:
    differences = [record.difference or {"mean": 0.0, "ci95": None} for record in records]
    main, *further = tables.tables(records)
    return {
        "records": records,
        "note": _with_legend(main).note,
        "classes": details.class_table(records),
        "accuracy": _plot([(each.accuracy, tables.interval(vars(each))) for each in records]),
        "difference": _plot([(each["mean"], tables.interval(each)) for each in differences]),
        "further": further,
    }


def _plot(points: list[tuple[float | None, float | None]]) -> dict[str, Any]:
    """Each point's low end, middle and high end, and round ticks, as percentages of the width."""
    marks = [
        None if mean is None else [100 * (mean + side * (interval or 0)) for side in (-1, 0, 1)]
        for mean, interval in points
    ]
    values = [value for mark in marks for value in mark or ()] or [0.0]
    rough = max(max(values) - min(values), 0.4) / 4
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    low = math.floor(min(values) / step)
    high = max(math.ceil(max(values) / step), low + 1)

    def place(value: float) -> str:
        return f"{6 + 88 * (value / step - low) / (high - low):.1f}%"

    return {
        "marks": [mark and [place(value) for value in mark] for mark in marks],
        "ticks": [(f"{i * step:g}", place(i * step)) for i in range(low, high + 1)],
    }
