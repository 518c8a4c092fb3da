"""One table for each task, with a column for each data set, as a paper prints it."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from fastfs.compare import tables
from fastfs.compare.results import Summary
from fastfs.rendering.tables import SIGNIFICANT, Table


def overviews(records: Sequence[Summary]) -> list[Table]:
    """A table for each task on which several data sets have the same methods and baseline."""
    found = []
    for task in tables.grouped(records, "way", "shot"):
        sets = tables.comparisons(task)
        methods = {tuple((each.name, not each.difference) for each in one) for one in sets}
        if len(methods) == 1 and 1 < len(sets) == len(tables.grouped(task, "dataset")):
            found.append(_overview(sets))
    return found


def _overview(sets: list[list[Summary]]) -> Table:
    rows, styles, starred = [], {}, False
    for place, method in enumerate(zip(*sets, strict=True)):
        mean = _mean([{"mean": each.accuracy, **vars(each)} for each in method])
        gaps = [each.difference for each in method if each.difference]
        gap = _mean(gaps) if gaps else None
        starred |= bool(tables.significant(gap))
        cells = [*map(tables.accuracy, method), tables.percent(mean["mean"], tables.interval(mean))]
        rows.append([tables.row_name(method), *cells, tables.paired(gap)])
        for column, (record, rivals) in enumerate(zip(method, sets, strict=True), 1):
            if style := tables.standing(record, rivals):
                styles[place, column] = style
    note = (
        "Each data set's own table says what its 95% intervals cover. The last two columns are "
        "means over these data sets."
    )
    if starred:
        note += f" {SIGNIFICANT} marks a paired difference whose interval leaves out zero."
    note += tables.marks([record for one in sets for record in one])
    header = ["Method", *(one[0].dataset for one in sets), "Mean", "Paired difference"]
    title = f"All data sets, {tables.task_name(sets[0][0])}: accuracy, %"
    return Table(title, header, rows, note, 1, styles)


def _mean(figures: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """The mean of independent estimates, with those of its intervals that all of them have."""
    found: dict[str, float | None] = {}
    for key in ("mean", "ci95", "ci95_rows"):
        values: list[Any] = [each.get(key) for each in figures]
        if None in values:
            found[key] = None
        else:
            found[key] = fmean(values) if key == "mean" else math.hypot(*values) / len(values)
    return found
