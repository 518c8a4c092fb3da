"""Each class's accuracy, the commonest mistakes and the hardest episodes of a result."""

from collections.abc import Sequence

from fastfs.compare.results import Summary
from fastfs.compare.tables import (
    comparisons,
    flags,
    marks,
    method_name,
    percent,
    spreadsheet,
    task_name,
)
from fastfs.experiments.records import Run, span, stopped_at_cap
from fastfs.rendering.tables import Table, terminal


def class_table(records: Sequence[Summary]) -> Table | None:
    """A column for each method of one data set and task; None if their format lacks these."""
    if records[0].class_accuracies is None:
        return None
    found = [{each["class"]: each for each in record.class_accuracies or []} for record in records]
    classes = {name: each for column in reversed(found) for name, each in column.items()}
    rows = [
        [name, f"{each['queries']:,}"]
        + [percent(column.get(name, {}).get("accuracy")) for column in found]
        for name, each in sorted(classes.items(), key=lambda item: item[1]["accuracy"])
    ]
    return Table(
        f"{records[0].dataset}, {task_name(records[0])}: accuracy for each class, %",
        ["Class", "Queries", *map(method_name, records)],
        rows,
        "The share of a class's queries that were right, in all episodes, splits and seeds. The "
        f"first method's lowest comes first.{marks(records)}",
    )


def hardest_table(records: Sequence[Summary]) -> Table | None:
    rows = [
        [
            method_name(record),
            ", ".join(each["classes"]),
            str(each["split"]),
            str(each["episode"]),
            percent(each["accuracy"]),
        ]
        for record in records
        for each in record.hardest or []
    ]
    title = f"{records[0].dataset}, {task_name(records[0])}: hardest episodes"
    header = ["Method", "Classes", "Split", "Episode", "Accuracy, %"]
    note = f"The lowest of all episodes, by their mean over the seeds.{marks(records)}"
    return Table(title, header, rows, note, 2) if rows else None


def detail_tables(records: Sequence[Summary]) -> list[Table]:
    groups = comparisons(records, "way", "shot")
    made = (make(group) for group in groups for make in (class_table, hardest_table))
    return [table for table in made if table is not None]


def run_report(run: Run) -> str:
    """One run for a terminal, with its classes and hardest episodes if it recorded them."""
    if run.class_accuracies is None or run.hardest is None:
        return str(run)
    capped = ["Training stopped at its step cap, perhaps too soon."] * stopped_at_cap(run.training)
    note = " ".join([*run.notes(), *capped])
    classes = [
        [each["class"], f"{each['queries']:,}", percent(each["accuracy"])]
        for each in sorted(run.class_accuracies, key=lambda each: each["accuracy"])
    ]
    hardest = [
        [", ".join(each["classes"]), str(each["episode"]), percent(each["accuracy"])]
        for each in run.hardest
    ]
    shown = [
        Table("Accuracy for each class", ["Class", "Queries", "Accuracy, %"], classes, note),
        Table("Hardest episodes", ["Classes", "Episode", "Accuracy, %"], hardest, note),
    ]
    return "\n\n".join([str(run), *(terminal(each).rstrip() for each in shown)])


def detail_csv(field: str, records: Sequence[Summary]) -> str:
    """A row for each entry of the records' "class_accuracies" or "hardest"."""
    lowest = ["split", "episode", "accuracy", "classes"]
    keys = lowest if field == "hardest" else ["class", "accuracy", "queries"]
    rows = [
        [record.dataset, record.name, span(record.way), span(record.shot)]
        + ["; ".join(each[key]) if key == "classes" else each[key] for key in keys]
        + list(flags(record).values())
        for record in records
        for each in vars(record)[field] or []
    ]
    return spreadsheet(["dataset", "name", "way", "shot", *keys, *flags(records[0])], rows)
