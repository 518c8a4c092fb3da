"""The sentence encoder and the classifiers.

Their alternative uses fastfs's own encoder, whose speed would otherwise hide all else.
"""

import pickle
from copy import deepcopy
from functools import partial

from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from bench.speed.surveyed import Case, labelled_texts
from fastfs import SentenceEncoder
from fastfs.classify import FewShotClassifier, MultiLabelClassifier
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL as MODEL

SKLEARN = "the encoder and scikit-learn"


def cases(large, folder):
    classes, shots, count = (40, 20, 500) if large else (4, 6, 1)
    (texts, labels), (new, _) = (
        labelled_texts(classes * shots, classes),
        labelled_texts(count, 4, seed=1),
    )
    known, asked = f"{len(texts)} examples", f"{count} text(s), {len(texts)} examples"
    encoder, peer = SentenceEncoder(), SentenceTransformer(MODEL, device="cpu")
    if not large:
        yield Case(
            "SentenceEncoder()",
            "MiniLM",
            lambda: SentenceEncoder().encode(new),
            "sentence-transformers",
            lambda: SentenceTransformer(MODEL, device="cpu").encode(new),
        )
    yield Case(
        "SentenceEncoder.encode",
        f"{len(new[:100])} text(s)",
        lambda: encoder.encode(new[:100]),
        "sentence-transformers",
        lambda: peer.encode(new[:100]),
    )

    def fit_plain(kind=LogisticRegression, y=labels):
        return kind().fit(encoder.encode(texts), y)

    def fit():
        return FewShotClassifier(encoder, tune=False).fit(texts, labels)

    model, plain, vectors = fit(), fit_plain(), encoder.encode(texts)
    predicting = SKLEARN, lambda: plain.predict_proba(encoder.encode(new))
    yield Case("fit", known, fit, SKLEARN, fit_plain)
    yield Case("predict", asked, lambda: model.predict(new), *predicting)
    yield Case("predict_proba", asked, lambda: model.predict_proba(new), *predicting)
    yield Case("score_samples", asked, lambda: model.score_samples(new), *predicting)
    yield Case("explain", asked, lambda: model.explain(new), *predicting)
    yield Case("explain_html", asked, lambda: model.explain_html(new), *predicting)
    yield Case("suggest", asked, lambda: model.suggest(new, min(count, 50)), *predicting)
    leaving_out = "RidgeClassifierCV", lambda: RidgeClassifierCV().fit(vectors, labels)
    yield Case("leave_one_out", known, model.leave_one_out, *leaving_out)
    yield Case("assess", known, model.assess, *leaving_out)
    changed, refit = deepcopy(model), lambda: LogisticRegression().fit(vectors, labels)
    yield Case(
        "partial_fit and remove_examples",
        f"1 text, {known}",
        lambda: changed.partial_fit(new[:1], labels[:1]).remove_examples(new[:1]),
        SKLEARN,
        lambda: (encoder.encode(new[:1]), refit(), refit()),
    )
    save, pickled = partial(model.save, folder / "model"), folder / "pickled"
    yield Case(
        "save",
        known,
        save,
        "pickle",
        lambda: pickled.write_bytes(pickle.dumps((plain, vectors, texts))),
    )
    save()
    yield Case(
        "load, and predict",
        asked,
        lambda: FewShotClassifier.load(folder / "model").predict(new),
        SKLEARN,
        lambda: plain.predict(SentenceEncoder().encode(new)),
    )

    several = [[label, f"group {row % 3}"] for row, label in enumerate(labels)]
    fit_each = partial(
        fit_plain,
        lambda: OneVsRestClassifier(LogisticRegression()),
        MultiLabelBinarizer().fit_transform(several),
    )
    multi, each = MultiLabelClassifier(encoder, tune=False).fit(texts, several), fit_each()
    yield Case(
        "multi-label fit",
        known,
        lambda: MultiLabelClassifier(encoder, tune=False).fit(texts, several),
        SKLEARN,
        fit_each,
    )
    yield Case(
        "multi-label predict",
        asked,
        lambda: multi.predict(new),
        SKLEARN,
        lambda: each.predict(encoder.encode(new)),
    )
