"""For docs/accuracy.md: FewShotClassifier beside TF-IDF, logistic regression, SetFit.

    python -m bench.accuracy.classifier_table banking77 [--signatures DIR] [--time]
    python -m bench.accuracy.classifier_table clinc150.jsonl --methods setfit --draws 1

Banking77 is tested on its official test file. Any other data set has 20 rows a class held out.
Figures are means of 5 random draws. The classifier has its defaults, which are e5-small-v2 and
`tune="auto"`. Logistic regression gets the same vectors, which are kept in FASTFS_CACHE, and SetFit
the same model and prompt. SetFit needs `pip install setfit`.

The published "static" is 300-wide GloVe, with a signature model trained on HuffPost.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from bench import results, timer
from bench.accuracy.remembered import open_model, remembered, vectors
from fastfs import FewShotClassifier
from fastfs.classify import TrainedModel
from fastfs.classify.encoding import ENGLISH_MODEL
from fastfs.encoders.memory import Memory
from fastfs.encoders.sentence import classifier_prompt
from fastfs.text import read_documents

ENCODER, TUNE = ENGLISH_MODEL, "auto"  # the defaults of the classifier
HELD_OUT = 20
TIMED_TEXTS = 1000
HEADER = ["Data", "Method", "Examples per class", "Accuracy", "Each draw", "ECE", "Estimate"]
TIMES = ["CPU seconds to fit", "Texts per CPU second", "Seconds to fit after encoding"]


def read(source):
    documents = read_documents(source)
    return np.array(documents.raw, object), np.array(documents.class_names)[documents.labels]


def first_rows(labels, count, seed):
    """A mask of `count` random rows of each class. A larger count keeps a smaller one's rows."""
    random, mask = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        mask[random.permutation(np.flatnonzero(labels == label))[:count]] = True
    return mask


def train_and_test(source):
    if source == "banking77":
        return read("banking77:train"), read("banking77:test")
    if Path(source, "train.csv").is_file():
        return read(Path(source, "train.csv")), read(Path(source, "test.csv"))
    texts, labels = read(source)
    held = first_rows(labels, HELD_OUT, seed=1000)
    return (texts[~held], labels[~held]), (texts[held], labels[held])


def have_missing_words(texts, signatures):
    vectors = TrainedModel.load(signatures).open_vectors()
    tokens = vectors.tokenizer.split(list(texts))
    words = [word for word in set().union(*tokens) if any(map(str.isalnum, word))]
    known = vectors.lookup(words)[1].tolist()
    missing = {word for word, found in zip(words, known, strict=True) if not found}
    return [not missing.isdisjoint(each) for each in tokens]


def tuned_regression():
    grid = {"C": [10, 100, 1000, 10_000, 100_000]}
    return GridSearchCV(LogisticRegression(max_iter=500), grid, cv=5, scoring="neg_log_loss")


class SetFit:
    """The package's defaults, but for a cap on the steps, and the tuned head of the other row."""

    def __init__(self, steps, bf16):
        import setfit  # here, so that the import is not timed

        self.steps, self.bf16, self.package = steps, bf16, setfit
        self.prompt = classifier_prompt(ENCODER) or ""

    def fit(self, texts, labels):
        import datasets

        setfit, texts = self.package, [self.prompt + text for text in texts]
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self.model = setfit.SetFitModel.from_pretrained(ENCODER, device="cpu")
        self.model.model_head = tuned_regression()
        data = datasets.Dataset.from_dict({"text": texts, "label": codes})
        with tempfile.TemporaryDirectory() as folder:
            options = setfit.TrainingArguments(
                output_dir=folder, max_steps=self.steps, save_strategy="no", show_progress_bar=False
            )
            trainer = setfit.Trainer(model=self.model, args=options, train_dataset=data)
            with torch.autocast("cpu", enabled=self.bf16, cache_enabled=False):
                trainer.train_embeddings(texts, codes.tolist())
            trainer.train_classifier(texts, codes.tolist())
        return self

    def predict_proba(self, texts):
        return self.model.predict_proba([self.prompt + text for text in texts], as_numpy=True)


def methods(encoder, arguments):
    def tfidf():
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        return make_pipeline(make_union(words, letters), LinearSVC(random_state=0))

    encode = FunctionTransformer(lambda texts: vectors(encoder, texts))
    return {
        "fastfs": lambda: FewShotClassifier(encoder, tune=TUNE),
        "fastfs-no-names": lambda: FewShotClassifier(encoder, tune=TUNE, use_names=False),
        "logistic": lambda: make_pipeline(encode, tuned_regression()),
        "tfidf": tfidf,
        "static": lambda: FewShotClassifier(arguments.signatures),
        "static-hice": lambda: FewShotClassifier(
            arguments.signatures, oov_model=arguments.oov_model
        ),
        "setfit": lambda: SetFit(arguments.setfit_steps, arguments.setfit_bf16),
    }


