"""The figures of docs/accuracy.md beyond plain accuracy, on the published fixed draws.

    python -m bench.accuracy.classifier_tasks [pool] [hazards] [mix] [declining] ...
    python -m bench.accuracy.classifier_tasks time
    python -m bench.accuracy.classifier_tasks memory

The classifier has its defaults, which are e5-small-v2 and `tune="auto"`. It reads Banking77,
CLINC150, NLU++ and HuffPost from FASTFS_DATA, and keeps their vectors in FASTFS_CACHE. Without a
name it makes all the tables, but neither the time nor the memory.
"""

import json
import os
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from bench import results, timer
from bench.accuracy.classifier_table import calibration_error
from bench.accuracy.remembered import remembered, vectors
from fastfs import FewShotClassifier, MultiLabelClassifier
from fastfs.classify.encoding import ENGLISH_MODEL
from fastfs.classify.examples import plain_text
from fastfs.text import read_documents

ENCODER, TUNE = ENGLISH_MODEL, "auto"  # the defaults of the classifier
SETS = {"Banking77": "banking77", "CLINC150": "clinc150"}
REVIEWED = ((2, 1), (2, 10), (5, 5), (15, 5), (150, 5))  # classes, and examples of each
MANY = 100_000  # unlabelled texts, for the memory
TUNING_FOLDS = 8  # NLU++ has no training file, so the settings were chosen on its first folds


@cache
def encoder():
    return remembered(ENCODER)


def path(*parts):
    return Path(os.environ["FASTFS_DATA"], "classification", *parts)


@cache
def read(folder, name):
    documents = read_documents(path(folder, f"{name}.csv"))
    texts = [text.strip() for text in documents.raw]
    return np.array(texts, object), np.array(documents.classes)[documents.labels]


@cache
def headlines():
    texts = read_documents(path("huffpost", "data.jsonl.gz")).raw
    rows = np.random.default_rng(0).permutation(len(texts))[:7500]
    return np.array(texts, object)[rows]


def draw(folder, shot):
    """The examples, and the rest of the training file."""
    texts, labels = read(folder, f"train_{max(shot, 5)}")
    if shot < 5:
        rows = np.unique(labels, return_index=True)[1][: shot * len(labels)]
        texts, labels = texts[rows], labels[rows]
    given, train = set(map(plain_text, texts)), read(folder, "train")
    rest = [plain_text(text) not in given for text in train[0]]
    return (texts, labels), (train[0][rest], train[1][rest])


def fit(folder, examples, unlabelled=None):
    """Any class that has no example is known by its label's words."""
    names = dict.fromkeys(set(read(folder, "train_5")[1]) - set(examples[1]), "")
    model = FewShotClassifier(encoder(), tune=TUNE)
    return model.fit(*examples, names=names, unlabelled=unlabelled)


def scored(model, folder):
    """Accuracy in percent, and calibration error."""
    texts, labels = read(folder, "test")
    probabilities = model.predict_proba(texts)
    correct = model.classes_[probabilities.argmax(1)] == labels
    return 100 * correct.mean(), calibration_error(probabilities.max(1), correct)


def pool():
    yield "Data", "Examples per class", "Without", "With the pool", "ECE without", "ECE with", "LOO"
    for name, folder in SETS.items():
        for shot in (0, 1, 5, 10):
            examples, rest = draw(folder, shot)
            models = fit(folder, examples), fit(folder, examples, rest[0])
            (before, error), (after, new_error) = (scored(each, folder) for each in models)
            estimate = f"{100 * models[1].loo_accuracy_:.1f}" if shot > 1 else ""
            figures = f"{before:.2f}", f"{after:.2f}", f"{error:.3f}", f"{new_error:.3f}"
            yield name, shot, *figures, estimate


