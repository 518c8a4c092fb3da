"""Bundles, which fastfs 0.1.0 saved with their encoder, and work that is not done twice."""

import json
import pickle
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bundling import bundle
from fewshot_toy import FIXTURES, NamedBagOfWords, tickets, topic_tickets
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from stand_in_hub import sentence_model

from fastfs import FewShotClassifier, InputError
from fastfs.classify import edit_classifier
from fastfs.locks import locked
from fastfs.text import open_vectors
from fastfs.text.vectors import indexed
from fastfs.text.vectors.word2vec import VectorFile

TEXTS, LABELS = topic_tickets(3)


def copies(folder):
    return sorted(path.name for path in folder.glob("encoder-*"))


def test_a_bundle_that_the_first_release_wrote_opens_and_stays_whole(tmp_path):
    expected = json.loads((FIXTURES / "bundle-v3" / "expected.json").read_text())
    FewShotClassifier.load(FIXTURES / "bundle-v3").save(tmp_path)
    assert copies(tmp_path) == copies(FIXTURES / "bundle-v3") != []
    for folder in (FIXTURES / "bundle-v3", tmp_path):
        found = FewShotClassifier.load(folder).predict_proba(expected["texts"])
        np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)


def test_an_edit_holds_the_lock_and_is_saved_unless_it_fails(tmp_path):
    def is_free():
        with locked(tmp_path, wait=False) as taken:
            return taken

    encoder = NamedBagOfWords()
    FewShotClassifier(encoder).fit(TEXTS, LABELS).save(tmp_path)
    with edit_classifier(tmp_path, encoder=encoder) as classifier, ThreadPoolExecutor(1) as other:
        classifier.partial_fit(["topic13word0"], ["kept"])
        assert not other.submit(is_free).result()
    with pytest.raises(ZeroDivisionError), edit_classifier(tmp_path, encoder=encoder) as classifier:
        classifier.partial_fit(["topic14word0"], ["lost"])
        raise ZeroDivisionError
    classes = FewShotClassifier.load(tmp_path, encoder=encoder).classes_
    assert {*classes} == {*LABELS, "kept"}


def test_a_bundled_sentence_model_moves_with_its_folder(tmp_path):
    model = sentence_model(tmp_path / "sentences")
    fitted = FewShotClassifier(model).fit(TEXTS, LABELS)
    bundle(fitted, tmp_path / "a")
    expected = fitted.predict_proba(TEXTS)
    shutil.rmtree(model)
    loaded = FewShotClassifier.load((tmp_path / "a").rename(tmp_path / "b"))
    assert (loaded.predict_proba(TEXTS) == expected).all()
    assert (clone(loaded).fit(TEXTS, LABELS).predict_proba(TEXTS) == expected).all()

    loaded.partial_fit(["topic13word0"], ["new"]).save(tmp_path / "c")
    shutil.rmtree(tmp_path / "b")
    assert "new" in FewShotClassifier.load(tmp_path / "c").classes_
    (tmp_path / "c" / copies(tmp_path / "c")[0] / "1_Pooling/config.json").write_text("{}")
    with pytest.raises(InputError, match="is damaged; copy it again"):
        FewShotClassifier.load(tmp_path / "c")


def test_a_copy_stays_while_a_classifier_in_the_folder_uses_it(tmp_path):
    folder, counts = tmp_path / "model", []
    for scale in (1, 2, 3):
        model = sentence_model(tmp_path / "sentences", scale)
        bundle(FewShotClassifier(model).fit(TEXTS, LABELS), folder)
        shutil.rmtree(model)
        counts.append(len(copies(folder)))
    assert counts == [1, 2, 2]
    assert FewShotClassifier.load(folder / "previous").score(TEXTS, LABELS) > 0.5