def calibration_error(confidence, correct, bins=15):
    """The gap between confidence and accuracy in bins of equal width, weighted by their rows."""
    places = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(places, correct - confidence)).sum() / len(correct)


def measure(model, train, test, unlabelled):
    """Accuracy, calibration error, CPU seconds to fit, and texts predicted a CPU second."""
    extra = {"unlabelled": unlabelled} if getattr(model, "oov_model", None) else {}
    fitting = timer.once(model.fit, *train, **extra).cpu_seconds
    calibrated = hasattr(model, "predict_proba")
    predict = model.predict_proba if calibrated else model.decision_function
    scores, _, predicting = timer.once(predict, test[0])
    correct = model.classes_[scores.argmax(1)] == test[1]
    error = calibration_error(scores.max(1), correct) if calibrated else np.nan
    estimate = getattr(model, "loo_accuracy_", None) or np.nan
    return correct.mean(), error, estimate, fitting, len(scores) / predicting


def seconds_after_encoding(encoder, train):
    """The median of whole calls to `fit`, with every text's vector at hand."""
    model = FewShotClassifier(encoder.with_memory(Memory()), tune=TUNE).fit(*train)
    return timer.race({"fit": lambda: model.fit(*train)}, seconds=1)["fit"].median


def main():
    parser = results.parser(__doc__)
    parser.add_argument("data", help="banking77, a folder with train.csv and test.csv, or a file")
    parser.add_argument("--methods", default="fastfs,fastfs-no-names,logistic,tfidf")
    parser.add_argument("--shots", type=int, nargs="+", default=[5, 10])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--precision", default="auto", help="of the sentence model")
    parser.add_argument("--signatures", help="for the method static: a folder from `fastfs train`")
    parser.add_argument("--oov-model", help="for static-hice, which reads all texts, unlabelled")
    parser.add_argument("--missing", action="store_true", help="test on texts with a missing word")
    parser.add_argument("--setfit-steps", type=int, default=250)
    parser.add_argument("--setfit-bf16", action="store_true", help="if the CPU has bfloat16")
    parser.add_argument("--time", action="store_true", help="one draw, with nothing cached")
    parser.add_argument("--name", help="of the data, in the table")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    (texts, labels), test = train_and_test(arguments.data)
    unlabelled = [*texts, *test[0]]
    if arguments.missing:
        rows = have_missing_words(test[0], arguments.signatures)
        test = tuple(part[rows] for part in test)
        print(f"{sum(rows):,} of {len(rows):,} test texts have a missing word")
    chosen, encoder = arguments.methods.split(","), None
    if set(chosen) - {"tfidf", "static", "static-hice", "setfit"}:
        encoder = (open_model if arguments.time else remembered)(ENCODER, arguments.precision)
        print(f"Encoder: {ENCODER} in {encoder.precision}, with tune={TUNE!r}")
    if arguments.time and encoder:
        test = tuple(part[:: max(1, len(part) // TIMED_TEXTS)] for part in test)
    table, data = [], arguments.name or arguments.data + ", with a missing word" * arguments.missing
    for name in chosen:
        for shot in arguments.shots:
            draws = []
            for seed in range(1 if arguments.time else arguments.draws):
                rows = first_rows(labels, shot, seed)
                model = methods(encoder, arguments)[name]()
                with threadpool_limits(1):
                    draws.append(measure(model, (texts[rows], labels[rows]), test, unlabelled))
            accuracy, error, estimate, seconds, rate = np.mean(draws, 0)
            each = " ".join(f"{100 * draw[0]:.1f}" for draw in draws)
            scores = [f"{100 * accuracy:.1f}", each, f"{error:.3f}", f"{100 * estimate:.1f}"]
            times = [f"{seconds:.2f}", f"{rate:,.0f}", ""]
            if arguments.time and name == "fastfs":
                times[2] = f"{seconds_after_encoding(encoder, (texts[rows], labels[rows])):.3f}"
            # SetFit caches nothing, and takes too long to run again for its time.
            timed = arguments.time or name == "setfit"
            table.append([data, name, shot, *scores, *(times if timed else [""] * len(times))])
    saved = "speed/classifiers" if arguments.time else "accuracy/classifiers"
    results.report(arguments, saved, HEADER + TIMES, table, keys=3)


if __name__ == "__main__":
    main()
