"""The README's picture of speed, which bench.publish draws from the figures in bench/results."""

from matplotlib.figure import Figure

from bench import results

JOBS = {
    "ridge": "ridge",
    "ridge with backward": "ridge, with backward",
    "pool": "attention pooling",
    "bilstm": "biLSTM",
    "episodes": "whole episodes",
    "signatures, evaluation": "signature model, testing",
}
OURS, THEIRS = "#1f6fb4", "#a9afb6"


def machine(rows):
    """The machines that measured `rows`, without the details that follow in brackets."""
    return "; ".join(dict.fromkeys(row[results.MACHINE].partition(" (")[0] for row in rows))


def figures():
    """Each panel's machine and bars."""
    ops = [row for row in results.read("speed/ops-usual") if row["Job"] in JOBS]
    encoders = results.read("speed/encoder")
    ratios = {JOBS[row["Job"]]: float(row["Over PyTorch"]) for row in ops}
    rates = {row["Encoder"]: float(row["Short texts"].replace(",", "")) for row in encoders}
    return (machine(ops), ratios), (machine(encoders), rates)


def panel(axes, title, bars, unit, label, colour):
    names = sorted(bars, key=bars.get)
    drawn = axes.barh(names, [bars[name] for name in names], 0.65, color=list(map(colour, names)))
    axes.bar_label(drawn, fmt=label, padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=unit, xticks=[], xmargin=0.15)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(path):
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
    # A test reads the description, to tell when the figures have changed.
    figure.savefig(path, dpi=130, metadata={"Description": repr(shown)})
