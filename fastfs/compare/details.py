"""Each class's accuracy, the commonest mistakes and the hardest episodes of a result."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from fastfs.compare.results import Row
from fastfs.compare.tables import (
    comparisons,
    flags,
    marks,
    method_name,
    percent,
    spreadsheet,
    task_name,
)
from fastfs.episodes.evaluation.counts import ClassCounts
from fastfs.episodes.samplers import contents
from fastfs.episodes.samplers.contents import Sampler
from fastfs.methods.wording import UNTRAINED, span
from fastfs.rendering import Table
from fastfs.text import Documents

_KEPT = 10  # mistakes, and episodes


def gathered(
    documents: Documents,
    samplers: Sequence[Sampler],
    accuracies: Tensor,
    counts: Sequence[Tensor],
) -> dict[str, Any]:
    """A Row's fields, from each split's sampler, accuracies [splits,seeds,episodes], and each
    run's `ClassCounts.table()`."""
    names = [documents.class_names[label] for label in samplers[0].classes]
    total = ClassCounts(len(names))
    for table in counts:
        total.include(table, accuracies.shape[2])
    hardest = [
        {
            "split": split,
            "episode": each["episode"],
            "accuracy": each["accuracy"],
            "classes": [documents.class_names[label] for label in each["classes"]],
            "support": [[documents.rows[row] for row in rows] for rows in each["support"]],
        }
        for split, (sampler, seeds) in enumerate(zip(samplers, accuracies, strict=True))
        for each in contents.hardest(seeds.mean(0), sampler, 0, _KEPT)
    ]
    return {
        "confusions": total.confusions(names, _KEPT),
        "class_accuracies": total.accuracies(names),
        "hardest": sorted(hardest, key=lambda each: each["accuracy"])[:_KEPT],
    }


def class_table(records: Sequence[Row]) -> Table | None:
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


def hardest_table(records: Sequence[Row]) -> Table | None:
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


def tables(records: Sequence[Row]) -> list[Table]:
    groups = comparisons(records, "way", "shot")
    made = (make(group) for group in groups for make in (class_table, hardest_table))
    return [table for table in made if table is not None]


def run_tables(
    found: Mapping[str, Any], *, transductive: bool, capped: bool, untrained: bool
) -> list[Table]:
    """Of one run alone, from what `gathered` gave."""
    notes = {
        "The model sees the episode's other queries.": transductive,
        "Training stopped at its step cap, perhaps too soon.": capped,
        UNTRAINED: untrained,
    }
    note = " ".join(text for text, holds in notes.items() if holds)
    classes = [
        [each["class"], f"{each['queries']:,}", percent(each["accuracy"])]
        for each in sorted(found["class_accuracies"], key=lambda each: each["accuracy"])
    ]
    hardest = [
        [", ".join(each["classes"]), str(each["episode"]), percent(each["accuracy"])]
        for each in found["hardest"]
    ]
    return [
        Table("Accuracy for each class", ["Class", "Queries", "Accuracy, %"], classes, note),
        Table("Hardest episodes", ["Classes", "Episode", "Accuracy, %"], hardest, note),
    ]


def classes_csv(records: Sequence[Row]) -> str:
    return _csv(records, "class_accuracies", ["class", "accuracy", "queries"])


def hardest_csv(records: Sequence[Row]) -> str:
    return _csv(records, "hardest", ["split", "episode", "accuracy", "classes"])


def _csv(records: Sequence[Row], field: str, keys: list[str]) -> str:
    rows = [
        [record.dataset, record.name, span(record.way), span(record.shot)]
        + ["; ".join(each[key]) if key == "classes" else each[key] for key in keys]
        + list(flags(record).values())
        for record in records
        for each in getattr(record, field) or []
    ]
    return spreadsheet(["dataset", "name", "way", "shot", *keys, *flags(records[0])], rows)
