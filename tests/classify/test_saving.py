import json
import shutil
import tempfile

import numpy as np
import pytest
from fewshot_toy import FIXTURES, SENTENCE_MODEL, BagOfWords, NamedBagOfWords, topic_tickets
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sklearn.base import clone

from fastfs import FewShotClassifier, InputError, MultiLabelClassifier, SentenceEncoder
from fastfs.classify import load_classifier, saving
from fastfs.classify.saving.format import VERSIONS

TEXTS, LABELS = topic_tickets(4)
NEW = topic_tickets(3, seed=1, labels=("zebra", "apple", "mango", "kiwi"))


@pytest.fixture(params=["sentences", "static"])
def encoder(request, signatures):
    return SENTENCE_MODEL if request.param == "sentences" else signatures


def test_a_reloaded_classifier_predicts_and_grows_as_the_original(encoder, tmp_path):
    model = FewShotClassifier(encoder, threshold=0.1).fit(TEXTS, LABELS, names={"apple": "filler1"})
    model.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = FewShotClassifier.load(tmp_path)
    assert loaded.classes_.tolist() == ["apple", "mango", "zebra"] and loaded.threshold == 0.1
    assert loaded.predict(TEXTS).tolist() == LABELS and loaded.loo_accuracy_ == model.loo_accuracy_
    np.testing.assert_array_equal(loaded.predict_proba(NEW[0]), model.predict_proba(NEW[0]))
    assert loaded.explain(NEW[0]) == model.explain(NEW[0])

    whole = clone(loaded).fit(TEXTS + NEW[0], LABELS + NEW[1], names={"apple": "filler1"})
    grown = loaded.partial_fit(*NEW).predict_proba(NEW[0])
    np.testing.assert_allclose(grown, whole.predict_proba(NEW[0]), atol=1e-5)


def test_numbers_stay_numbers(signatures, tmp_path):
    texts, labels = topic_tickets(3, labels=np.array([10, 9, 100]))
    FewShotClassifier(signatures).fit(texts, labels, names={np.int64(9): "nine"}).save(tmp_path)
    assert FewShotClassifier.load(tmp_path).predict(texts).tolist() == labels


@pytest.mark.parametrize(
    ("kind", "moved"),
    [("sentences", {"encoder": SENTENCE_MODEL}), ("static", {"vectors": FIXTURES / "vectors.txt"})],
)
def test_format_version_1_still_loads(kind, moved):
    expected = json.loads((FIXTURES / "probabilities.json").read_text())
    model = FewShotClassifier.load(FIXTURES / f"{kind}-v1", **moved)
    np.testing.assert_allclose(model.predict_proba(expected["texts"]), expected[kind], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "vectors"),
    [("filled", FIXTURES.parents[1] / "oov/fixtures/model-v1/vectors"), ("pieces", SENTENCE_MODEL)],
)
def test_version_1_with_inferred_words_or_a_token_table_still_loads(kind, vectors):
    expected = json.loads((FIXTURES / f"{kind}-v1" / "expected.json").read_text())
    model = FewShotClassifier.load(FIXTURES / f"{kind}-v1", vectors=vectors)
    found = model.predict_proba(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)


WORDS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8).filter(str.strip)
LABEL_KINDS = st.sampled_from([st.text('ab"é,\\😀', min_size=1), st.integers(-(2**62), 2**62)])
CLASSES = LABEL_KINDS.flatmap(lambda kind: st.lists(kind, min_size=2, max_size=4, unique=True))


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.data(), CLASSES, st.floats(0, 1), st.sampled_from([None, True, False]))
def test_any_classifier_is_read_as_it_was_written(data, classes, threshold, use_names):
    labels = classes + data.draw(st.lists(st.sampled_from(classes), max_size=6))
    texts = [data.draw(WORDS) for _ in labels]
    model = FewShotClassifier(NamedBagOfWords(), threshold=threshold, use_names=use_names)
    model.set_params(declined=data.draw(st.sampled_from([None, *classes])))
    model.fit(texts, labels, names={classes[0]: "a " + data.draw(WORDS)})
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        loaded = FewShotClassifier.load(folder, encoder=model.encoder)
    assert loaded.get_params() == model.get_params()
    assert loaded.explain(texts, neighbours=99) == model.explain(texts, neighbours=99)
    for each in (model, loaded):
        each.partial_fit(["one more"], classes[:1])
    np.testing.assert_array_equal(loaded.predict_proba(texts), model.predict_proba(texts))


