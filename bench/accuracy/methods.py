"""Runs methods.toml, or a part of it, for the tables of docs/results.md.

    python -m bench.accuracy.methods --data Banking77 --model avg+proto --shot 1 --save

Rows that are not run keep their figures, and one with no figures is left off the page.
If it is killed, run it again to resume.
"""

import os
import sys
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bench import results
from fastfs import compare
from fastfs.rendering import aligned

ROOT, PLAN = Path(__file__).resolve().parents[2], Path(__file__).with_suffix(".toml")
FIGURES = "accuracy/methods"
SHOTS = (1, 5)
SETS = ("HuffPost", "Banking77", "CLINC150", "FewRel16", "Reuters", "20 Newsgroups")
JOINT, RIVALS = "signatures-joint", ("signatures-plus-sentence", "sentence+ridge")
# What Bao et al.'s released code scored with the same data and vectors: 1-shot, 5-shot.
AUTHORS = {
    ("HuffPost", "avg+ridge"): (35.6, 56.1),
    ("HuffPost", "idf+ridge"): (37.7, 60.0),
    ("HuffPost", "signatures"): (41.2, 62.3),
    ("Banking77", "signatures"): (67.2, 89.9),
}


def planned(plan):
    """The data set, model and shot of every row, in the page's order."""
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
            entries = [each for each in entries if each.model in {data.baseline, *chosen}]
            yield replace(plan, data=[replace(data, models=entries, shots=shots or data.shots)])


def figures_of(record):
    """A row of the data file, in percent. Steps are given for each seed."""
    paired, runs = record.difference or {}, [run for run in record.training if run]
    shares = {"accuracy": record.accuracy, "ci95": record.ci95}
    shares |= {"difference": paired.get("mean"), "difference_ci95": paired.get("ci95")}
    return {
        **{"dataset": record.dataset, "model": record.name, "shot": record.shot},
        **{key: "" if value is None else f"{100 * value:.2f}" for key, value in shares.items()},
        **{key: " ".join(str(run[key]) for run in runs) for key in ("best_step", "steps")},
        **{key: str(runs[0][key]) if runs else "" for key in ("max_steps", "patience")},
        **{"backend": record.backend, "version": record.fastfs_version},
    }


def read_figures():
    """The saved rows, in the plan's order, less any that have left the plan."""
    found = {(row["dataset"], row["model"], int(row["shot"])): row for row in results.read(FIGURES)}
    return {key: found[key] for key in planned(compare.read_plan(PLAN)) if key in found}


def capped(row):
    """Whether a seed reached the step limit, where the others ran out of patience."""
    return row["max_steps"] in row["steps"].split()


def accuracy(row):
    return f"{row['accuracy']} ± {row['ci95']}" + " †" * capped(row) if row else ""


def difference(row, sign=1):
    if row is None or not row["difference"]:
        return "baseline" if row else ""
    return f"{sign * float(row['difference']) + 0:+.2f} ± {row['difference_ci95']}"


def best_without_encoder(found, name, shot):
    tables = (name, f"{name}, three seeds")
    rows = [row for key, row in found.items() if key[0] in tables and key[2] == shot]
    best = max(rows, key=lambda row: float(row["accuracy"]))
    return f"{accuracy(best)} (`{best['model']}`)"


def joint(found):
    rows = []
    for name, shot in ((name, shot) for name in SETS for shot in SHOTS):
        ours, *others = (found.get((f"{name}, encoder", each, shot)) for each in (JOINT, *RIVALS))
        if ours:
            leads = (difference(each, -1) + " †" * capped(each) if each else "" for each in others)
            without = best_without_encoder(found, name, shot)
            rows.append([name, str(shot), accuracy(ours), *leads, without])
    over = (f"Lead over `{each}`" for each in RIVALS)
    return aligned(["Set", "Shot", f"`{JOINT}`", *over, "Best without an encoder"], rows)


def plus(found):
    rows = [
        [name, *(difference(found.get((name, "signatures-plus", shot))) for shot in SHOTS)]
        for name in SETS
    ]
    return aligned(["`signatures-plus` less `signatures`", "1-shot", "5-shot"], rows)


def authors(found):
    rows = []
    for (name, model), theirs in AUTHORS.items():
        ours = (accuracy(found.get((name, model, shot))) for shot in SHOTS)
        cells = [cell for pair in zip(ours, map(str, theirs), strict=True) for cell in pair]
        rows.append([name, f"`{model}`", *cells])
    return aligned(["Set", "Model", "1-shot", "Authors'", "5-shot", "Authors'"], rows, names=2)


def details(found, seeded):
    sets, keys = {}, [key for key in found if key[0].endswith("three seeds") == seeded]
    for name, model in dict.fromkeys(key[:2] for key in keys):
        shots = [found.get((name, model, shot)) for shot in SHOTS]
        cells = [cell for each in shots for cell in (accuracy(each), difference(each))]
        trained = [each for each in shots if each and each["steps"]]
        steps = ", ".join(each["best_step"].replace(" ", "/") for each in trained)
        steps += f" of {trained[0]['max_steps']}" if trained else ""
        sets.setdefault(name, []).append([f"`{model}`", *cells, steps])
    header = ["Model", "1-shot", "Difference", "5-shot", "Difference", "Best steps"]
    return "\n\n".join(f"### {name}\n\n{aligned(header, rows)}" for name, rows in sets.items())


# What bench.publish puts in docs/results.md, each from `read_figures()`.
TABLES = {make.__name__: make for make in (joint, plus, authors)}
TABLES |= {"seeds": partial(details, seeded=True), "details": partial(details, seeded=False)}


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "results", help="for the runs")
    keys = planned(compare.read_plan(PLAN))
    for flag, values in zip(("data", "model", "shot"), zip(*keys, strict=True), strict=True):
        choices = list(dict.fromkeys(values))
        kind = {"type": type(choices[0]), "choices": choices, "metavar": flag.upper()}
        parser.add_argument(f"--{flag}", action="append", help="only this; may be repeated", **kind)
    options = parser.parse_args()
    if "FASTFS_DATA" not in os.environ:
        parser.error("set FASTFS_DATA to the folder that docs/results.md describes")
    plans = list(parts(compare.read_plan(PLAN), options.data, options.model, options.shot))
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
        results.save(options, FIGURES, rows, keys=3)


if __name__ == "__main__":
    main()
