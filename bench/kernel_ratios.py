"""How much faster this checkout's CPU kernels are than another's, and how near to a bare read.

    python bench/kernel_ratios.py /path/to/other/checkout [WORD ...]

Both need their extension built in place. Each has a process of its own, and they take turns, call
by call. A WORD keeps only the jobs whose names hold it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

from tabulate import tabulate

HERE = Path(__file__).resolve()


def data(dtype="float32", **sizes):
    import torch

    from fastfs.profiling.data import RandomData, Shape

    return RandomData(Shape(**sizes), getattr(torch, dtype), torch.device("cpu"), 0)


def op(name, backward=False, **options):
    from fastfs.profiling.workloads import WORKLOADS

    return WORKLOADS[name](data(**options)).call(backward)


def episodes(dtype):
    import fastfs

    made, starts = data(dtype), count(step=4096)
    features, sampler = made.features(), made.sampler()
    return lambda: fastfs.evaluate(features, sampler, episodes=4096, start=next(starts))


def signatures(training):
    """On vectors that were stored in float16, as the published GloVe table is."""
    from fastfs.episodes import Schedule, evaluate, train
    from fastfs.profiling.steps import signature_model

    made = data()
    normal = made.normal
    made.normal = lambda *size: normal(*size).half().float()
    model, sampler = signature_model(made), made.sampler()
    schedule = Schedule(max_steps=100, validation_episodes=1)
    if training:
        return lambda: train(model, sampler, sampler, schedule=schedule)
    return lambda: evaluate(model, sampler, episodes=256)


def path(name, penalties, queries=False):
    import torch

    from fastfs import ops

    made, lams = data(), torch.logspace(-2, 1, penalties)[:, None]
    x, y = made.normal(256, 25, 300), made.normal(256, 25, 5)
    options = {"query": made.normal(256, 125, 300)} if queries else {}
    return partial(getattr(ops, name), x @ x.mT if "kernel" in name else x, y, lams, **options)


def bare(name, passes=1):
    """A loop that only reads the op's rows and writes an output of its size."""
    import torch

    from fastfs.ops.native import extension
    from fastfs.profiling.workloads import WORKLOADS

    threads = torch.get_num_threads()
    if name == "pool":
        table, _, offsets, ids = WORKLOADS[name](data()).inputs
        sums = lambda: table.new_empty(len(offsets) - 1, table.shape[1])  # noqa: E731
        return lambda: [extension.sum_rows(table, ids, sums(), threads) for _ in range(passes)]
    x, y, query, _ = WORKLOADS[name](data(batch=256)).inputs

    def read():
        for rows in (x, query):
            extension.sum_array(rows.view(16, -1), rows.new_empty(16), 1, threads)
        return y.new_zeros(*query.shape[:2], y.shape[2])

    return read


HALVES = ("float16", "bfloat16")
BATCHES = {"ridge": 256, "pool": 32, "signal": 32}
JOBS = {
    **{f"episodes, {each}": partial(episodes, each) for each in ("float32", *HALVES)},
    **{name: partial(op, name, batch=batch) for name, batch in BATCHES.items()},
    **{f"{n} with backward": partial(op, n, True, batch=BATCHES[n]) for n in ("ridge", "pool")},
    **{
        f"{name}, {dtype}": partial(op, name, batch=batch, dtype=dtype)
        for name, batch in BATCHES.items()
        for dtype in HALVES
    },
    "signatures, evaluation": partial(signatures, False),
    "signatures, 100 training steps": partial(signatures, True),
    **{
        f"{name}, {penalties} lam": partial(path, name, penalties)
        for name in ("ridge_path", "ridge_loo", "kernel_ridge_solve", "kernel_ridge_loo")
        for penalties in (1, 8, 32)
    },
    "ridge_path with queries, 8 lam": partial(path, "ridge_path", 8, True),
    # The same number of rows in all, so that a linear cost gives equal times.
    **{
        f"draw, {rows} rows a class": partial(
            op, "draw", batch=60_000 // rows, query=rows - 5, rows=9000
        )
        for rows in (30, 300, 3000)
    },
}
BARE = {
    "ridge": partial(bare, "ridge"),
    "pool": partial(bare, "pool"),
    "pool with backward": partial(bare, "pool", 2),
}


def serve():
    """For each line that names a job, print the seconds of one call."""
    calls = {}
    for line in sys.stdin:
        kind, name = line.rstrip().split(":")
        calls = {key: call for key, call in calls.items() if key[1] == name}
        if (kind, name) not in calls:
            calls[kind, name] = (BARE if kind == "bare" else JOBS)[name]()
        began = time.perf_counter()
        calls[kind, name]()
        print(time.perf_counter() - began, flush=True)


def start(checkout):
    return subprocess.Popen(
        [sys.executable, HERE, "--serve"],
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def seconds(process, kind, name):
    """The faster of two calls: the first finds its caches cold and its threads asleep."""
    print(f"{kind}:{name}\n" * 2, end="", file=process.stdin, flush=True)
    found = min(float(process.stdout.readline()) for _ in range(2))
    time.sleep(0.02)  # until its idle threads stop spinning
    return found


def row(name, ours, theirs, budget):
    turns = [(ours, "job"), (theirs, "job")] + [(ours, "bare")] * (name in BARE)
    rounds, end = [], time.perf_counter() + budget
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([seconds(*turn, name) for turn in turns])
    times = [f"{1000 * statistics.median(each):.2f}" for each in zip(*rounds, strict=True)]
    ratios = [statistics.median(each[i] / each[0] for each in rounds) for i in range(1, len(turns))]
    return [name, *times[:2], f"{ratios[0]:.2f}x", f"{ratios[1]:.0%}" if name in BARE else ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--seconds", type=float, default=2, help="for each job")
    options = parser.parse_intermixed_args()
    if not (options.other / "fastfs").is_dir():
        parser.error(f"{options.other} is not a checkout of fastfs")
    names = [name for name in JOBS if any(word in name for word in options.words or [""])]
    with start(HERE.parent.parent) as ours, start(options.other) as theirs:
        rows = [row(name, ours, theirs, options.seconds) for name in names]
    header = ["Job", "Here, ms", "There, ms", "Speed over there", "Share of a bare read's speed"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