def test_other_vectors_and_other_encoders_are_refused(signatures, tmp_path):
    with pytest.raises(InputError, match="fingerprint"):
        FewShotClassifier.load(FIXTURES / "static-v1", vectors=signatures.parent / "vectors.txt")

    other = shutil.copytree(SENTENCE_MODEL, tmp_path / "other")
    tokenizer = other / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"topic', '"other'))
    with pytest.raises(InputError, match="tokenizer or pooling has changed"):
        FewShotClassifier.load(FIXTURES / "sentences-v1", encoder=other)
    weights = load_file(SENTENCE_MODEL / "model.safetensors")
    save_file({name: 2 * value for name, value in weights.items()}, other / "model.safetensors")
    with pytest.raises(InputError, match="fingerprint"):
        FewShotClassifier.load(FIXTURES / "sentences-v1", encoder=other)


def test_the_signature_model_is_neither_needed_later_nor_replaced(signatures, tmp_path):
    copy = shutil.copytree(signatures, tmp_path / "signatures")
    model = FewShotClassifier(copy).fit(TEXTS, LABELS)
    with pytest.raises(InputError, match="would replace"):
        model.save(copy)
    with pytest.raises(InputError, match="holds no classifier"):
        FewShotClassifier.load(copy)
    model.save(tmp_path / "model")
    shutil.rmtree(copy)
    assert FewShotClassifier.load(tmp_path / "model").partial_fit(*NEW).score(*NEW) == 1


@pytest.mark.parametrize("edit", [('"apple"', '"zulu"'), ('"gamma"', '"gama"')])
def test_an_edited_config_is_refused(tmp_path, edit):
    config = shutil.copytree(FIXTURES / "static-v1", tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace(*edit))
    with pytest.raises(InputError, match="is damaged"):
        FewShotClassifier.load(config.parent, vectors=FIXTURES / "vectors.txt")


def places(value, path=()):
    """The keys that lead to each part of a JSON value."""
    parts = value.items() if isinstance(value, dict) else ()
    parts = enumerate(value) if isinstance(value, list) else parts
    for key, part in parts:
        yield (*path, key)
        yield from places(part, (*path, key))


@pytest.mark.parametrize("kind", ["static", "own", "pool", "labels"])
def test_any_edit_gives_a_message_or_a_working_classifier(kind, signatures, tmp_path):
    own = None if kind == "static" else NamedBagOfWords()
    model, labels = FewShotClassifier(own or signatures, declined="other"), LABELS
    if kind == "labels":
        model, labels = MultiLabelClassifier(own), [[each] for each in LABELS]
    pool = topic_tickets(10, seed=2)[0] if kind == "pool" else None
    model.partial_fit(TEXTS, labels, ["kiwi"], names={"apple": "filler1"}, unlabelled=pool)
    model.save(tmp_path)
    assert not pool or model.report_.pool.used
    written, refused = (tmp_path / "config.json").read_text(), set()
    for *parents, key in places(json.loads(written)):
        for value in (None, True, 0, -1, 1e300, float("nan"), "", "/absent", [], {"a": 1}, ...):
            part = config = json.loads(written)
            for parent in parents:
                part = part[parent]
            part[key] = value
            if value is ...:
                del part[key]
            (tmp_path / "config.json").write_text(json.dumps(config))
            try:
                loaded = load_classifier(tmp_path, encoder=own)
            except InputError:
                refused.add((key, str(value)))
            else:
                total = loaded.predict_proba(TEXTS[:1]).sum()
                assert np.isfinite(total) if kind == "labels" else total == pytest.approx(1, 1e-7)
                assert len(loaded.predict([""])) == 1
    assert {("temperature", "0"), ("gamma", "nan"), ("threshold", "-1")} <= refused


@pytest.mark.parametrize("options", [{"hidden": 5}, {"hidden": "4"}, {"hidden": 4, "colour": 1}])
def test_options_that_do_not_fit_the_weights_are_refused(tmp_path, options):
    path = shutil.copytree(FIXTURES / "static-v1", tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    config["encoder"]["options"] = options
    path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="do not fit the weights"):
        FewShotClassifier.load(path.parent, vectors=FIXTURES / "vectors.txt")


def test_format_version_2_still_loads():
    expected = json.loads((FIXTURES / "sentences-v2" / "expected.json").read_text())
    model = FewShotClassifier.load(FIXTURES / "sentences-v2", encoder=SENTENCE_MODEL)
    found = model.predict_proba(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)
    assert model.classes_.tolist() == ["apple", "kiwi", "mango", "zebra"]
    assert model.predict([""]).tolist() == ["unsure"]
    assert model._model.encoder.fingerprint == expected["fingerprint"]


