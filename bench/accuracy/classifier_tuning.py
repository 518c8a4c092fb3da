"""For docs/accuracy.md: the classifier with and without tuning, on many kinds of task.

    python -m bench.accuracy.classifier_tuning validation --out runs/classifier --rows 600
    python -m bench.accuracy.classifier_tuning test --out runs/classifier
    python -m bench.accuracy.classifier_tuning test --out runs/classifier --encoders mpnet \\
        --sets Emotion --shots 8 --methods auto setfit

It reads the sets from FASTFS_DATA. Make every choice with `validation`, which opens no test file.
Each fit is added to results.jsonl in the folder `--out`, so a run that is stopped goes on from
there. Use a new folder when the classifier changes. The tables cover all that the folder has.
SetFit needs `pip install setfit`, and runs with that package's defaults and our prompt.
"""

import json
import os
import sys
import tempfile
from collections import defaultdict
from functools import cache
from itertools import count, product
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.metrics import accuracy_score, matthews_corrcoef

from bench import results, timer
from bench.accuracy.classifier_table import calibration_error, first_rows, read
from fastfs import FewShotClassifier
from fastfs.encoders.sentence import classifier_prompt


class Data(NamedTuple):
    files: str  # their path, with {} for train, val or test
    shots: tuple[int, ...]
    group: str | None = None  # of sets whose mean is reported
    pool: bool = False
    prefix: str = ""  # only the classes whose labels start so


FIVE, INTENTS = "Mean of the five sets", "The two intent sets"
SETS = {
    "SST-5": Data("sst5/{}.csv", (8, 64), FIVE),
    "AmazonCF": Data("amazoncf/{}.csv", (8, 64), FIVE),
    "CR": Data("cr/{}.csv", (8, 64), FIVE),
    "Emotion": Data("emotion/{}.csv", (8, 64), FIVE),
    "AG News": Data("agnews/{}.csv", (8, 64), FIVE),
    "Banking77": Data("banking77/{}.csv", (5, 10), INTENTS),
    "CLINC150": Data("clinc150/{}.csv", (5, 10), INTENTS),
    "Banking77, pool": Data("banking77/{}.csv", (5, 10), f"{INTENTS}, pool", pool=True),
    "CLINC150, pool": Data("clinc150/{}.csv", (5, 10), f"{INTENTS}, pool", pool=True),
    "Banking77, card_*": Data("banking77/{}.csv", (8, 20), prefix="card_"),
    "xSID German": Data("xsid/de_{}.csv", (5,)),
    "xSID Chinese": Data("xsid/zh_{}.csv", (5,)),
}
ENCODERS = {
    "default": None,
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
    "mpnet": "sentence-transformers/paraphrase-mpnet-base-v2",
}
TUNE = {"untuned": False, "auto": "auto", "tuned": True}  # the first is run beside any other
TIMED_TEXTS, NUMBERS = 200, count()
COLUMNS = {
    "Untuned": ("plain", ".1f"),
    "Score": ("score", ".1f"),
    "ECE": ("ece", ".3f"),
    "Share kept": ("share", ".2f"),
    "CPU seconds to fit the first draw": ("fit", ".1f"),
    "Speed of prediction, against untuned": ("pace", ".2f"),
}


class Run(NamedTuple):
    part: str
    rows: int | None
    encoder: str
    shot: int
    data: str
    method: str
    draw: int


def path(data, part):
    return Path(os.environ["FASTFS_DATA"], "classification", SETS[data].files.format(part))


def rows_of(data, part):
    texts, labels = read(path(data, part))
    wanted = np.char.startswith(labels.astype(str), SETS[data].prefix)
    return texts[wanted], labels[wanted]


def split(run):
    """The examples, the pool, and the rows to score.

    A set with a published draw has that one alone. One with no validation file is validated on
    training rows, which are then in neither the examples nor the pool.
    """
    texts, labels = rows_of(run.data, "train")
    if path(run.data, published := f"train_{run.shot}").exists():
        examples = rows_of(run.data, published)
    else:
        drawn = first_rows(labels, run.shot, run.draw)
        examples = texts[drawn], labels[drawn]
    given = set(map(str.strip, examples[0]))
    rest = np.array([text.strip() not in given for text in texts])
    part = "test" if run.part == "test" else "val"
    has_file = part == "test" or path(run.data, part).exists()
    scored = rows_of(run.data, part) if has_file else (texts[rest], labels[rest])
    most = run.rows or (None if has_file else 1000)
    rows = np.random.default_rng(0).permutation(len(scored[0]))[:most]
    pool = texts[rest] if has_file else np.delete(texts[rest], rows)
    return examples, pool, (scored[0][rows], scored[1][rows])


