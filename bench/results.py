"""Runs results.toml and writes docs/results.md. If it is killed, run it again to resume."""

import argparse
import os
import sys
from pathlib import Path

from fastfs import compare
from fastfs.compare import tables
from fastfs.tables import aligned

ROOT = Path(__file__).resolve().parent.parent
SETS = ("HuffPost", "Banking77", "CLINC150", "FewRel16", "Reuters", "20 Newsgroups")
# What Bao et al.'s released code scored with the same data and vectors: 1-shot, 5-shot.
AUTHORS = {
    ("HuffPost", "avg+ridge"): (35.6, 56.1),
    ("HuffPost", "idf+ridge"): (37.7, 60.0),
    ("HuffPost", "signatures"): (41.2, 62.3),
    ("Banking77", "signatures"): (67.2, 89.9),
}

PAGE = """\
# Accuracy

5-way accuracy on test classes, in percent, with 300-dimensional GloVe vectors.
[compare.md](compare.md) describes the models and the statistics. This command wrote the page:

```sh
FASTFS_DATA=/path/to/data python bench/results.py
```

## The signature models

{summary}

Each ± is a 95% interval over {episodes:,} test episodes, which all models of a data set share. It
is for one training seed and one class split: another seed can move a trained model, and another
split moves every model. Differences are paired. No model here reads class names or other queries.

## Beside the authors' code

{authors}

The authors' released code was run on the same data and vectors, for at most 4,000 steps, with one
seed and 1,000 episodes of its own. Its intervals are about ±0.5.

## Every model

{details}
## Method

The plan is [bench/results.toml](../bench/results.toml). It ran on {backend} kernels, one thread of
an AMD EPYC, with fastfs {version}. Episodes have 25 queries a class, and 15 on Reuters.

Every model has its default settings but for its step limit, which the tables give. The limits are
low so that the page takes about half an hour of one core. The CNN, MAML and `signatures-words`
rows have the lowest, and are lower bounds on those methods, not their converged accuracy. A best
step at or near the limit marks a run that was still improving. The weights are those that
validated best. The design of `signatures-plus` was fixed on training and validation classes,
starting from earlier trials of centring, normalising and joined sentence vectors on HuffPost's
test classes; its other five sets had no such trial.

## The data

The repository holds none of it. `FASTFS_DATA` names a folder with `vectors/glove300/`
(`vectors.npy` and `vocab.txt`) and, for each set, `classification/FOLDER/` with `data.jsonl.gz`,
`labels.json` and `splits.json`. [data.md](data.md) describes these forms. The texts are lower-case
tokens from third parties' copies, which were not checked against the authors' archive.

| Set | Folder | Rows | Classes: train, validation, test | Credit; licence |
| --- | --- | ---: | --- | --- |
| HuffPost | `huffpost` | 36,900 | 20, 5, 16 (Bao's) | Misra 2018; none stated |
| Banking77 | `banking77` | 13,083 | 25, 25, 27 (ProtAugment's) | Casanueva et al. 2020; CC BY 4.0 |
| CLINC150 | `clinc150` | 22,500 | 50, 50, 50 (ProtAugment's) | Larson et al. 2019; CC BY 3.0 |
| FewRel16 | `fewrel16` | 11,200 | 6, 5, 5 (ours) | Han et al. 2018; MIT |
| Reuters | `reuters` | 620 | 15, 5, 11 (Bao's) | Lewis, Reuters-21578; research use only |
| 20 Newsgroups | `20news` | 18,846 | 8, 5, 7 (Bao's) | Lang 1995; none stated |

FewRel16 is FewRel's 16 `val_wiki` relations; the signature models read its spans. 20 Newsgroups is
the "bydate" release, where Bao used the 18828 one. The vectors are 73,500 words from spaCy's
`en_core_web_lg` 3.8.0 (Explosion, CC0), which appear to be GloVe's Common Crawl vectors
(Pennington, Socher and Manning).
"""


def accuracy(record):
    return tables.percent(record.accuracy, record.ci95)


def summary(found):
    """Only the differences: each accuracy stands in its data set's table."""
    rows = [[name, *map(tables.paired, found[name, "signatures-plus"])] for name in SETS]
    return aligned(["`signatures-plus` less `signatures`", "1-shot", "5-shot"], rows)


def authors(found):
    rows = []
    for (name, model), theirs in AUTHORS.items():
        pairs = zip(found[name, model], theirs, strict=True)
        cells = [cell for ours, their in pairs for cell in (accuracy(ours), f"{their:.1f}")]
        rows.append([name, f"`{model}`", *cells])
    return aligned(["Set", "Model", "1-shot", "Authors'", "5-shot", "Authors'"], rows, names=2)


def details(records):
    rows = []
    for shots in tables.grouped(records, "name"):
        cells = [cell for each in shots for cell in (accuracy(each), tables.paired(each))]
        runs = [each.training[0] for each in shots]
        steps = "none" if runs[0] is None else ", ".join(str(run["best_step"]) for run in runs)
        limit = "" if runs[0] is None else f" of {runs[0]['max_steps']}"
        rows.append([f"`{shots[0].name}`", *cells, steps + limit])
    header = ["Model", "1-shot", "Difference", "5-shot", "Difference", "Best steps"]
    return f"### {records[0].dataset}\n\n{aligned(header, rows)}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default=ROOT / "build" / "results", help="for the runs' files")
    out = parser.parse_args().out
    if "FASTFS_DATA" not in os.environ:
        parser.error("set FASTFS_DATA to the folder that docs/results.md describes")

    def progress(done, total, note):
        if not note:
            print(f"{done} of {total} runs", file=sys.stderr)

    plan = compare.read_plan(ROOT / "bench" / "results.toml")
    records = [result.row for result in compare.run(plan, out=out, progress=progress)]
    by_model = tables.grouped(records, "dataset", "name")
    found = {(shots[0].dataset, shots[0].name): shots for shots in by_model}
    page = PAGE.format(
        summary=summary(found),
        authors=authors(found),
        details="\n".join(map(details, tables.grouped(records, "dataset"))),
        episodes=records[0].episodes,
        backend=f"`{records[0].backend}`",
        version=records[0].fastfs_version,
    )
    (ROOT / "docs" / "results.md").write_text(page, "utf-8")


if __name__ == "__main__":
    main()
