"""Results as tables, and tables as text. A name from a user's file is never read as markup."""

import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from fastfs.compare.results import Row
from fastfs.methods.wording import describe_head, describe_sizes, describe_uneven, span
from fastfs.tables import aligned
from fastfs.text import write_csv

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\ these would be its argument
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
_FIGURES = ("ci95", "ci95_episodes", "sd_episodes", "sd_seeds", "sd_splits")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]  # a name, then figures
    note: str


def grouped(records: Iterable[Row], *keys: str) -> list[list[Row]]:
    """The records that agree in `keys`, in the order of their first."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for record in records:
        groups.setdefault(tuple(getattr(record, key) for key in keys), []).append(record)
    return list(groups.values())


def method_name(record: Row) -> str:
    return record.name + (" (transductive)" if record.transductive else "")


def task_name(record: Row) -> str:
    return describe_sizes(record.way, record.shot)


def percent(value: float | None, interval: float | None = None, *, sign: str = "") -> str:
    if value is None:
        return "n/a"
    return f"{100 * value:{sign}.2f}" + ("" if interval is None else f" ± {100 * interval:.2f}")


def paired(record: Row) -> str:
    found = record.difference
    return "baseline" if found is None else percent(found["mean"], found["ci95"], sign="+")


def scope(records: Sequence[Row]) -> str:
    """What the intervals of one data set's `records` cover."""
    first = records[0]
    counts = {"training seed": len(first.training_seeds[0]), "class split": len(first.splits)}
    covered = [f"{count} {what}s" for what, count in counts.items() if count > 1]
    # Each split has its own seeds, so several splits cover seeds as well.
    fixed = [what for what, count in counts.items() if count == counts["class split"] == 1]
    text = " x ".join([f"95% intervals over {first.episodes:,} episodes", *covered])
    text += f", for one {' and one '.join(fixed)}." if fixed else "."
    if first.uneven:
        text += f" An episode has {describe_uneven(first.uneven)}."
    if unsolved := sum(record.unsolved for record in records):
        text += f" {unsolved:,} episodes could not be solved, and are left out."
    if any(record.transductive for record in records):
        text += " A transductive method sees the episode's other queries."
    return text


def accuracy_table(records: Sequence[Row]) -> Table:
    """One data set's methods, with two columns for each task."""
    header = ["Method"]
    for group in grouped(records, "way", "shot"):
        header += [task_name(group[0]), "Paired difference"]
    rows = [
        [method_name(group[0])]
        + [cell for each in group for cell in (percent(each.accuracy, each.ci95), paired(each))]
        for group in grouped(records, "name")
    ]
    return Table(f"{records[0].dataset}: accuracy, %", header, rows, scope(records))


def auroc_table(records: Sequence[Row]) -> Table | None:
    """None where no query is of an unseen class."""
    rows = []
    for each in records:
        if each.auroc is None:
            return None
        gain = each.auroc.get("difference")
        against = "baseline" if gain is None else percent(gain["mean"], gain["ci95"], sign="+")
        found = percent(each.auroc["mean"], each.auroc["ci95"])
        rows.append([method_name(each), task_name(each), found, against])
    return Table(
        f"{records[0].dataset}: AUROC, %",
        ["Method", "Task", "AUROC", "Paired difference"],
        rows,
        "The chance that a seen class's query has a higher top logit than an unseen class's.",
    )


def settings_table(records: Sequence[Row]) -> Table | None:
    """None where every head has its default settings."""
    rows = [
        [method_name(each), task_name(each), describe_head(each.head, each.tested_heads)]
        for each in records
        if each.head
    ]
    note = "A setting marked as swept was chosen on the validation classes, for each run."
    header = ["Method", "Task", "Settings"]
    return Table(f"{records[0].dataset}: head settings", header, rows, note) if rows else None


def variation_table(records: Sequence[Row]) -> Table | None:
    """None where episodes are the only source of variation."""
    if len(records[0].training_seeds[0]) == len(records[0].splits) == 1:
        return None
    keys = ("sd_episodes", "sd_seeds", "sd_splits", "ci95_episodes")
    return Table(
        f"{records[0].dataset}: sources of variation, points",
        ["Method", "Task", "Episode", "Seed", "Split", "Episodes only"],
        [
            [method_name(each), task_name(each), *(percent(getattr(each, key)) for key in keys)]
            for each in records
        ],
        "Standard deviations of one episode, one training seed and one class split; then the 95% "
        "interval over episodes alone. More episodes narrow only that part of the interval.",
    )


def tables(records: Sequence[Row], *keys: str) -> list[Table]:
    """The tables of each data set, parted further by `keys`."""
    groups = grouped(records, "dataset", *keys)
    kinds = (accuracy_table, auroc_table, settings_table, variation_table)
    made = (make(group) for group in groups for make in kinds)
    return [table for table in made if table is not None]


def terminal(table: Table) -> str:
    table = _escaped(table, lambda text: text.replace("±", "+/-"))
    return f"{table.title}\n{aligned(table.header, table.rows, 'simple')}\n{table.note}\n"


def markdown(table: Table) -> str:
    table = _escaped(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text))
    return f"### {table.title}\n\n{aligned(table.header, table.rows)}\n\n{table.note}\n"


def latex(table: Table) -> str:
    """For the booktabs package."""
    title, header, rows, note = _escaped(table, lambda text: text.translate(_LATEX))
    head, *body = (" & ".join(row) + r" \\" for row in [header, *rows])
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{title}. {note}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def csv(records: Sequence[Row]) -> str:
    """A row for each result, with fractions in full."""
    rows, text = [_flat(record) for record in records], io.StringIO()
    write_csv(text, list(rows[0]), [list(row.values()) for row in rows])
    return text.getvalue()


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "table": lambda records: "\n".join(map(terminal, tables(records, "way", "shot"))),
    "markdown": lambda records: "\n".join(map(markdown, tables(records))),
    "latex": lambda records: "\n".join(map(latex, tables(records))),
    "csv": csv,
}


def printable(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    def safe(cells: Sequence[str]) -> list[str]:
        return [escape(printable(cell)) for cell in cells]

    title, note = safe([table.title, table.note])
    return Table(title, safe(table.header), [safe(row) for row in table.rows], note)


def _flat(record: Row) -> dict[str, Any]:
    found = record.difference or {}
    first = ("dataset", "name", "model", "way", "shot", "query", "accuracy", *_FIGURES)
    last = ("episodes", "unsolved", "seed", "stream_version", "fastfs_version", "backend")
    row = {key: getattr(record, key) for key in first}
    row |= {"baseline": found.get("baseline"), "difference": found.get("mean")}
    row |= {f"difference_{key}": found.get(key) for key in _FIGURES[:2]}
    row["training_seeds"] = " ".join(str(seed) for each in record.training_seeds for seed in each)
    row["splits"] = " ".join(record.splits)
    for kind in ("data", "vectors", "encoder", "features"):
        used = getattr(record, kind) or {}
        row |= {kind: used.get("name"), f"{kind}_fingerprint": used.get("fingerprint")}
    row |= {key: getattr(record, key) for key in (*last, "accuracies_file", "code")}
    row |= {"way": span(record.way), "shot": span(record.shot)}
    row["uneven"] = record.uneven and describe_uneven(record.uneven)
    auroc = record.auroc or {}
    row |= {"auroc": auroc.get("mean"), "auroc_ci95": auroc.get("ci95")}
    row["tested_heads"] = json.dumps(record.tested_heads)
    return {
        key: printable(value) if isinstance(value, str) else value for key, value in row.items()
    }
