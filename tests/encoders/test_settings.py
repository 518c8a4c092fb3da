"""Precision, prompts and long texts on both paths, and what is recorded of them."""

import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fewshot_toy import FIXTURES, SENTENCE_MODEL
from sentence_toy import TEXTS, add_modules, change_json, library_vectors
from topics import write_topics

from fastfs import FewShotClassifier, InputError, SentenceEncoder, compare, text
from fastfs.classify import Task, TrainedModel
from fastfs.encoders.cache import sentence_vectors
from fastfs.encoders.native import model as native
from fastfs.episodes import Schedule

LABELS = [row % 2 for row in range(len(TEXTS))]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))


@pytest.fixture(params=["native", "sentence-transformers"])
def either(request, folder):
    """A normalising model that reads 16 tokens, on each path."""
    add_modules(folder, after=["Normalize"])
    change_json(folder / "sentence_bert_config.json", max_seq_length=16)
    prompts = {"prompts": {"ask": "q: ", "say": "s: "}, "default_prompt_name": None}
    change_json(folder / "config_sentence_transformers.json", **prompts)
    change_json(folder / "config.json", hidden_act="gelu" if request.param == "native" else "relu")
    assert SentenceEncoder(folder).runs_on.startswith(request.param)
    return folder


@pytest.fixture
def int8_by_default(monkeypatch):
    monkeypatch.setattr(native.NativeModel, "_choose", lambda self: self._build("int8"))


def test_prompts_by_name_by_text_and_by_default(either):
    change_json(either / "config_sentence_transformers.json", default_prompt_name="say")
    for prompt, meant in {
        "ask": "q: ",
        "query": "",
        "my own ": "my own ",
        "": "",
        None: "s: ",
    }.items():
        found = SentenceEncoder(either, prompt=prompt).encode(TEXTS)
        torch.testing.assert_close(found, library_vectors(either, prompt=meant))


def test_cut_texts_are_counted_and_reported_once(either, caplog):
    encoder = SentenceEncoder(either)
    encoder.encode(["a " * 14, "half \ud83d"])
    assert encoder.truncated == 0 and "tokens" not in caplog.text
    encoder.encode(["a " * 15, "a " * 15, "a"])
    encoder.encode([" " * 10**4 + "a", "a " * 10**4])
    assert encoder.truncated == 3 and caplog.text.count("first 16 tokens") == 1


def test_a_long_text_is_the_mean_of_its_windows(either):
    whole, cutting = SentenceEncoder(either, long="mean"), SentenceEncoder(either)
    parts = ["a b c d e f g ", "h i j k l m n ", "o p q r s t u"]
    found = whole.encode(["a " * 14, "".join(parts), ""])
    torch.testing.assert_close(found[::2], cutting.encode(["a " * 14, ""]))
    torch.testing.assert_close(found[1], F.normalize(cutting.encode(parts).mean(0), dim=0))
    assert whole.truncated == 0 and whole.encode([]).shape == (0, 24)


@pytest.mark.parametrize("long", ["truncate", "mean"])
def test_a_prompt_must_leave_room_for_the_text(either, long):
    with pytest.raises(InputError, match="the prompt leaves none"):
        SentenceEncoder(either, prompt="a " * 14, long=long)


def test_windows_make_room_for_a_long_prompt(either):
    encoder = SentenceEncoder(either, prompt="a " * 10, long="mean")
    first, second = encoder.encode(["b c d e f g h i", "b c d e f g h j"])
    assert not torch.allclose(first, second) and encoder.truncated == 0


@pytest.mark.parametrize("long", ["truncate", "mean"])
def test_padding_hides_no_word(either, long):
    texts = ["a" + " " * 9000 + "b c", "\n" * 9000 + "a " * 30, "a" + "\0" * 9000 + "b"]
    encoder = SentenceEncoder(either, long=long)
    torch.testing.assert_close(encoder.encode(texts), encoder.encode(["a b c", "a " * 30, "ab"]))


def test_texts_that_fit_get_the_same_vectors_either_way(either):
    texts = ["a b", "", "the " * 14]
    found = SentenceEncoder(either, long="mean").encode(texts)
    assert torch.equal(found, SentenceEncoder(either).encode(texts))


def test_a_model_that_is_not_covered_says_why_and_refuses_int8(folder):
    change_json(folder / "config.json", hidden_act="relu")
    encoder = SentenceEncoder(folder)
    assert encoder.precision == "float32" and "hidden_act is relu" in encoder.runs_on
    with pytest.raises(InputError, match="cannot run in int8, as its hidden_act is relu"):
        SentenceEncoder(folder, precision="int8")