class SetFit:
    """The package's defaults, which are one epoch of pairs and then logistic regression."""

    def __init__(self, encoder):
        import datasets  # here, so that the imports are not timed
        import setfit

        self.encoder, self.package, self.dataset = encoder, setfit, datasets.Dataset
        self.prompt = classifier_prompt(encoder) or ""

    def fit(self, texts, labels):
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self.model = self.package.SetFitModel.from_pretrained(self.encoder, device="cpu")
        data = self.dataset.from_dict({"text": list(self.prompt + texts), "label": codes})
        with tempfile.TemporaryDirectory() as folder:
            options = self.package.TrainingArguments(output_dir=folder, save_strategy="no")
            self.package.Trainer(model=self.model, args=options, train_dataset=data).train()

    def predict_proba(self, texts):
        return self.model.predict_proba(list(self.prompt + texts), as_numpy=True)


@cache
def prototype(encoder):
    """Its clones share the untuned encoder's vectors, which saves encoding each test file again."""
    return FewShotClassifier(encoder)


def measure(run):
    examples, pool, (texts, labels) = split(run)
    encoder, more = ENCODERS[run.encoder], {"unlabelled": pool} if SETS[run.data].pool else {}
    if run.method == "setfit":
        model = SetFit(encoder)
    else:
        model = clone(prototype(encoder)).set_params(tune=TUNE[run.method])
    fitting = timer.once(model.fit, *examples, **more).cpu_seconds
    probabilities = model.predict_proba(texts)
    unseen = texts[:TIMED_TEXTS] + f" {next(NUMBERS)}"
    predicting = timer.once(model.predict_proba, unseen).cpu_seconds
    guesses = model.classes_[probabilities.argmax(1)]
    metric = matthews_corrcoef if run.data == "AmazonCF" else accuracy_score
    return {
        "score": 100 * metric(labels, guesses),
        "ece": calibration_error(probabilities.max(1), guesses == labels),
        "fit": fitting,
        "speed": len(unseen) / predicting,
        "share": model.report_.tuning.share if TUNE.get(run.method) else 0,
    }


def planned(options):
    for draw, data, encoder in product(range(options.draws), options.sets, options.encoders):
        for shot, method in product(SETS[data].shots, [*options.methods, "untuned"]):
            is_repeat = draw and path(data, f"train_{shot}").exists()
            if not is_repeat and shot in (options.shots or [shot]):
                yield Run(options.part, options.rows, encoder, shot, data, method, draw)


def table(done):
    """A row for each set and method, and one for each group of sets that is whole."""
    draws, groups = defaultdict(list), defaultdict(list)
    for run, figures in done.items():
        if run.method != "untuned" and (plain := done.get(run._replace(method="untuned"))):
            both = figures | {"plain": plain["score"], "pace": figures["speed"] / plain["speed"]}
            both["fit"] = done[run._replace(draw=0)]["fit"]
            draws[run.encoder, run.shot, run.data, run.method].append(both)
    for (encoder, shot, data, method), found in draws.items():
        groups[encoder, shot, SETS[data].group, method].append(found)
    sets = {key: [found] for key, found in draws.items()}
    for key, found in groups.items():
        if key[2] and len(found) == sum(each.group == key[2] for each in SETS.values()):
            sets[key] = found
    for key, found in sorted(sets.items()):
        cells = (
            format(mean(mean(each[name] for each in one) for one in found), form)
            for name, form in COLUMNS.values()
        )
        yield *key, min(map(len, found)), *cells


def main():
    parser = results.parser(__doc__)
    parser.add_argument("part", choices=["validation", "test"])
    parser.add_argument("--out", type=Path, required=True, help="the folder that keeps each fit")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--shots", nargs="+", type=int, help="only these of each set's two sizes")
    parser.add_argument("--encoders", nargs="+", choices=ENCODERS, default=["default"])
    parser.add_argument(
        "--methods", nargs="+", choices=["auto", "tuned", "setfit"], default=["auto"]
    )
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, help="score a sample of this many rows")
    options = parser.parse_args()
    if "setfit" in options.methods and "default" in options.encoders:
        parser.error("name SetFit's encoder with --encoders")

    options.out.mkdir(parents=True, exist_ok=True)
    with (options.out / "results.jsonl").open("a+", encoding="utf-8") as file:
        file.seek(0)
        done = {Run(*run): figures for run, figures in map(json.loads, file)}
        for run in planned(options):
            if run not in done:
                done[run] = measure(run)
                print(line := json.dumps([run, done[run]]), file=file, flush=True)
                print(line, file=sys.stderr)
    alike = {run: each for run, each in done.items() if run[:2] == (options.part, options.rows)}
    header = ["Encoder", "Examples per class", "Data", "Method", "Draws", *COLUMNS]
    name = f"accuracy/classifier-tuning-{options.part}"
    results.report(options, name, header, list(table(alike)), keys=4)


if __name__ == "__main__":
    main()