def hazards():
    yield "Data", "Pool", "Texts", "Without it", "With it", "ECE with it", "Backed off"
    for name, folder in SETS.items():
        examples, (texts, labels) = draw(folder, 5)
        classes = np.random.default_rng(0).permutation(np.unique(labels))
        ranked = list(enumerate((texts[labels == each] for each in classes), 1))
        most = len(ranked[0][1])
        pools = {
            "Sizes in proportion to 1, 1/2, 1/3 and so on": [
                own[: max(1, most // rank)] for rank, own in ranked
            ],
            "Ten times those sizes, as far as a class has texts": [
                own[: 10 * most // rank] for rank, own in ranked
            ],
            "A third is HuffPost headlines": [texts, headlines()[: len(texts) // 2]],
        }
        before = scored(fit(folder, examples), folder)[0]
        for kind, parts in pools.items():
            model = fit(folder, examples, np.concatenate(parts))
            (after, error), report = scored(model, folder), model.report_.pool
            figures = f"{before:.2f}", f"{after:.2f}", f"{error:.3f}"
            yield name, kind, f"{report.texts:,}", *figures, "No" if report.used else "Yes"


def mix():
    """Every second class has 5 examples, and the others have only their names."""
    yield "Data", "All classes", "Classes with examples", "Classes with a name alone", "ECE"
    for name, folder in SETS.items():
        (texts, labels), test = draw(folder, 5)[0], read(folder, "test")
        taught = np.unique(labels)[::2]
        model = fit(folder, (texts[np.isin(labels, taught)], labels[np.isin(labels, taught)]))
        correct, has = model.predict(test[0]) == test[1], np.isin(test[1], taught)
        shares = (f"{100 * each.mean():.1f}" for each in (correct, correct[has], correct[~has]))
        yield name, *shares, f"{scored(model, folder)[1]:.3f}"


def declining():
    """A rate's column has the share declined of texts that fit a class, and then of others.

    Those are CLINC150's out-of-scope requests, and for Banking77 they are 1,000 headlines.
    """
    rates = (0.01, 0.05, 0.1)
    aurocs = "AUROC of `score_samples`", "AUROC of the top probability"
    yield "Data", "Examples per class", *aurocs, *(f"`{rate}`" for rate in rates)
    for name, folder in reversed(SETS.items()):
        usual = read(folder, "test")[0]
        strange = read(folder, "oos_test")[0] if folder == "clinc150" else headlines()[:1000]
        texts = np.concatenate([usual, strange])
        fits = np.arange(len(texts)) < len(usual)
        for shot in (5, 10):
            model = fit(folder, draw(folder, shot)[0])
            scores = model.score_samples(texts), model.predict_proba(texts).max(1)
            row = [f"{100 * roc_auc_score(fits, each):.1f}" for each in scores]
            for rate in rates:
                declined = model.set_params(false_alarms=rate, declined="?").predict(texts) == "?"
                row.append(f"{declined[fits].mean():.1%} / {declined[~fits].mean():.1%}")
            yield name, shot, *row


def review():
    """The shares that `predict --out` marks for review, of texts that fit a class and of others.

    The rule was chosen on CLINC150's validation rows.
    """
    yield "Classes", "Examples per class", "Unsure alone", "Unsure or unfamiliar"
    (texts, labels), strange = read("clinc150", "test"), read("clinc150", "oos_test")[0]
    shuffled = np.random.default_rng(0).permutation(np.unique(labels))
    for way, shot in REVIEWED:
        examples, shares = draw("clinc150", shot)[0], []
        for classes in np.split(shuffled, len(shuffled) // way)[:7]:
            taught = np.isin(examples[1], classes)
            model = FewShotClassifier(encoder(), tune=TUNE)
            model.fit(examples[0][taught], examples[1][taught])
            for part in (texts[np.isin(labels, classes)], strange):
                found = model.explain(part, neighbours=0)
                marks = [(each.probability < 0.7, each.unfamiliar) for each in found]
                shares.append([np.mean(marks, 0)[0], np.any(marks, 1).mean()])
        fitting, others = np.mean(shares[::2], 0), np.mean(shares[1::2], 0)
        yield way, shot, *(f"{a:.0%} / {b:.0%}" for a, b in zip(fitting, others, strict=True))


def labels():
    columns = "fastfs", "fastfs, on the last 12 folds alone", "Logistic regression"
    yield "NLU++", *columns, "ECE", "ECE of the labels that it gives"
    warnings.filterwarnings("ignore", "Label not")  # the baseline's, of a label that a fold lacks
    for name in ("banking", "hotels"):
        rows = list(map(json.loads, path("nlupp", f"{name}.jsonl").read_text().splitlines()))
        texts = np.array([row["text"].strip() for row in rows], object)
        folds, lists = np.array([row["fold"] for row in rows]), [row["labels"] for row in rows]
        binarizer, features = MultiLabelBinarizer().fit(lists), vectors(encoder(), texts)
        truth, pairs, untuned = binarizer.transform(lists), [], []
        for pair in range(10):
            train = folds // 2 == pair
            model = MultiLabelClassifier(encoder(), tune=TUNE)
            model.fit(texts[train], [lists[row] for row in np.flatnonzero(train)])
            found = np.zeros(truth.shape)
            found[:, np.isin(binarizer.classes_, model.classes_)] = model.predict_proba(texts)
            given = found >= model.threshold_
            baseline = OneVsRestClassifier(LogisticRegression(C=100, class_weight="balanced"))
            theirs = baseline.fit(features[train], truth[train]).predict(features)
            tested = np.broadcast_to(~train[:, None], truth.shape)
            errors = [calibration_error(found[at], truth[at]) for at in (tested, tested & given)]
            pairs.append([micro_f1(truth, each, ~train) for each in (given, theirs)] + errors)
            if 2 * pair >= TUNING_FOLDS:
                untuned.append(micro_f1(truth, given, ~train & (folds >= TUNING_FOLDS)))
        ours, theirs, *errors = np.mean(pairs, 0)
        scores = (f"{each:.1f}" for each in (ours, np.mean(untuned), theirs))
        yield name.title(), *scores, *(f"{each:.3f}" for each in errors)


def micro_f1(truth, given, rows):
    return 100 * f1_score(truth[rows], given[rows], average="micro")


def suggest():
    yield "The texts are chosen", "Mean accuracy", "Each of 3 seeds"
    examples, (texts, labels) = draw("banking77", 1)
    for way in ("By `suggest`", "At random"):
        found = []
        for seed in range(3):
            model, order = fit("banking77", examples), np.random.default_rng(seed)
            for rows in order.permutation(len(texts))[: 4 * 77].reshape(4, 77):
                rows = model.suggest(texts, 77, seed=seed) if way == "By `suggest`" else rows
                model.partial_fit(texts[rows], labels[rows])
            found.append(scored(model, "banking77")[0])
        yield way, f"{np.mean(found):.1f}", ", ".join(f"{each:.1f}" for each in found)


def seconds():
    yield "Data", "Examples per class", "Unlabelled", "Seconds", "CPU seconds"
    torch.set_num_threads(2)
    for name, folder in SETS.items():
        examples, rest = draw(folder, 5)
        texts = np.concatenate([rest[0], read(folder, "test")[0]])
        texts = np.random.default_rng(0).permutation(texts)[:10_000]
        fit(folder, examples)  # encodes the examples and the names
        vectors(encoder(), texts)
        model, *took = timer.once(fit, folder, examples, texts)
        used = model.report_.pool.used
        yield name, 5, f"{used:,}", *(f"{each:.1f}" for each in took)


def memory():
    """The whole process, with the real encoder and no cache. Run it by itself."""
    yield "Unlabelled", "Learned from", "Peak GB"
    texts = read_documents(path("clinc150", "train.csv")).raw
    many = [f"{texts[row % len(texts)]} {row // len(texts)}" for row in range(MANY)]
    model = FewShotClassifier(ENCODER, tune=TUNE)
    report = model.fit(*read("clinc150", "train_5"), unlabelled=many).report_.pool
    yield f"{report.texts:,}", f"{report.used:,}", f"{timer.peak_bytes() / 1e9:.2f}"


def main():
    makers = (pool, hazards, mix, declining, review, labels, suggest)
    tables = {each.__name__: each for each in makers}
    known = tables | {"time": seconds, "memory": memory}
    parser = results.parser(__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(known))
    options = parser.parse_args()
    chosen = options.tables or tables
    if unknown := set(chosen) - set(known):
        parser.error(f"no table is named {min(unknown)}")
    print(f"Encoder: {ENCODER}, with tune={TUNE!r}")
    for name in chosen:
        header, *rows = known[name]()
        kind = "accuracy" if name in tables else "speed"
        results.report(options, f"{kind}/classifier-{name}", header, rows)


if __name__ == "__main__":
    main()
