"""Times the rest of the library once, on a small and a large input, beside the obvious alternative.

    python -m bench.speed.survey [AREA ...] [--only REGEX] [--cpu-time] [--profile]

It looks for slow spots among the functions, modules and commands that bench.speed.ops leaves out.
An alternative often does less, such as reading a file without checking it, so a ratio is a lead to
follow, and is not for publishing. The cases are in bench/speed/surveyed, and make their own data.
"""

import cProfile
import gc
import importlib
import os
import pstats
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import results
from fastfs.profiling.report import scaled

AREAS = ("ops", "episodes", "text", "classifier", "oov", "commands")
HEADER = ["Job", "Size", "Input", "Alternative", "fastfs", "Its time", "Over it"]


def cpu_time():
    """Of this process and of the commands that it has run."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def seconds_of(call, clock, budget):
    """The median of the calls after the first. With no `budget`, the first stands alone."""
    gc.freeze()  # or one call in several would pay to walk all that the libraries have made
    times = []
    while not times or sum(times[1:]) < budget:
        began = clock()
        call()
        times.append(clock() - began)
    gc.unfreeze()
    return statistics.median(times[1:] or times)


def row(case, size, options):
    clock = cpu_time if options.cpu_time else time.perf_counter
    budget = options.seconds if case.repeated else 0
    ours = seconds_of(case.ours, clock, budget)
    if options.profile:
        with cProfile.Profile() as profile:
            case.ours()
        pstats.Stats(profile, stream=sys.stderr).strip_dirs().sort_stats("cumtime").print_stats(25)
    cells = [case.name, size, case.input, case.alternative, scaled(ours, "s")]
    if not case.theirs:
        return [*cells, "", ""]
    theirs = min(seconds_of(call, clock, budget) for call in case.theirs)
    return [*cells, scaled(theirs, "s"), f"{theirs / ours:.2f}x"]


def main():
    parser = results.parser(__doc__)
    add = parser.add_argument
    add("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}; by default, all")
    add("--only", default="", metavar="REGEX", help="time only the jobs whose names match")
    add("--sizes", nargs="+", choices=("small", "large"), default=("small", "large"))
    add("--seconds", type=float, default=0.05, help="for each call that can be repeated")
    add("--cpu-time", action="store_true", help="on a busy machine, and with OMP_NUM_THREADS=1")
    add("--profile", action="store_true", help="print where each job spends its time")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no area is named {min(unknown)}")
    for area in options.areas or AREAS:
        cases, rows = importlib.import_module(f"bench.speed.surveyed.{area}").cases, []
        for size in options.sizes:
            print(f"Timing {area}, {size}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                rows += [
                    row(case, size, options)
                    for case in cases(size == "large", Path(folder))
                    if re.search(options.only, case.name)
                ]
        if rows:
            results.report(options, "speed/survey", HEADER, rows, keys=4)


if __name__ == "__main__":
    main()