@pytest.mark.parametrize("given", [{"precision": "int4"}, {"long": True}, {"prompt": 3}])
def test_a_wrong_setting_is_named(bert, given):
    with pytest.raises(InputError, match=next(iter(given))):
        SentenceEncoder(bert, **given)


def test_a_copy_or_a_pickle_needs_no_folder(folder):
    encoder = SentenceEncoder(add_modules(folder, after=[(9, True, "Tanh")]), precision="int8")
    pickled = pickle.dumps(encoder)
    folder.rename(folder.with_name("gone"))
    for each in (pickle.loads(pickled), copy.deepcopy(encoder)):
        assert torch.equal(each.encode(TEXTS), encoder.encode(TEXTS))


def test_each_setting_has_a_cache_entry_of_its_own(bert):
    for given in ({}, {"precision": "int8"}, {"prompt": "q: "}, {"long": "mean"}):
        encoder = SentenceEncoder(bert, **given)
        assert torch.equal(sentence_vectors(encoder, TEXTS), encoder.encode(TEXTS))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_classifier_keeps_its_settings(bert, tmp_path, precision, int8_by_default):
    fitted = FewShotClassifier(bert, precision=precision, long="mean").fit(TEXTS, LABELS)
    fitted.save(tmp_path / "saved")
    record = json.loads((tmp_path / "saved/config.json").read_text())["encoder"]
    assert (record["precision"], record["long"]) == (precision, "mean")
    for moved in (None, bert):
        loaded = FewShotClassifier.load(tmp_path / "saved", encoder=moved)
        np.testing.assert_array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
        assert (loaded.precision, loaded.long) == (precision, "mean")


def test_a_classifier_takes_another_precision_only_as_an_object(bert, tmp_path):
    fitted = FewShotClassifier(bert, precision="int8").fit(TEXTS, LABELS)
    fitted.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(
        tmp_path / "saved", encoder=SentenceEncoder(bert, precision="float32")
    )
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS), atol=0.05)
    with pytest.raises(InputError, match="fingerprint"):
        FewShotClassifier.load(tmp_path / "saved", encoder=SentenceEncoder(bert, prompt="q: "))


def test_a_classifier_of_version_1_stays_in_float32(int8_by_default):
    assert SentenceEncoder(SENTENCE_MODEL).precision == "int8"
    assert (
        FewShotClassifier.load(FIXTURES / "sentences-v1", encoder=SENTENCE_MODEL).precision
        == "float32"
    )


def test_trained_models_and_results_record_the_precision(tmp_path, int8_by_default):
    data = write_topics(tmp_path)
    documents, split = (
        text.read_documents(data / "data.jsonl"),
        text.read_split(data / "splits.json"),
    )
    encoder = SentenceEncoder(SENTENCE_MODEL, precision="float32")
    quick = {"task": Task(query=5), "schedule": Schedule(max_steps=0)}
    trained, module = TrainedModel.train(
        documents, split, model="sentence+ridge", encoder=encoder, **quick
    )
    rows = torch.arange(5)
    assert torch.equal(trained.bind(documents).representation(rows), module.representation(rows))

    models = ["sentence", {"model": "sentence", "name": "exact", "precision": "float32"}]
    plan = {
        "data": [{"path": str(data / "data.jsonl")}],
        "encoder": str(SENTENCE_MODEL),
        "splits": str(data / "splits.json"),
    }
    plan |= {"models": models, "max_steps": 0, "episodes": 2, "query": 5}
    results = compare.run(compare.Plan.from_dict(plan))
    assert [each.record["encoder"]["precision"] for each in results] == ["int8", "float32"]


@pytest.mark.slow
def test_predicting_loads_no_large_library_but_torch(bert, tmp_path):
    FewShotClassifier(bert).fit(TEXTS, LABELS).save(tmp_path / "saved")
    command = [sys.executable, "-X", "importtime", "-m", "fastfs", "predict", tmp_path / "saved"]
    done = subprocess.run(command, input="a b c", capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tokenizers" in loaded
    assert not loaded & {"transformers", "sklearn", "scipy", "matplotlib", "torch._dynamo"}


@pytest.mark.slow
@pytest.mark.network
def test_the_default_model_agrees_with_sentence_transformers():
    exact, rough = (SentenceEncoder(precision=each) for each in ("float32", "int8"))
    wanted = library_vectors(exact.name)
    torch.testing.assert_close(exact.encode(TEXTS), wanted, atol=1e-5, rtol=0)
    assert (rough.encode(TEXTS) * wanted).sum(1).min() > 0.995
