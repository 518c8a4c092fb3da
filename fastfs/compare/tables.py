"""Results as tables."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from fastfs.compare.results import Summary
from fastfs.experiments.records import decimals, describe_sizes, describe_uneven, points, span
from fastfs.rendering import printable
from fastfs.rendering.tables import (
    BEST,
    CAPPED,
    LEVEL,
    SIGNIFICANT,
    Table,
)
from fastfs.text import write_csv

_FIGURES = ("ci95", "ci95_episodes", "sd_episodes", "sd_seeds", "sd_splits")
# The records of one table agree in these.
_SHARED = ("dataset", "splits", "training_seeds", "query", "uneven", "episode_list")


def grouped(records: Iterable[Summary], *keys: str) -> list[list[Summary]]:
    """The records that agree in `keys`, in the order of their first."""
    groups: dict[tuple[Any, ...], list[Summary]] = {}
    for record in records:
        groups.setdefault(attrgetter(*keys)(record), []).append(record)
    return list(groups.values())


def comparisons(records: Iterable[Summary], *keys: str) -> list[list[Summary]]:
    """The records that can share a table and its note, parted further by `keys`.

    Those of several runs may be given together. A method that comes twice starts a new table.
    """
    groups: dict[tuple[Any, ...], list[Summary]] = {}
    repeats: Counter[tuple[Any, ...]] = Counter()
    for record in records:
        baseline = record.difference["baseline"] if record.difference else record.name
        shared = [baseline, record.data["fingerprint"], len((record.row_gaps or [[[]]])[0][0])]
        shared += [record.influences_file is None, *attrgetter(*_SHARED, *keys)(record)]
        cell = (table := repr(shared), record.name, record.way, record.shot)
        repeats[cell] += 1
        groups.setdefault((table, repeats[cell]), []).append(record)
    return list(groups.values())


def method_name(record: Summary, *, cap: bool = True) -> str:
    name = record.name + (" (transductive)" if record.transductive else "")
    name += " (class names)" if record.reads_class_names else ""
    name += " (untrained)" if record.tests_untrained else ""
    return name + (CAPPED if cap and record.capped else "")


def row_name(records: Sequence[Summary]) -> str:
    """A method's name in a row that has several of its results."""
    return method_name(max(records, key=lambda each: each.tests_untrained), cap=False)


def task_name(record: Summary) -> str:
    return describe_sizes(record.way, record.shot)


def percent(value: float | None, interval: float | None = None, *, sign: str = "") -> str:
    if value is None:
        return "n/a"
    text = f"{100 * value:{sign}.{decimals(interval)}f}"
    return text if interval is None else f"{text} ± {points(interval)}"


def interval(figures: Mapping[str, Any]) -> float | None:
    """The interval that tables show: the widest that a record or an Estimate has."""
    return figures["ci95"] if figures.get("ci95_rows") is None else figures["ci95_rows"]


def significant(gap: Mapping[str, Any] | None) -> bool | None:
    """Whether a paired difference's interval for new rows leaves out zero; None if not known."""
    if gap is None or (half := interval(gap)) is None:
        return None
    beyond = abs(gap["mean"]) > half
    return None if beyond and gap.get("ci95_rows") is None else beyond


def accuracy(record: Summary) -> str:
    return percent(record.accuracy, interval(vars(record))) + (CAPPED if record.capped else "")


def paired(gap: Mapping[str, Any] | None) -> str:
    """A difference from the baseline, with its mark."""
    if gap is None:
        return "baseline"
    return percent(gap["mean"], interval(gap), sign="+") + (SIGNIFICANT if significant(gap) else "")


def standing(record: Summary, rivals: Sequence[Summary]) -> str | None:
    """BEST among the `rivals` of its task, LEVEL with the best, or neither."""
    known = [each.accuracy for each in rivals if each.accuracy is not None]
    best = [each.name for each in rivals if len(known) > 1 and each.accuracy == max(known)]
    if len({each.episodes for each in rivals}) > 1:  # then only the shared ones decide
        best = [each.name for each in rivals if each.from_best is None]
    if record.name in best:
        return BEST
    gap = record.from_best
    return LEVEL if gap and gap["best"] in best and significant(gap) is False else None


