"""How much faster this checkout trains the signature model on HuffPost than another does.

    FASTFS_DATA=/path/to/data python bench/training_ratios.py /path/to/other/checkout

Both need their extension built in place. They take turns, each in a process of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Through public names alone, which every release has. Validation is one episode in 100 steps.
STEPS = """
import sys, time, statistics
from fastfs import text
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import Schedule

data, splits, vectors, shot = sys.argv[1:]
clock = []
TrainedModel.train(
    text.read_documents(data), text.read_split(splits), text.open_vectors(vectors),
    task=Task(shot=int(shot)), schedule=Schedule(max_steps=500, validation_episodes=1),
    progress=lambda report: clock.append((report.steps, time.perf_counter())),
)
times = [time for steps, time in clock if steps % 100 == 0]
print(statistics.median(b - a for a, b in zip(times, times[1:])) / 100)
"""


def python(checkout, *arguments):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{checkout}: {done.stderr}")
    return json.loads(done.stdout)


def step(checkout, data, splits, vectors, shot):
    seconds = python(checkout, "-c", STEPS, data, splits, vectors, shot)
    return seconds, f"{1e3 * seconds:.2f} ms"


def command(checkout, data, splits, vectors, shot):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--splits", splits, "--vectors", vectors, "--shot", shot, "--device", "cpu"]
        began = time.perf_counter()
        found = python(checkout, "-m", "fastfs", "train", data, *options, "--out", folder, "--json")
        seconds = time.perf_counter() - began
    accuracy = f"{100 * found['accuracy']:.2f} ± {100 * found['ci95']:.2f}%"
    return seconds, f"{seconds:.1f} s for {found['training']['steps']:,} steps, {accuracy}"


JOBS = {"step": step, "command": command}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--shots", nargs="+", type=int, default=[1, 5])
    parser.add_argument("--rounds", type=int, default=1, help="the ratio is the rounds' median")
    options = parser.parse_args()
    if "FASTFS_DATA" not in os.environ:
        parser.error("set FASTFS_DATA to the folder of the data sets")
    data = Path(os.environ["FASTFS_DATA"]).resolve()
    huffpost = data / "classification/huffpost"
    files = (huffpost / "data.jsonl.gz", huffpost / "splits.json", data / "vectors/glove300")
    for job in options.jobs:
        for shot in options.shots:
            ratios = []
            for _ in range(options.rounds):
                there, here = (
                    JOBS[job](at, *files, shot) for at in (options.other.resolve(), ROOT)
                )
                print(f"  other: {there[1]}; this: {here[1]}", flush=True)
                ratios.append(there[0] / here[0])
            print(f"{job}, {shot}-shot: {statistics.median(ratios):.2f}x", flush=True)


if __name__ == "__main__":
    main()
