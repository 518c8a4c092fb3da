import json
import shutil

import numpy as np
import oov_toy as toy
import pytest
from bundling import bundle
from fewshot_toy import FIXTURES, topic_tickets, train_signatures
from typer.testing import CliRunner

from fastfs import FewShotClassifier, InputError
from fastfs.cli import app

JARGON = ["zorb", "blick", "quux"]  # of topics 0, 1 and 2
TEXTS = [" ".join(toy.sentence(topic % 3, np.random.default_rng(topic))) for topic in range(12)]
LABELS = [0, 1, 2] * 4
UNLABELLED = [use for topic, word in enumerate(JARGON) for use in toy.uses(word, topic)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A HiCE model, and a signature model on its vectors, of data with a missing word a class."""
    home, random = tmp_path_factory.mktemp("missing"), np.random.default_rng(0)
    toy.trained().save(home / "hice")
    shutil.copytree(home / "hice" / "vectors", home / "vectors")
    with open(home / "data.jsonl", "w") as file:
        for row in range(15 * 16):
            label = row % 15
            words = [*toy.sentence(label % 5, random, 6 * (row % 2)), f"jargon{label}"]
            print(json.dumps({"text": " ".join(words), "label": label}), file=file)
    parts = {"train": [*range(5)], "val": [*range(5, 10)], "test": [*range(10, 15)]}
    (home / "splits.json").write_text(json.dumps(parts))
    train_signatures(home, "vectors")
    return home


def run(line):
    return json.loads(CliRunner().invoke(app, f"{line} --json", catch_exceptions=False).stdout)


def test_words_from_unlabelled_text_are_kept_with_the_classifier(home, tmp_path):
    plain = FewShotClassifier(home / "signatures").fit(TEXTS, LABELS)
    np.testing.assert_allclose(plain.predict_proba(JARGON), 1 / 3)
    hice = shutil.copytree(home / "hice", tmp_path / "hice")
    model = FewShotClassifier(home / "signatures", oov_model=hice)
    model.fit(TEXTS, LABELS, unlabelled=UNLABELLED[:6])
    model.partial_fit([], [], unlabelled=UNLABELLED[6:]).save(tmp_path / "model")
    shutil.rmtree(hice)
    assert FewShotClassifier.load(tmp_path / "model").predict(JARGON).tolist() == [0, 1, 2]


def test_additions_infer_the_words_that_one_fit_would(home, tmp_path):
    texts = [f"{text} {JARGON[label]}" for text, label in zip(TEXTS, LABELS, strict=True)]
    model = FewShotClassifier(home / "signatures", oov_model=home / "hice")
    expected = model.fit(texts, LABELS, unlabelled=UNLABELLED).predict_proba(JARGON)
    assert model.report_.pool.used == 0
    model.fit(texts[:3], LABELS[:3], unlabelled=UNLABELLED[:5]).save(tmp_path)
    grown = FewShotClassifier.load(tmp_path)
    grown.partial_fit(texts[3:], LABELS[3:], unlabelled=UNLABELLED[5:])
    np.testing.assert_array_equal(grown.predict_proba(JARGON), expected)


def test_words_that_version_1_inferred_outlive_additions(home, tmp_path):
    vectors = FIXTURES.parents[1] / "oov/fixtures/model-v1/vectors"
    model = FewShotClassifier.load(FIXTURES / "filled-v1", vectors=vectors)
    before = model._model.encoder.vectors.inferred
    model.set_params(oov_model=vectors.parent).save(tmp_path)
    model = FewShotClassifier.load(tmp_path)
    model.partial_fit([f"{TEXTS[0]} {before.words[0]} newword"], model.classes_[:1])
    after = model._model.encoder.vectors.inferred
    assert after.words[: len(before)] == before.words and "newword" in after.words
    np.testing.assert_array_equal(after.table[: len(before)], before.table)


def test_fit_reads_unlabelled_files(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{text},{label}" for text, label in zip(TEXTS, LABELS, strict=True))
    (tmp_path / "a.csv").write_text("\n".join(["note,label", *rows]))
    (tmp_path / "b.csv").write_text("\n".join(["note", *UNLABELLED[:4]]))
    (tmp_path / "c.txt").write_text("\n".join(UNLABELLED[4:]))
    report = run(
        f"fit a.csv --out m --text-column note --encoder {home}/signatures "
        f"--oov-model {home}/hice --unlabelled b.csv --unlabelled c.txt"
    )
    assert report["inferred_words"] == 3


def test_mistakes_are_named(home, signatures):
    with pytest.raises(InputError, match="infers words for other vectors"):
        FewShotClassifier(signatures, oov_model=home / "hice").fit(*topic_tickets(2))


def test_train_and_eval_fill_in_the_datas_words(home, monkeypatch):
    monkeypatch.chdir(home)
    plain, filled = (
        run(f"eval signatures data.jsonl --episodes 20 {option}")
        for option in ("", "--oov-model hice")
    )
    assert "oov" not in plain["vectors"] and filled["vectors"]["oov"]["words"] == 15
    assert filled["accuracy"] > plain["accuracy"] + 0.2  # half the texts are one missing word
    train = "train data.jsonl --splits splits.json --query 10 --max-steps 5 --episodes 20 --out m"
    trained = run(f"{train} --vectors vectors --oov-model hice")
    assert trained["vectors"] == filled["vectors"]
    assert run("eval m data.jsonl --episodes 20") == trained
    with pytest.raises(InputError, match="give them with `vectors=`"):
        run(f"{train}2 --oov-model hice")


def test_a_bundle_holds_the_vectors_and_the_oov_model(home, tmp_path):
    parts = tmp_path / "parts"
    for name in ("hice", "vectors"):
        shutil.copytree(home / name, parts / name)
    model = FewShotClassifier(
        home / "signatures", vectors=parts / "vectors", oov_model=parts / "hice"
    )
    bundle(model.fit(TEXTS, LABELS, unlabelled=UNLABELLED[:4]), tmp_path / "a")
    shutil.rmtree(parts)
    loaded = FewShotClassifier.load((tmp_path / "a").rename(tmp_path / "b"))
    loaded.partial_fit([], [], unlabelled=UNLABELLED[4:]).save(tmp_path / "b")
    again = FewShotClassifier.load((tmp_path / "b").rename(tmp_path / "c")).partial_fit([], [])
    assert again.predict(JARGON).tolist() == [0, 1, 2]


def test_an_export_knows_the_inferred_words_without_spelling_them(home, tmp_path):
    model = FewShotClassifier(home / "signatures", oov_model=home / "hice")
    model.fit(TEXTS, LABELS, unlabelled=UNLABELLED).export(tmp_path)
    loaded = FewShotClassifier.load(tmp_path)
    assert loaded.predict(JARGON).tolist() == [0, 1, 2] and loaded.oov_model is None
    assert (loaded.predict_proba(UNLABELLED) == model.predict_proba(UNLABELLED)).all()
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not [word for word in (*JARGON, "jargon", str(home)) if word.encode() in stored]