def scope(records: Sequence[Summary]) -> str:
    """What the intervals of one data set's `records` cover."""
    first = records[0]
    counts = {"training seed": len(first.training_seeds[0]), "class split": len(first.splits)}
    covered = [f"{count} {what}s" for what, count in counts.items() if count > 1]
    # Each split has its own seeds, so several splits cover seeds as well.
    fixed = [what for what, count in counts.items() if count == counts["class split"] == 1]
    text = " x ".join([f"95% intervals over {_episodes(records)}", *covered])
    text += f", for one {' and one '.join(fixed)}." if fixed else "."
    text += _rows_scope(records)
    if len({record.episodes for record in records}) > 1:
        text += " A paired difference is over the episodes that both methods had."
    if first.episode_list:
        text += f" The episodes are those of {first.episode_list['name']}."
    elif first.uneven:
        text += f" An episode has {describe_uneven(first.uneven)}."
    if unsolved := sum(record.unsolved for record in records):
        text += f" {unsolved:,} episodes could not be solved, and are left out."
    runs = (run for record in records for run in record.training if run)
    if skipped := sum(run.get("unsolved", 0) for run in runs):
        text += f" Training left out {skipped:,} episodes that could not be solved."
    if any(significant(record.difference) for record in records):
        text += f" {SIGNIFICANT} marks a paired difference whose interval leaves out zero."
    return text


def _episodes(records: Sequence[Summary]) -> str:
    """The first method's number of episodes, and any other's own."""
    usual = records[0].episodes
    others = {each.name: each.episodes for each in records if each.episodes != usual}
    own = ", ".join(f"{count:,} for {name}" for name, count in others.items())
    return f"{usual:,} episodes" + (f" ({own})" if own else "")


def _rows_scope(records: Sequence[Summary]) -> str:
    """Whether the intervals hold for new rows, and why not where they do not."""
    first, solved = records[0], [each for each in records if each.ci95 is not None]
    unknown = dict.fromkeys(each.name for each in solved if each.ci95_rows is None)
    if not (first.row_gaps or first.influences_file):
        return (
            " They hold for these rows only, so no difference gets a star. An older fastfs stored "
            "these results; compare again for intervals that cover new rows."
        )
    if not unknown:
        how = f", from {len(first.row_gaps[0][0])} resamples" if first.row_gaps else ""
        return f" They cover new rows too{how}."
    return (
        f" Those of {', '.join(unknown)} hold for these rows only, so their differences get no "
        "star. To cover new rows, a class needs two rows more than the shot, or for a "
        "transductive method one more than an episode takes from it."
    )


def marks(records: Sequence[Summary]) -> str:
    """What a table of `records` says of the marks on its methods."""
    text = ""
    if any(record.transductive for record in records):
        text += " A transductive method sees the episode's other queries."
    if any(record.reads_class_names for record in records):
        text += " A method marked (class names) reads the names of the episode's classes."
    if any(record.tests_untrained for record in records):
        text += (
            " An untrained method was tested with its starting weights in at least one run: it "
            "took no steps, or none of them validated better."
        )
    if any(record.capped for record in records):
        text += f" {CAPPED} marks training that stopped at its step cap, perhaps too soon."
    return text


def accuracy_table(records: Sequence[Summary]) -> Table:
    """One data set's methods, with two columns for each task."""
    header, methods = ["Method"], grouped(records, "name")
    rows, styles = [[row_name(group)] for group in methods], {}
    for task in grouped(records, "way", "shot"):
        by_name = {each.name: each for each in task}
        for place, group in enumerate(methods):
            record = by_name.get(group[0].name)
            rows[place] += [accuracy(record), paired(record.difference)] if record else ["", ""]
            if style := record and standing(record, task):
                styles[place, len(header)] = style
        header += [task_name(task[0]), "Paired difference"]
    return Table(f"{records[0].dataset}: accuracy, %", header, rows, scope(records), 1, styles)


def auroc_table(records: Sequence[Summary]) -> Table | None:
    """Each method's AUROC; None where no query is of an unseen class."""
    rows = []
    for each in records:
        if each.auroc is None:
            return None
        found, gain = percent(each.auroc["mean"], each.auroc["ci95"]), each.auroc.get("difference")
        rows.append([method_name(each), task_name(each), found, paired(gain)])
    return Table(
        f"{records[0].dataset}: AUROC, %",
        ["Method", "Task", "AUROC", "Paired difference"],
        rows,
        "The chance that a seen class's query has a higher top logit than an unseen class's. "
        "Its intervals hold for these rows only, so no difference gets a star.",
    )


def _describe_head(given: Mapping[str, Any], tested: Sequence[Mapping[str, Any]]) -> str:
    """The `given` settings, each with the values that it had in the `tested` runs."""
    parts = []
    for name, value in given.items():
        swept = isinstance(value, list)
        values = dict.fromkeys(str(run[name]) for run in tested) if swept else [str(value)]
        parts.append(f"{name}={' or '.join(values)}{' (swept)' if swept else ''}")
    return ", ".join(parts)