def test_bundled_word_vectors(signatures, tmp_path):
    vectors = shutil.copy(signatures.parent / "vectors.txt", tmp_path)
    fitted = FewShotClassifier(signatures, vectors=vectors).fit(TEXTS, LABELS)
    bundle(fitted, tmp_path / "a")
    (tmp_path / "vectors.txt").unlink()
    FewShotClassifier.load((tmp_path / "a").rename(tmp_path / "b")).save(tmp_path / "c")
    shutil.rmtree(tmp_path / "b")
    loaded = FewShotClassifier.load(tmp_path / "c")
    assert (loaded.predict_proba(TEXTS) == fitted.predict_proba(TEXTS)).all()


def test_cross_validation_encodes_each_text_once():
    seen = Counter()

    class Counting(NamedBagOfWords):
        def encode(self, texts):
            seen.update(texts)
            return super().encode(texts)

    class Reversed(Counting):
        fingerprint = "2"

        def encode(self, texts):
            return super().encode([text[::-1] for text in texts])

    texts, labels = tickets(["apple", "mango", "zebra"], 6, noise=6)
    scores = cross_val_score(make_pipeline(FewShotClassifier(Counting())), texts, labels, cv=3)
    assert {*seen.values()} == {1} and {*texts} <= {*seen}
    Counting.fingerprint = None  # then nothing tells it from another encoder
    assert (cross_val_score(FewShotClassifier(Counting()), texts, labels, cv=3) == scores).all()
    assert seen[texts[0]] == 4

    seen.clear()
    Counting.fingerprint = "1"
    grid = {"encoder": [Counting(), Reversed()], "use_names": [True, False]}
    best = GridSearchCV(FewShotClassifier(), grid, cv=2).fit(texts, labels).best_estimator_
    assert seen[texts[0]] == seen[texts[0][::-1]] == 1 == max(seen.values())
    assert best.report_.encoder == "bag of words"


def test_a_clone_is_pickled_and_saved_like_any_other(tmp_path):
    fitted = clone(FewShotClassifier(sentence_model(tmp_path / "sentences"))).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "model")
    for again in (pickle.loads(pickle.dumps(fitted)), FewShotClassifier.load(tmp_path / "model")):
        np.testing.assert_allclose(again.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


@pytest.mark.parametrize("large", [False, True])
def test_a_vector_file_is_read_once(signatures, tmp_path, monkeypatch, large):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path))
    monkeypatch.setattr(indexed, "_KEPT_FROM_BYTES", 0 if large else 2**40)
    fitted = FewShotClassifier(signatures).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "model")
    again = pickle.loads(pickle.dumps(fitted))
    expected = again.predict_proba(["topic3word1 filler2"])
    monkeypatch.setattr(VectorFile, "_text_rows", None)
    model = FewShotClassifier.load(tmp_path / "model") if large else fitted
    assert (model.predict_proba(["topic3word1 filler2"]) == expected).all()
    assert len([*tmp_path.glob("indexes/*.sqlite")]) == large


@pytest.mark.parametrize("form", ["text", "damaged", "folder", "no cache"])
def test_the_index_finds_what_a_pass_through_the_file_does(tmp_path, monkeypatch, form):
    monkeypatch.setattr(indexed, "_KEPT_FROM_BYTES", 0)
    lines = ["Cat 1 1", "cat 2 2", "DOG 3 3", "Dog 4 4", "new york 5 5", " pad 6 6", "cat 7 7"]
    lines[1:1] = ["unused 1"] if form == "damaged" else []
    (path := tmp_path / "vectors.txt").write_text("\n".join(lines), "utf-8")
    if form == "folder":
        open_vectors(path).load().save(path := tmp_path / "folder")
    cache = path / "cache" if form == "no cache" else tmp_path / "cache"
    words = ["cat", "Cat", "CAT", "dog", "Dog", "New York", "pad", "new", "absent", "\ud800"]
    source = indexed.indexed(open_vectors(path), cache)
    source.lookup(["dog"])
    table, _ = source.lookup(words)
    assert table[:, 0].tolist() == [2, 1, 1, 3, 4, 5, 6, 0, 0, 0]
    assert table.equal(open_vectors(path).lookup(words)[0])
