"""A folder that is handed on: the same answers, offline, without texts or local paths."""

import json
import shutil

import numpy as np
import pytest
from fewshot_toy import FIXTURES, SENTENCE_MODEL, NamedBagOfWords, topic_tickets
from stand_in_hub import sentence_model
from typer.testing import CliRunner

from fastfs import FewShotClassifier, InputError, MultiLabelClassifier
from fastfs.classify import digests, load_classifier
from fastfs.classify.saving.encoders import forget_place
from fastfs.cli import app

TEXTS, LABELS = topic_tickets(3)
TEXTS[0] += " secret4111"
NEW = [*topic_tickets(2, seed=1)[0], "", "secret4111 topic11word0"]
POOL = [f"{text} private" for text in topic_tickets(10, seed=2)[0]]


def contents(folder, but="encoder-"):
    files = [path for path in folder.rglob("*") if path.is_file() and but not in str(path)]
    return b"".join(map(type(folder).read_bytes, files))


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("static", [False, True])
def test_an_export_answers_alike_and_holds_nothing_private(static, several, signatures, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    if static:
        vectors = shutil.copy(signatures.parent / "vectors.txt", parts)
        sources = {"encoder": shutil.copytree(signatures, parts / "sig"), "vectors": vectors}
    else:
        sources = {"encoder": (model := sentence_model(parts / "sentences"))}
        config = json.loads((model / "config.json").read_text()) | {"_name_or_path": str(model)}
        (model / "config.json").write_text(json.dumps(config))
        notes = {"cache_dir": str(parts), "source": {"folders": [str(parts)]}}
        path = model / "tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | notes))
    kind = MultiLabelClassifier if several else FewShotClassifier
    fitted = kind(**sources) if several else kind(**sources, false_alarms=0.2, declined="none")
    labels = [[each] for each in LABELS] if several else LABELS
    fitted.fit(TEXTS, labels, names={"kiwi": "topic13word0 confidential"}, unlabelled=POOL)
    fitted.export(tmp_path / "a")
    expected, answers = fitted.predict_proba(NEW), list(fitted.predict(NEW))
    shutil.rmtree(parts)

    load_classifier((tmp_path / "a").rename(tmp_path / "b")).export(tmp_path / "c")
    shutil.rmtree(tmp_path / "b")
    loaded = load_classifier(tmp_path / "c")
    np.testing.assert_allclose(loaded.predict_proba(NEW), expected, atol=1e-6 if several else 0)
    assert list(loaded.predict(NEW)) == answers
    assert len(loaded.explain(NEW, neighbours=0)) == len(NEW) and loaded.assess(TEXTS, labels)
    stored = contents(tmp_path / "c")
    assert not [
        each for each in (b"secre", b"priva", b"confi", b"topic", b"fille") if each in stored
    ]
    assert str(tmp_path).encode() not in contents(tmp_path / "c", but="\0")


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.partial_fit(["a"], ["apple"]),
        lambda model: model.remove_examples(labels=["apple"]),
        lambda model: model.list_examples(),
        lambda model: model.leave_one_out(),
        lambda model: model.assess(),
        lambda model: model.explain(["a"]),
        lambda model: model.suggest(["a"], 1),
        lambda model: model.save("never"),
    ],
)
def test_what_needs_the_examples_says_so(call, tmp_path):
    FewShotClassifier(NamedBagOfWords()).fit(TEXTS, LABELS).export(tmp_path)
    with pytest.raises(InputError, match="an exported classifier has none"):
        call(FewShotClassifier.load(tmp_path, encoder=NamedBagOfWords()))


def test_a_number_in_one_example_cannot_be_guessed_from_the_ngrams(tmp_path):
    MultiLabelClassifier(NamedBagOfWords()).fit(TEXTS, [[each] for each in LABELS]).export(tmp_path)
    head = load_classifier(tmp_path, encoder=NamedBagOfWords())._model.head
    assert digests.find(head.ngrams, ["4111", "t411", "111 ", "topic"])[0].tolist() == [3]


def test_a_prompt_that_looks_like_a_path_is_exported(tmp_path):
    model = sentence_model(tmp_path / "sentences")
    settings = {"prompts": {"query": "/ topic11word0 "}, "default_prompt_name": "query"}
    (model / "config_sentence_transformers.json").write_text(json.dumps(settings))
    fitted = FewShotClassifier(model).fit(TEXTS, LABELS)
    fitted.export(tmp_path / "shipped")
    found = load_classifier(tmp_path / "shipped").predict_proba(NEW)
    np.testing.assert_array_equal(found, fitted.predict_proba(NEW))


def test_an_adapter_of_a_local_model_is_not_exported(tmp_path):
    adapter = tmp_path / "adapter_config.json"
    adapter.write_text(json.dumps({"base_model_name_or_path": str(tmp_path / "base")}))
    record = {"kind": "sentences", "name": str(tmp_path)}
    with pytest.raises(InputError, match="merge the two"):
        forget_place(record, {adapter.name: adapter}, tmp_path / "scratch")


def test_an_export_replaces_only_an_export(tmp_path):
    fitted = FewShotClassifier(SENTENCE_MODEL).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "model")
    before = contents(tmp_path)
    for taken in (tmp_path / "model", tmp_path):
        with pytest.raises(InputError, match="holds a model or other files"):
            fitted.export(taken)
    assert contents(tmp_path) == before
    for _ in range(2):
        command = ["export", str(tmp_path / "model"), "--out", str(tmp_path / "shipped")]
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    with pytest.raises(InputError, match="would replace"):
        fitted.save(tmp_path / "shipped")
    shutil.rmtree(next((tmp_path / "shipped").glob("encoder-*")))
    with pytest.raises(InputError, match="the copy of its encoder is missing"):
        load_classifier(tmp_path / "shipped")


@pytest.mark.parametrize(
    "name", ["export-labels-v1", "export-static-v1", "static-labels-v4", "sentences-v4"]
)
def test_stored_formats_still_load(name):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    moved = {"encoder": SENTENCE_MODEL}
    if "static" in name:
        moved = {"vectors": FIXTURES / "vectors.txt"}
    if name == "export-static-v1":
        moved = {"vectors": FIXTURES.parents[1] / "oov/fixtures/model-v1/vectors"}
    found = load_classifier(FIXTURES / name, **moved).predict_proba(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)