def _describe_sweeps(record: Summary) -> str:
    """The head's settings, and the fields of the recipe that had several values."""
    swept: dict[str, Any] = {key: [] for each in record.sweeps for key in each[0].get("recipe", ())}
    parts = [(record.head, record.tested_heads), (swept, [each or {} for each in record.training])]
    return ", ".join(_describe_head(given, tested) for given, tested in parts if given)


def settings_table(records: Sequence[Summary]) -> Table | None:
    """The settings that were given or swept; None where there are none."""
    described = ((each, _describe_sweeps(each)) for each in records)
    rows = [[method_name(each), task_name(each), text] for each, text in described if text]
    note = "A setting marked as swept was chosen on the validation classes, for each run."
    header = ["Method", "Task", "Settings"]
    return Table(f"{records[0].dataset}: head settings", header, rows, note) if rows else None


def variation_table(records: Sequence[Summary]) -> Table | None:
    """The sources of variation; None where episodes are the only one."""
    if len(records[0].training_seeds[0]) == len(records[0].splits) == 1:
        return None
    spreads = attrgetter("sd_episodes", "sd_seeds", "sd_splits", "ci95_episodes")

    def cells(record: Summary) -> list[str]:
        return ["n/a" if each is None else points(each) for each in spreads(record)]

    return Table(
        f"{records[0].dataset}: sources of variation, points",
        ["Method", "Task", "Episode", "Seed", "Split", "Episodes only"],
        [[method_name(each), task_name(each), *cells(each)] for each in records],
        "Standard deviations of one episode, one training seed and one class split; then the 95% "
        "interval over episodes alone. More episodes narrow only that part of the interval.",
    )


def tables(records: Sequence[Summary], *keys: str) -> list[Table]:
    """The tables of each of the `comparisons`."""
    groups = comparisons(records, *keys)
    kinds = (accuracy_table, auroc_table, settings_table, variation_table)
    made = ((make(group), marks(group)) for group in groups for make in kinds)
    return [table._replace(note=table.note + more) for table, more in made if table is not None]


def spreadsheet(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    safe = ([printable(each) if isinstance(each, str) else each for each in row] for row in rows)
    write_csv(text, header, safe)
    return text.getvalue()


def csv(records: Sequence[Summary]) -> str:
    """A row for each result, with fractions in full."""
    rows = [_flat(record) for record in records]
    return spreadsheet(list(rows[0]), [list(row.values()) for row in rows]) if rows else ""


def flags(record: Summary) -> dict[str, bool]:
    """A CSV file's columns for the marks on a method."""
    return {
        "transductive": record.transductive,
        "class_names": record.reads_class_names,
        "capped": record.capped,
        "untrained": record.tests_untrained,
    }


def _flat(record: Summary) -> dict[str, Any]:
    found, fields = record.difference or {}, vars(record)
    first = ("dataset", "name", "model", "way", "shot", "query", "accuracy", *_FIGURES)
    last = ("episodes", "unsolved", "seed", "stream_version", "fastfs_version", "backend")
    row = {key: fields[key] for key in first}
    row |= {"baseline": found.get("baseline"), "difference": found.get("mean")}
    row |= {f"difference_{key}": found.get(key) for key in _FIGURES[:2]}
    row["training_seeds"] = " ".join(str(seed) for each in record.training_seeds for seed in each)
    row["splits"] = " ".join(record.splits)
    for kind in ("data", "vectors", "encoder", "features"):
        used = fields[kind] or {}
        row |= {kind: used.get("name"), f"{kind}_fingerprint": used.get("fingerprint")}
    row |= {key: fields[key] for key in (*last, "accuracies_file", "code")}
    row |= {"way": span(record.way), "shot": span(record.shot)}
    row["uneven"] = record.uneven and describe_uneven(record.uneven)
    auroc = record.auroc or {}
    row |= {"auroc": auroc.get("mean"), "auroc_ci95": auroc.get("ci95")}
    row["tested_heads"] = json.dumps(record.tested_heads)
    row |= {"ci95_rows": record.ci95_rows, "difference_ci95_rows": found.get("ci95_rows")}
    row |= {"significant": significant(record.difference), **flags(record)}
    row["episode_fingerprints"] = " ".join(record.episode_fingerprints or [])
    return row | {"episode_list": (record.episode_list or {}).get("name")}
