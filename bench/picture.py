"""The README's picture of speed, which bench.publish draws from the figures in bench/results."""

from statistics import geometric_mean

from matplotlib.figure import Figure

from bench import results
from bench.speed.ops import ratios_by_job

JOBS = {
    "ridge": "ridge",
    "RidgeHead with backward": "ridge head, with backward",
    "PrototypeHead with backward": "prototype head, with backward",
    "AttentionPool": "attention pooling, padded",
    "attention": "ragged attention",
    "bilstm": "biLSTM",
    "evaluate": "whole episodes",
    "signatures, evaluation": "signature model, testing",
}
OURS, THEIRS = "#1f6fb4", "#a9afb6"


def machine(rows):
    """The machines that measured `rows`, without the details that follow in brackets."""
    return "; ".join(dict.fromkeys(row[results.MACHINE].partition(" (")[0] for row in rows))


def figures():
    """Each panel's machine and bars. An op's bar has its mean ratio and its worst."""
    ops = [row for row in results.read("speed/ops-drawn") if row["Job"] in JOBS]
    encoders = results.read("speed/encoder")
    by_job = ratios_by_job(ops).items()
    ratios = {JOBS[job]: (round(geometric_mean(each), 2), min(each)) for job, each in by_job}
    rates = {row["Encoder"]: float(row["Short texts"].replace(",", "")) for row in encoders}
    return (machine(ops), ratios), (machine(encoders), rates)


def panel(axes, title, bars, unit, label, colour):
    names = sorted(bars, key=bars.get)
    drawn = axes.barh(names, [bars[name] for name in names], 0.65, color=list(map(colour, names)))
    axes.bar_label(drawn, list(map(label, names)), padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=unit, xticks=[], xmargin=0.45)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(path):
    (ops_machine, ratios), (encoder_machine, rates) = shown = figures()
    figure = Figure(figsize=(10.5, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    panel(
        left,
        f"Ops and modules, beside batched PyTorch\n{ops_machine}",
        {name: mean for name, (mean, _) in ratios.items()} | {"eager PyTorch, on each job": 1},
        "times as fast as PyTorch, over many shapes",
        lambda name: "{:.1f}x, at worst {:.1f}x".format(*ratios[name]) if name in ratios else "1x",
        lambda name: OURS if name in ratios else THEIRS,
    )
    panel(
        right,
        f"Sentence vectors, all-MiniLM-L6-v2\n{encoder_machine}",
        rates,
        "short texts per second",
        lambda name: f"{rates[name]:,.0f}",
        lambda name: OURS if name.startswith("fastfs") else THEIRS,
    )
    # A test reads the description, to tell when the figures have changed.
    figure.savefig(path, dpi=130, metadata={"Description": repr(shown)})
