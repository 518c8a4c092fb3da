"""Draw the README's picture of speed, from the tables of docs/performance.md and docs/encoder.md.

python bench/speed_picture.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
MACHINE = re.compile(r"\d+ (?:virtual )?cores of an?(?: [A-Z\d][\w-]*)+")
JOBS = {
    "ridge": "ridge",
    "ridge with backward": "ridge, with backward",
    "pool": "attention pooling",
    "bilstm": "biLSTM",
    "episodes": "whole episodes",
    "signatures, evaluation": "signature model, testing",
}
OURS, THEIRS = "#1f6fb4", "#a9afb6"


def column(text, name):
    """{first cell: number} from the first table in `text` that has the column `name`."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.M):
        header, _, *rows = ([c.strip() for c in row.split("|")[1:-1]] for row in table.splitlines())
        if name in header:
            return {row[0]: float(re.sub("[,x~]", "", row[header.index(name)])) for row in rows}
    raise SystemExit(f"no table has the column {name!r}")


def machine(text):
    if not (found := MACHINE.search(" ".join(text.split()))):
        raise SystemExit("the page must name its machine, as in '2 cores of an Intel Xeon'")
    return found[0]


def figures():
    """Each panel's machine and bars."""
    ops = (DOCS / "performance.md").read_text("utf-8")
    encoder = (DOCS / "encoder.md").read_text("utf-8").partition("\n## Speed\n")[2]
    ratios, rates = column(ops, "Over PyTorch"), column(encoder, "Short texts")
    return (
        (machine(ops), {name: ratios[job] for job, name in JOBS.items()}),
        (machine(encoder), rates),
    )


def panel(axes, title, bars, unit, label, colour):
    names = sorted(bars, key=bars.get)
    drawn = axes.barh(names, [bars[name] for name in names], 0.65, color=list(map(colour, names)))
    axes.bar_label(drawn, fmt=label, padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=unit, xticks=[], xmargin=0.15)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main():
    (ops_machine, ratios), (encoder_machine, rates) = shown = figures()
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    panel(
        left,
        f"Ops, beside batched PyTorch\n{ops_machine}",
        ratios | {"eager PyTorch, on each job": 1},
        "times as fast as PyTorch",
        "{:.1f}x",
        lambda name: OURS if name in ratios else THEIRS,
    )
    panel(
        right,
        f"Sentence vectors, all-MiniLM-L6-v2\n{encoder_machine}",
        rates,
        "short texts per second",
        "{:,.0f}",
        lambda name: OURS if name.startswith("fastfs") else THEIRS,
    )
    # A test reads the description, to tell when the tables have changed.
    figure.savefig(DOCS / "speed.png", dpi=130, metadata={"Description": repr(shown)})


if __name__ == "__main__":
    main()
