"""The accuracy table of docs/accuracy.md: the classifier on int8 vectors and on float32 ones.

    python -m bench.accuracy.encoder [--models NAME ...] [--thin 1]

It reads Banking77 and CLINC150 from FASTFS_DATA, fits all their classes to the 10 examples each of
train_10.csv with `tune=False`, and scores the official test files.
"""

import os
from pathlib import Path

import numpy as np
import torch.nn.functional as F

from bench import results
from fastfs import FewShotClassifier, SentenceEncoder
from fastfs.encoders.base import Encoder
from fastfs.text import read_documents

MODELS = [
    "all-MiniLM-L6-v2",
    "paraphrase-mpnet-base-v2",
    "ibm-granite/granite-embedding-small-english-r2",
]
DATA = {"Banking77": "banking77", "CLINC150": "clinc150"}


class Remembering(Encoder):
    """Keeps the vectors of its last call, so that the test texts are encoded once."""

    name = fingerprint = "remembering"
    texts_a_call = 10**6

    def __init__(self, encoder):
        self.encoder = encoder

    def encode(self, texts):
        self.last = self.encoder.encode(texts)
        return self.last


def read(folder, name, thin):
    documents = read_documents(Path(os.environ["FASTFS_DATA"], "classification", folder, name))
    return documents.raw[::thin], np.array(documents.classes)[documents.labels][::thin]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--thin", type=int, default=1, help="take every Nth text, for a quick look")
    arguments = parser.parse_args()
    rows, agreement = [], []
    for model in arguments.models:
        pair = [Remembering(SentenceEncoder(model, precision=each)) for each in ("float32", "int8")]
        rows.append([model])
        for name, folder in DATA.items():
            train, (texts, labels) = (
                read(folder, f, arguments.thin) for f in ("train_10.csv", "test.csv")
            )
            exact, rough = (
                FewShotClassifier(each, tune=False).fit(*train).predict(texts) for each in pair
            )
            cosines = F.cosine_similarity(pair[0].last, pair[1].last)
            shares = (exact == labels, rough == labels, exact == rough)
            *accuracies, same = (f"{100 * each.mean():.2f}" for each in shares)
            rows[-1] += accuracies
            agreement.append([model, name, same, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])
    header = ["Model", *(f"{name}, {each}" for name in DATA for each in ("float32", "int8"))]
    results.report(arguments, "accuracy/encoder", header, rows)
    header = ["Model", "Data", "Same label", "Mean cosine", "Least cosine"]
    results.report(arguments, "accuracy/encoder-agreement", header, agreement, keys=2)


if __name__ == "__main__":
    main()
