"""For docs/accuracy.md: tuning in int8, against tuning in float32.

    python -m bench.accuracy.tuning --out runs/tuning [--seeds 3] [--steps 40]

It reads Emotion and AmazonCF from FASTFS_DATA. Each seed draws 64 examples per class, tunes the
encoder on them, fits the classifier, and scores the test file. Both precisions get the same
examples, the same first parameters and the same batches. Each score is kept in the folder `--out`,
so a run that is stopped goes on from there.
"""

import os
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import accuracy_score, matthews_corrcoef

from bench import results
from fastfs import FewShotClassifier, TrainableEncoder, ops
from fastfs.storage import atomic_write
from fastfs.text import read_documents

TUNED = "intfloat/e5-small-v2"
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    TUNED,
    "sentence-transformers/all-mpnet-base-v2",
]
DATA = {"Emotion": ("emotion", accuracy_score), "AmazonCF": ("amazoncf", matthews_corrcoef)}
PRECISIONS = ("float32", "int8")
# Chosen in earlier trials, and never varied here.
SHOT, TEXTS_A_STEP, RATE, SCALE = 64, 40, 3e-3, 6


def read(folder, part):
    return read_documents(Path(os.environ["FASTFS_DATA"], "classification", folder, f"{part}.csv"))


def draw(groups, count, generator):
    """Up to `count` of each group's texts."""
    orders = (torch.randperm(len(group), generator=generator)[:count] for group in groups)
    return [[group[row] for row in order] for group, order in zip(groups, orders, strict=True)]


def examples_of(documents, generator):
    """Some texts of each class, by its name."""
    rows = ((documents.labels == label).nonzero() for label in range(len(documents.classes)))
    groups = [[documents.raw[row] for row in each] for each in rows]
    return dict(zip(documents.classes, draw(groups, SHOT, generator), strict=True))


def loss(encoder, examples, generator):
    """Ridge's leave-one-out loss on a batch of even classes, each with its name as one more row."""
    drawn = draw(list(examples.values()), round(TEXTS_A_STEP / len(examples)), generator)
    groups = [[name, *group] for name, group in zip(examples, drawn, strict=True)]
    labels = torch.tensor([label for label, group in enumerate(groups) for _ in group])
    vectors = encoder([text for group in groups for text in group])
    vectors = F.normalize(vectors - vectors.mean(0))
    return F.cross_entropy(SCALE * ops.ridge_loo(vectors, F.one_hot(labels).float()), labels)


def tuned_score(data, precision, seed, steps):
    folder, metric = DATA[data]
    generator = torch.Generator().manual_seed(seed)
    examples, test = examples_of(read(folder, "train"), generator), read(folder, "test")
    encoder = TrainableEncoder(TUNED, precision=precision)
    encoder.reset_parameters(generator)
    optimizer = torch.optim.AdamW(encoder.parameters(), RATE)
    for step in range(steps):  # a tenth of them warm up, and then the rate falls to zero
        share = min((step + 1) / (steps / 10), (steps - step) / (steps * 0.9))
        optimizer.param_groups[0]["lr"] = RATE * min(share, 1)
        optimizer.zero_grad()
        loss(encoder, examples, generator).backward()
        optimizer.step()
    pairs = [(text, name) for name, group in examples.items() for text in group]
    classifier = FewShotClassifier(encoder.frozen(), tune=False).fit(*zip(*pairs, strict=True))
    return 100 * metric(np.array(test.classes)[test.labels], classifier.predict(test.raw))


def kept(folder, function, *arguments):
    """A number that `function` gives, computed only if the folder does not have it yet."""
    path = folder / "-".join(map(str, [function.__name__, *arguments])).replace("/", "-")
    if not path.exists():
        number = function(*arguments)
        with atomic_write(path) as file:
            file.write(str(number))
        print(path.name, number, file=sys.stderr)
    return float(path.read_text("utf-8"))


def gradient_cosine(model, data):
    """Between the two precisions, on one batch, with every factor a little away from its start."""
    found = []
    for precision in PRECISIONS:
        generator = torch.Generator().manual_seed(0)
        examples = examples_of(read(DATA[data][0], "train"), generator)
        encoder = TrainableEncoder(model, precision=precision)
        encoder.reset_parameters(generator)
        for parameter in encoder.parameters():
            parameter.data += 0.01 * torch.randn(parameter.shape, generator=generator)
        slopes = torch.autograd.grad(loss(encoder, examples, generator), [*encoder.parameters()])
        found.append(torch.cat([each.flatten() for each in slopes]))
    return F.cosine_similarity(*found, dim=0).item()


def mean_and_deviation(numbers):
    return f"{statistics.mean(numbers):.1f} ± {statistics.stdev(numbers):.1f}"


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder that keeps each score")
    parser.add_argument("--seeds", type=int, default=3, help="2 or more")
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()

    rows = []
    for model in MODELS:
        cosines = [kept(options.out, gradient_cosine, model, data) for data in DATA]
        rows.append([Path(model).name, *(f"{each:.3f}" for each in cosines)])
    results.report(options, "accuracy/tuning-gradients", ["Model", *DATA], rows)

    rows = []
    runs = [("int8", 0), *((precision, options.steps) for precision in PRECISIONS)]
    for data in DATA:
        frozen, exact, rough = (
            np.array(
                [
                    kept(options.out, tuned_score, data, precision, seed, steps)
                    for seed in range(options.seeds)
                ]
            )
            for precision, steps in runs
        )
        rows.append([data, *map(mean_and_deviation, (frozen, exact, rough, rough - exact))])
    header = ["Data", "Not tuned", "Tuned in float32", "Tuned in int8", "Difference"]
    results.report(options, "accuracy/tuning", header, rows)


if __name__ == "__main__":
    main()