@pytest.mark.parametrize("kind", ["pool", "labels"])
def test_format_version_3_still_loads(kind):
    expected = json.loads((FIXTURES / f"{kind}-v3" / "expected.json").read_text())
    model = load_classifier(FIXTURES / f"{kind}-v3", encoder=SENTENCE_MODEL)
    found = model.predict_proba(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(model.leave_one_out().probabilities, expected["left_out"], atol=1e-5)
    assert list(model.predict(expected["texts"])) == expected["labels"]
    assert model.report_.described == ["kiwi"]
    assert model.partial_fit([], []).report_.pool.texts == 40


def test_an_encoder_of_ones_own_must_be_given_again(tmp_path):
    FewShotClassifier(NamedBagOfWords()).fit(TEXTS, LABELS).save(tmp_path)
    with pytest.raises(InputError, match="an encoder of your own, 'bag of words'"):
        FewShotClassifier.load(tmp_path)


def test_an_encoder_with_no_identity_cannot_be_saved(tmp_path):
    with pytest.raises(InputError, match="hub name or a folder"):
        FewShotClassifier(BagOfWords()).fit(TEXTS, LABELS).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("several", [False, True])
def test_a_long_text_is_read_whole_unless_it_was_saved_otherwise(encoder, several, tmp_path):
    long = ["filler1 " * 600 + f"topic{topic}word0 " * 50 for topic in (10, 11)]
    kind = MultiLabelClassifier if several else FewShotClassifier
    labels = [[each] for each in LABELS] if several else LABELS
    for options in [{}] if several else [{}, {"long": "truncate"}]:
        kind(encoder, **options).fit(TEXTS, labels).save(tmp_path)
        loaded = load_classifier(tmp_path)
        assert np.array_equal(*loaded.predict_proba(long)) == bool(options)
        assert loaded.long == options.get("long", "mean")


@pytest.mark.parametrize("long", ["mean", "truncate"])
def test_the_classifier_decides_how_an_encoder_object_reads_a_long_text(long, tmp_path):
    texts = ["filler1 " * 600 + f"topic{topic}word0 " * 50 for topic in (10, 11)]
    expected = FewShotClassifier(SENTENCE_MODEL, long=long).fit(TEXTS, LABELS).predict_proba(texts)
    given = SentenceEncoder(SENTENCE_MODEL, long={"mean": "truncate", "truncate": "mean"}[long])
    fitted = FewShotClassifier(given, long=long).fit(TEXTS, LABELS)
    fitted.save(tmp_path)
    again = load_classifier(tmp_path, encoder=given)
    for each in (fitted, load_classifier(tmp_path), again, clone(again).fit(TEXTS, LABELS)):
        np.testing.assert_allclose(each.predict_proba(texts), expected, atol=1e-6)
    assert given.long != long
    assert FewShotClassifier(BagOfWords(), long=long).fit(TEXTS, LABELS).score(TEXTS, LABELS) == 1


@pytest.mark.parametrize("name", ["static-v1", "sentences-v2", "labels-v3"])
def test_an_earlier_classifier_still_reads_only_the_start(name):
    moved = {"vectors": FIXTURES / "vectors.txt"} if "static" in name else {}
    model = load_classifier(FIXTURES / name, **moved or {"encoder": SENTENCE_MODEL})
    long = ["filler1 " * 600 + f"topic{topic}word0 " * 50 for topic in (10, 11)]
    np.testing.assert_allclose(*model.predict_proba(long), atol=1e-6)
    assert model.long == "truncate"


def test_added_labels_join_the_stored_classes_whatever_their_case(tmp_path):
    FewShotClassifier(NamedBagOfWords()).fit(TEXTS, LABELS).save(tmp_path)
    config = tmp_path / "config.json"  # fastfs 0.1.0 kept such twins apart
    config.write_text(config.read_text().replace('"apple"', '"Mango"'))
    model = FewShotClassifier.load(tmp_path, encoder=NamedBagOfWords())
    model.partial_fit(["a", "b", "c"], ["ZEBRA", "Mango", "mango"])
    assert model.classes_.tolist() == ["Mango", "mango", "zebra"]
    assert model.report_.class_sizes == [5, 5, 5]
    with pytest.raises(InputError, match="could be any of the classes"):
        model.partial_fit(["d"], ["MANGO"])


def test_an_earlier_classifier_whose_vectors_were_misread_is_fitted_again(tmp_path, monkeypatch):
    expected = FewShotClassifier(SENTENCE_MODEL).fit(TEXTS, LABELS).predict_proba(NEW[0])
    with monkeypatch.context() as patch:
        encode = SentenceEncoder.encode
        patch.setattr(SentenceEncoder, "encode", lambda self, texts: -encode(self, texts))
        patch.setitem(VERSIONS, saving.KIND, 3)
        FewShotClassifier(SENTENCE_MODEL).fit(TEXTS, LABELS).save(tmp_path)
    np.testing.assert_allclose(load_classifier(tmp_path).predict_proba(NEW[0]), expected, atol=1e-5)
