"""Runs methods.toml or a suite, or a part of either, for the tables of docs/accuracy.md.

    python -m bench.accuracy.methods --data Banking77 --model avg+proto --shot 1 --save
    python -m bench.accuracy.methods --suite five-splits --save

Rows that are not run keep their figures. If it is killed, run it again to resume.

In the saved table, `difference` is paired with the baseline that the plan names, and steps are
given for each seed. A run whose `steps` equal `max_steps` stopped at its limit, so longer training
might raise its figure. The tables named "three seeds" have intervals that cover the seeds too.
"""

import os
import sys
from pathlib import Path

from msgspec.structs import replace

from bench import results
from fastfs import compare
from fastfs.rendering import aligned

ROOT, PLAN = Path(__file__).resolve().parents[2], Path(__file__).with_suffix(".toml")


def planned(plan):
    """The data set, model and shot of every row, in the plan's order."""
    return [
        (data.name, entry.model, shot)
        for data, models in plan.studies()
        for entry in models
        for shot in data.shots
    ]


def parts(plan, names, models, shots):
    """A plan for each data set in `names`, with `models` and the baseline. None chooses all."""
    for data, entries in plan.studies():
        chosen = {each.model for each in entries if not models or each.model in models}
        if chosen and (not names or data.name in names):
            baseline = data.baseline or entries[0].model
            entries = [each for each in entries if each.model in {baseline, *chosen}]
            yield replace(plan, data=[replace(data, models=entries, shots=shots or data.shots)])


def figures_of(record):
    """A row of the data file, in percent. Steps are given for each seed."""
    paired, runs = record.difference or {}, [run for run in record.training if run]
    shares = {"accuracy": record.accuracy, "ci95": record.ci95}
    shares |= {"difference": paired.get("mean"), "difference_ci95": paired.get("ci95")}
    shares |= {"ci95_rows": record.ci95_rows, "difference_ci95_rows": paired.get("ci95_rows")}
    return {
        **{"dataset": record.dataset, "model": record.name, "shot": record.shot},
        **{key: "" if value is None else f"{100 * value:.2f}" for key, value in shares.items()},
        **{key: " ".join(str(run[key]) for run in runs) for key in ("best_step", "steps")},
        **{key: str(runs[0][key]) if runs else "" for key in ("max_steps", "patience")},
        **{"backend": record.backend, "version": record.fastfs_version},
    }


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "results", help="for the runs")
    parser.add_argument("--suite", help="one of `fastfs compare`, in place of methods.toml")
    narrowing = {"data": str, "model": str, "shot": int}
    for flag, kind in narrowing.items():
        parser.add_argument(f"--{flag}", action="append", type=kind, help="only this; repeatable")
    options = parser.parse_args()
    if "FASTFS_DATA" not in os.environ:
        parser.error("set FASTFS_DATA to the folder that docs/accuracy.md describes")
    folder = Path(os.environ["FASTFS_DATA"], "classification")
    whole = compare.read_suite(options.suite, folder) if options.suite else compare.read_plan(PLAN)
    for flag, values in zip(narrowing, zip(*planned(whole), strict=True), strict=True):
        if not set(vars(options)[flag] or []) <= set(values):
            parser.error(f"--{flag} must be one of {list(dict.fromkeys(values))}")
    plans = list(parts(whole, options.data, options.model, options.shot))
    if not plans:
        parser.error("the plan has none of these models on these data sets")

    def progress(done, total, note):
        if not note:
            print(f"{plan.data[0].name}: {done} of {total} runs", file=sys.stderr)

    for plan in plans:
        rows = [
            figures_of(each.summary)
            for each in compare.run(plan, out=options.out, progress=progress)
        ]
        print(aligned(list(rows[0]), [list(row.values()) for row in rows], names=2), end="\n\n")
        results.save(options, f"accuracy/{options.suite or 'methods'}", rows, keys=3)


if __name__ == "__main__":
    main()
