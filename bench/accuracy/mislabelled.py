"""The figures of docs/accuracy.md: how well `fastfs score` finds labels that were made wrong.

python -m bench.accuracy.mislabelled banking77/train_10.csv --name "Banking77, 10 per class"
python -m bench.accuracy.mislabelled nlupp/banking.jsonl --folds 4 5 6 7

The classifier has its defaults, which are e5-small-v2 and `tune="auto"`. For several labels, the
odds of 100 to 1 were chosen on folds 0 to 3 of NLU++.
"""

import json
import random
from pathlib import Path

from bench import results
from bench.accuracy.remembered import remembered
from fastfs import FewShotClassifier, MultiLabelClassifier
from fastfs.classify.encoding import ENGLISH_MODEL
from fastfs.text import read_documents

ENCODER, TUNE = ENGLISH_MODEL, "auto"  # the defaults of the classifier
WRONG_SHARE, DRAWS = 0.05, 5


def read(source, folds):
    """With `folds`, NLU++ as JSON Lines, whose texts have several labels."""
    if folds:
        rows = map(json.loads, Path(source).read_text("utf-8").splitlines())
        return zip(
            *((r["text"].strip(), r["labels"]) for r in rows if r["fold"] in folds), strict=True
        )
    documents = read_documents(source)
    return documents.raw, [[documents.classes[code]] for code in documents.labels.tolist()]


def spoiled(labels, classes, several, rng):
    """One label is swapped for another or, with `several`, may instead be dropped or added."""
    change = "add" if not labels else rng.choice(["add", "drop", "swap"]) if several else "swap"
    kept = list(labels) if change == "add" else rng.sample(labels, len(labels) - 1)
    other = rng.choice([each for each in classes if each not in labels])
    return kept if change == "drop" else [*kept, other]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("source")
    parser.add_argument("--folds", type=int, nargs="+")
    parser.add_argument("--name", help="of its row in the table")
    arguments = parser.parse_args()
    texts, labels = read(arguments.source, arguments.folds)
    several, classes = bool(arguments.folds), sorted({each for own in labels for each in own})
    model = (MultiLabelClassifier if several else FewShotClassifier)(remembered(ENCODER), tune=TUNE)

    def listed(given):
        fitted = model.fit(texts, given if several else [own for (own,) in given])
        return {each.text for each in fitted.assess().suspects}

    unchanged = len(listed(labels)) / len(texts)
    wrong = shown = found = 0
    for rng in map(random.Random, range(DRAWS)):
        rows, given = rng.sample(range(len(texts)), round(WRONG_SHARE * len(texts))), list(labels)
        for row in rows:
            given[row] = spoiled(labels[row], classes, several, rng)
        doubted = listed(given)
        wrong, shown = wrong + len(rows), shown + len(doubted)
        found += sum(texts[row] in doubted for row in rows)
    header = ["Examples", "Rows listed before any change", "Changed rows that were listed"]
    header.append("Listed rows that had been changed")
    name = f"{arguments.name or arguments.source} ({len(texts)} rows)"
    row = [name, f"{unchanged:.1%}", f"{found / wrong:.0%}", f"{found / max(shown, 1):.0%}"]
    results.report(arguments, "accuracy/mislabelled", header, [row])


if __name__ == "__main__":
    main()
