"""Turn pytest-benchmark's JSON into Markdown tables of speed ratios, and a plot."""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from fastfs.profiling.data import TARGETS
from fastfs.profiling.report import scaled
from fastfs.tables import aligned

RIVALS = {"torch": "PyTorch", "compile": "torch.compile", "loop": "Loop"}
UNSTEADY = 1.5  # a median this far above the fastest call suggests a busy machine


@dataclass
class Row:
    """The contenders' results at one shape."""

    results: dict

    @property
    def ours(self):
        return self.results["fastfs"]

    @property
    def job(self):
        target, backward = self.ours["target"], self.ours["backward"]
        if target == "signatures":
            return "signatures, " + ("training" if backward else "evaluation")
        return target + " with backward" * backward

    @property
    def shape(self):
        """The batch, and the sizes that differ from the usual ones."""
        sizes, usual = self.ours["shape"], vars(TARGETS[self.ours["target"]][0])
        shown = [name for name in sizes if name == "batch" or sizes[name] != usual[name]]
        return ", ".join(f"{name} {sizes[name]:,}" for name in shown if name != "classes")

    def ratio(self, rival):
        """How many times faster fastfs is, an episode."""
        theirs = self.results[rival]
        return theirs["time"] / theirs["episodes"] / (self.ours["time"] / self.ours["episodes"])

    def cell(self, rival):
        if rival not in self.results:
            return ""
        unsteady = self.ours["unsteady"] or self.results[rival]["unsteady"]
        return "~" * unsteady + f"{self.ratio(rival):.2f}x"

    @property
    def least_ratio(self):
        return min(self.ratio(rival) for rival in RIVALS if rival in self.results)


def read(paths, statistic):
    """Races, scaling checks and HiCE's forms. Where files repeat a case, the last one counts."""
    races, checks, hice = defaultdict(dict), defaultdict(dict), defaultdict(dict)
    for path in paths:
        for benchmark in json.loads(path.read_text("utf-8"))["benchmarks"]:
            stats = benchmark["stats"]
            result = benchmark["extra_info"] | {"time": stats[statistic]}
            result["unsteady"] = result["time"] > UNSTEADY * stats["min"]
            where = (result.get("device"), result.get("threads"))
            if "check" in result:
                checks[result["check"], where[0]][result["setting"]] = result
            elif {"target", "point", "contender"} <= result.keys():
                case = (result["target"], result["backward"], result["point"], *where)
                races[case][result["contender"]] = result
            elif benchmark["name"].startswith("test_hice"):
                form = (benchmark["params"] or {}).get("form", "its sampling alone")
                hice[benchmark["group"]][form] = result["time"]
    rows = [Row(results) for results in races.values() if "fastfs" in results and len(results) > 1]
    order = list(TARGETS)
    rows.sort(key=lambda row: (order.index(row.ours["target"]), row.ours["backward"]))
    return rows, checks, {job: times for job, times in hice.items() if "fastfs" in times}


def ratio_table(rows):
    rivals = [rival for rival in RIVALS if any(rival in row.results for row in rows)]
    lines = [
        [
            row.job,
            row.shape,
            scaled(row.ours["time"], "s"),
            *map(row.cell, rivals),
        ]
        for row in rows
    ]
    return aligned(
        ["Job", "Shape", "fastfs", *(f"Over {RIVALS[r]}" for r in rivals)], lines, names=2
    )


def hice_table(hice):
    lines = [
        [job, scaled(times["fastfs"], "s"), form, f"{time / times['fastfs']:.2f}x"]
        for job, times in hice.items()
        for form, time in times.items()
        if form != "fastfs"
    ]
    return aligned(["Job", "fastfs", "Form", "Its time over fastfs's"], lines, names=3)


def scaling_table(checks):
    lines = []
    for (check, _), settings in checks.items():
        first, *_ = times = [each["time"] / each["units"] for each in settings.values()]
        for (setting, result), time in zip(settings.items(), times, strict=True):
            memory = scaled(result["peak_memory"], "B") if "peak_memory" in result else ""
            each = f"{scaled(time, 's')}/{result['unit']}"
            lines.append([check, setting, each, f"{first / time:.2f}x", memory])
    header = ["Check", "Setting", "Time", "Speed over the first", "Peak memory"]
    return aligned(header, lines, names=2)


def plot(rows, path):
    """A line for each job, and on it a dot for each shape."""
    rows = [row for row in rows if "torch" in row.results]
    jobs = list(dict.fromkeys(row.job for row in rows))
    figure = Figure(figsize=(7, 1.2 + 0.27 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for usual, style in (
        (False, {"label": "another shape", "color": "0.55", "s": 14, "alpha": 0.7}),
        (True, {"label": "the usual shape", "color": "C0", "s": 46}),
    ):
        chosen = [row for row in rows if (row.ours["point"] == "usual") == usual]
        places = [jobs.index(row.job) for row in chosen]
        axes.scatter([row.ratio("torch") for row in chosen], places, linewidths=0, **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(jobs)), jobs)
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the fastest plain PyTorch form")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="from --benchmark-json")
    parser.add_argument("--usual", action="store_true", help="only the usual shapes")
    parser.add_argument("--worst", type=int, metavar="N", help="only the N least gains, in order")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw every ratio: .png or .svg")
    parser.add_argument("--statistic", choices=("median", "min"), default="median")
    options = parser.parse_args(arguments)
    rows, checks, hice = read(options.files, options.statistic)
    if not (rows or checks or hice):
        parser.error("these files hold no case with both fastfs and another contender")
    if options.plot:
        plot(rows, options.plot)
    if options.usual:
        rows = [row for row in rows if row.ours["point"] == "usual"]
    if options.worst:
        rows = sorted(rows, key=lambda row: row.least_ratio)[: options.worst]
    tables = [ratio_table(rows)] if rows else []
    if hice and not options.worst:
        tables.append(hice_table(hice))
    if checks and not (options.usual or options.worst):
        tables.append(scaling_table(checks))
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
