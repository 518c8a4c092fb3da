"""Races fastfs's ops and modules against plain PyTorch, for docs/speed.md.

    python -m bench.speed.ops                          # each job at its usual shape
    python -m bench.speed.ops --shapes drawn           # its mean and worst over many shapes
    python -m bench.speed.ops ridge --shapes sweep --plot sweep.png

Each race is one row of bench/results/speed/ops-SHAPES.csv, or on a GPU of gpu-ops-SHAPES.csv.

The rivals are the fastest of the batched forms in fastfs/profiling/plain, which check nothing and
assume even classes in order; `compile`, one of those under torch.compile, which takes minutes to
compile; and `loop`, one episode at a time, on an eighth of the batch. The modules, ridge_loo and
evaluate race only the first, and for evaluate it is given the episodes already drawn. Its forms of
the signature model skip the dropout. Samplers are checked for validity, and all others for equal
outputs and gradients. A ~ marks a median of over 1.5 times the fastest call: run that job again.
"""

import importlib
import pkgutil
import statistics
import sys
from functools import partial
from pathlib import Path

import torch

from bench import results
from bench.speed import jobs, shapes
from bench.speed.race import race
from fastfs.profiling.data import TARGETS, sizes_of
from fastfs.profiling.report import scaled
from fastfs.rendering import aligned

RIVALS = {"torch": "Over PyTorch", "compile": "Over torch.compile", "loop": "Over the loop"}


def measure(job, shape, backward, rivals, options):
    """A row of the data file. A ratio is how many times faster fastfs is, an episode."""
    found = race(job, shape, backward, rivals, options.device, options.seconds)
    each = {name: timing.median / episodes for name, (timing, episodes) in found.items()}
    ratios = {name: f"{each[name] / each['fastfs']:.3f}" for name in rivals if name in each}
    sizes = sizes_of(job.target, shape)
    unsteady = any(timing.unsteady for timing, _ in found.values())
    return {
        "Job": job.title(backward),
        "Episodes": sizes.pop("batch"),
        "Shape": ", ".join(
            f"{name} {size}" for name, size in sizes.items() if name in shapes.CHOICES
        ),
        "Seconds": f"{found['fastfs'][0].median:.3g}",
        **{column: ratios.get(name, "") for name, column in RIVALS.items()},
        "Unsteady": "yes" if unsteady else "no",
    }


def times(ratio):
    """A ratio from the data file, as the docs show it."""
    if not ratio:
        return ""
    return f"{float(ratio):.{2 if float(ratio) < 1 else 1 if float(ratio) <= 10 else 0}f}x"


def usual_rows(rows):
    """Rows of the data file, for reading."""
    return [
        {
            "Job": row["Job"],
            "Shape": row["Shape"],
            "Episodes": f"{int(row['Episodes']):,}",
            "fastfs": scaled(float(row["Seconds"]), "s"),
            **{
                column: "~" * (row["Unsteady"] == "yes" and bool(row[column])) + times(row[column])
                for column in RIVALS.values()
            },
        }
        for row in rows
    ]


def over_torch(row):
    return float(row[RIVALS["torch"]])


def ratios_by_job(rows):
    found = {}
    for row in rows:
        found.setdefault(row["Job"], []).append(over_torch(row))
    return found


def summary_rows(rows):
    """Each job's geometric mean over its shapes, and its worst shape."""
    summary = []
    for job, ratios in ratios_by_job(rows).items():
        worst = min((row for row in rows if row["Job"] == job), key=over_torch)
        summary.append(
            {
                "Job": job,
                "Worst shape": f"batch {worst['Episodes']}, {worst['Shape']}",
                "Shapes": str(len(ratios)),
                "Mean": times(statistics.geometric_mean(ratios)),
                "Worst": times(over_torch(worst)),
            }
        )
    return summary


def show(rows):
    header = [column for column in rows[0] if any(row[column] for row in rows)]
    print(aligned(header, [[row[column] for column in header] for row in rows], names=2), "\n")


def plot(rows, path):
    """A line for each job, and on it a dot for each shape."""
    from matplotlib.figure import Figure  # a stock image may lack it

    titles = list(dict.fromkeys(row["Job"] for row in rows))
    figure = Figure(figsize=(7, 1.2 + 0.27 * len(titles)), layout="constrained")
    axes = figure.subplots()
    places = [titles.index(row["Job"]) for row in rows]
    axes.scatter(list(map(over_torch, rows)), places, s=18, alpha=0.7, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(titles)), titles)
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the fastest plain PyTorch form")
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=130)


def job_names():
    return [module.name for module in pkgutil.iter_modules(jobs.__path__)]


def load(names):
    for name in names:
        try:
            yield importlib.import_module(f"{jobs.__name__}.{name}").JOB
        except ModuleNotFoundError as error:  # a stock image may lack what a model imports
            if error.name.startswith(("fastfs", "bench")):
                raise
            print(f"{name} is left out: {error}", file=sys.stderr)


def main():
    parser, known = results.parser(__doc__), job_names()
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(known)}; by default, all")
    add("--shapes", choices=("usual", "sweep", "drawn"), default="usual")
    add("--count", type=int, default=12, help="how many shapes are drawn")
    add("--seed", type=int, default=0, help="of the drawn shapes")
    add("--also", nargs="*", choices=("loop", "compile"), help="rivals besides batched PyTorch")
    add("--device", type=torch.device, default="cpu")
    add("--seconds", type=float, default=0.06, help="for each form at each shape")
    add("--plot", type=Path, metavar="FILE", help="draw every ratio: .png or .svg")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(known):
        parser.error(f"no job is named {min(unknown)}")
    also = ["loop"] * (options.shapes == "usual") if options.also is None else options.also
    drawn = partial(shapes.drawn, count=options.count, seed=options.seed)
    choose = {"usual": shapes.usual, "sweep": shapes.sweep, "drawn": drawn}[options.shapes]
    scale = 1 if options.device.type == "cpu" else shapes.GPU_BATCHES
    torch.backends.cudnn.allow_tf32 = False  # the baselines are to be as exact as the kernels
    rows = []
    for job in sorted(load(options.jobs or known), key=lambda job: list(TARGETS).index(job.target)):
        print(f"Racing {job.target}", file=sys.stderr, flush=True)
        own = [
            measure(job, shape, backward, ["torch", *also], options)
            for backward in [False, True][: 1 + job.backward]
            for shape in choose(job, scale)
        ]
        results.save(options, f"speed/{'ops' if scale == 1 else 'gpu-ops'}-{options.shapes}", own)
        rows += own
    show(usual_rows(rows))
    if options.shapes != "usual":
        show(summary_rows(rows))
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
