import json
import pickle
import random
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from fewshot_toy import FIXTURES, SENTENCE_MODEL, BagOfWords, topic_tickets
from safetensors.torch import load_file
from sklearn.model_selection import cross_val_predict

import fastfs
from fastfs import FewShotClassifier, InputError, MultiLabelClassifier
from fastfs.classify import load_classifier, tuning
from fastfs.classify.model import Classifier

WORDS = [f"topic{topic}word{word}" for topic in (10, 11, 12) for word in range(6)]


def moods(count, seed=0, cues=2):
    """One word of nine decides the label, so an untuned encoder mostly sees the other eight."""
    rng = random.Random(seed)
    labels = [("glad", "sad")[row % 2] for row in range(2 * count)]
    words = [f"filler{2 * rng.randrange(cues) + (label == 'sad')}" for label in labels]
    return [" ".join([word, *rng.choices(WORDS, k=8)]) for word in words], labels


TEXTS, LABELS = moods(15)
NEW = moods(100, seed=1)[0]
RANDOM_LABELS = random.Random(0).sample(LABELS, len(LABELS))


@pytest.fixture(autouse=True)
def tiny_model_rates(monkeypatch):
    """The random model of one layer needs longer steps than a real one."""
    monkeypatch.setattr(tuning, "_RATES", (0.03, 0.03))


def fit(texts=TEXTS, labels=LABELS, unlabelled=None, encoder=SENTENCE_MODEL, **options):
    kind = MultiLabelClassifier if labels and isinstance(labels[0], list) else FewShotClassifier
    return kind(encoder, **{"tune": True} | options).fit(texts, labels, unlabelled=unlabelled)


def same(first, second):
    return np.array_equal(first.predict_proba(NEW), second.predict_proba(NEW))


def test_auto_keeps_an_update_that_helps():
    examples, new = moods(100, cues=6), moods(100, seed=1, cues=6)
    plain, tuned = fit(*examples, tune=False), FewShotClassifier(SENTENCE_MODEL).fit(*examples)
    assert tuned.score(*new) > plain.score(*new) + 0.1
    report = tuned.report_.tuning
    assert report.share and report.steps and report.note is None and plain.report_.tuning is None
    assert (report.before, report.after) == (plain.loo_accuracy_, tuned.loo_accuracy_)
    assert same(tuned, fit(*examples)) and tuned.report_.seconds["tune"] > 0


def test_auto_stops_early_and_changes_nothing_where_tuning_does_harm(monkeypatch):
    monkeypatch.setattr(tuning, "_RATES", (3, 3))
    declined, forced = (fit(*moods(40, cues=3), tune=tune) for tune in ("auto", True))
    report = declined.report_.tuning
    assert not report.share and "no clear gain" in report.note
    assert 0 < report.tokens <= forced.report_.tuning.tokens / 2
    assert same(declined, fit(*moods(40, cues=3), tune=False))


@pytest.mark.parametrize(
    ("examples", "names", "note"),
    [
        (([], []), {"glad": "filler0", "sad": "filler1"}, "needs two classes"),
        (moods(2), None, "needs two classes"),
        (moods(4), None, "to tell whether it helps"),
        (moods(15), {"cross": "filler2"}, "classes that have no example"),
        ((moods(40)[0], [row % 25 for row in range(80)]), None, "more than 20 classes"),
        (topic_tickets(12), None, "already suits"),
    ],
)
def test_auto_makes_no_trial_where_it_could_not_pay(examples, names, note):
    report = FewShotClassifier(SENTENCE_MODEL, tune="auto").fit(*examples, names=names).report_
    assert note in report.tuning.note and report.tuning.tokens == 0


def test_true_tunes_beside_a_described_class_and_says_so_where_it_cannot(caplog):
    model = FewShotClassifier(SENTENCE_MODEL, tune=True)
    assert model.fit(TEXTS, LABELS, names={"cross": "filler2"}).report_.tuning.share
    assert not model.fit([], [], names={"a": "filler0", "b": "filler1"}).report_.tuning.share
    assert "the encoder was not tuned" in caplog.text


def test_texts_with_nothing_to_read_do_not_count_as_examples():
    texts, labels = moods(2)
    assert not fit([*texts, "", "😀"], [*labels, "glad", "sad"]).report_.tuning.share
    model = fit([*TEXTS, "", "😀"], [*LABELS, "glad", "sad"])
    assert model.report_.tuning.share and len(model.leave_one_out().texts) == len(TEXTS)


def test_an_encoder_that_cannot_be_tuned(signatures):
    for encoder in (BagOfWords(), signatures, fastfs.TrainableEncoder(SENTENCE_MODEL).frozen()):
        assert "runs natively" in fit(encoder=encoder, tune="auto").report_.tuning.note
        with pytest.raises(InputError, match="does not suit this encoder"):
            fit(encoder=encoder)


@pytest.mark.parametrize("option", [{"tune": "yes"}, {"tune": None}, {"seed": -1}, {"seed": 0.5}])
def test_bad_settings(option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}=`"):
        fit(**option)


@pytest.mark.parametrize("kind", ["one", "pool", "several"])
def test_figures_on_random_labels_stay_at_chance(kind, monkeypatch):
    """The tuned encoder has learned these labels by heart, and no figure may show that."""
    monkeypatch.setattr(tuning, "_STEPS", (60, 60))
    monkeypatch.setattr(tuning, "_RATES", (0.01, 0.01))
    monkeypatch.setattr(tuning, "_SHARES", (1,))
    monkeypatch.setattr(tuning, "_ENOUGH", 1)
    given = [[each] for each in RANDOM_LABELS] if kind == "several" else RANDOM_LABELS
    pool = NEW if kind == "pool" else None
    model = fit(TEXTS, given, pool)
    inner = model._model
    assert inner.head.fit(inner.examples, {}, inner.features, False).merit > 0.8
    assert model.loo_accuracy_ < 0.7 and model.assess().accuracy < 0.7
    assert model.predict_proba(NEW).max(1).mean() < 0.8
    assert len(model.leave_one_out().texts) == len(TEXTS)
    if kind != "several":  # 30 examples place the cut only roughly, so three fits are averaged
        options = {"false_alarms": 0.1, "declined": "none"}
        fits = (fit(moods(15, seed)[0], given, pool, **options) for seed in (0, 2, 3))
        assert np.mean([each.predict(NEW) == "none" for each in fits]) < 0.2


def test_a_rare_class_counts_as_much_as_a_common_one():
    texts, labels = moods(150, cues=6)
    rare = [row for row in range(300) if labels[row] == "glad" or row < 12]
    texts, labels = [texts[row] for row in rare], [labels[row] for row in rare]
    assert fit(texts, labels, tune=False).loo_accuracy_ > 0.95
    assert fit(texts, labels, tune="auto").report_.tuning.tokens
    report = fit(texts, labels).report_.tuning
    assert report.steps == 7 and report.share < 0.5


def test_auto_leaves_very_many_characters_alone(monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_CHARACTERS", 1000)
    assert "must be asked for" in fit(tune="auto").report_.tuning.note
    assert fit().report_.tuning.share


def test_cut_texts_are_warned_of_once(caplog):
    fit([f"{text} " * 30 for text in TEXTS], long="truncate")
    assert caplog.text.count("reads only the first") == 1


def test_an_unpickled_classifier_can_forget_without_its_encoders_files(tmp_path):
    folder = shutil.copytree(SENTENCE_MODEL, tmp_path / "encoder")
    model = pickle.loads(pickle.dumps(fit(encoder=folder, tune="auto")))
    shutil.rmtree(folder)
    model.remove_examples(TEXTS[:1])
    assert model.report_.examples == len(TEXTS) - 1 and not model.report_.tuning.share


def test_few_examples_keep_only_a_part_of_the_update():
    assert fit(*moods(8)).report_.tuning.share in (0.25, 0.5)


def test_a_pool_is_checked_in_the_folds_of_tuning():
    model = fit(*moods(30, cues=1), moods(60, seed=2, cues=1)[0])
    assert model.report_.pool.used and model.score(*moods(50, seed=1, cues=1)) > 0.9
    assert len(model.suggest(NEW, 3)) == 3


def test_a_seed_repeats_exactly_whatever_the_state_of_torch():
    first, state = fit(), torch.get_rng_state()
    assert not same(first, fit(seed=1)) and torch.equal(state, torch.get_rng_state())
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert same(first, fit(TEXTS[::-1], LABELS[::-1]))


def test_training_keeps_to_its_budget_of_tokens(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_TOKENS", 3000)
    report = fit([f"{text} " * 30 for text in TEXTS]).report_.tuning
    assert 0 < report.steps < 10 and 9000 < report.tokens <= 12000


def test_the_bar_of_tuning_runs_to_its_end():
    shown, counts = {}, []

    @contextmanager
    def bars(name, total):
        yield lambda done: shown.update({name: (done, total)})

    Classifier.fit(
        TEXTS, LABELS, encoder=SENTENCE_MODEL, tune=True, bars=bars, progress=counts.append
    )
    assert list(shown) == ["encoding", "tuning"] and all(a == b for a, b in shown.values())
    assert counts == sorted(counts) and counts[-1] == sum(total for _, total in shown.values())


@pytest.mark.parametrize("several", [False, True])
def test_a_folder_holds_the_update_and_gives_the_same_answers(several, tmp_path):
    source = shutil.copytree(SENTENCE_MODEL, tmp_path / "source")
    model = fit(labels=[[each] for each in LABELS] if several else LABELS, encoder=source, seed=3)
    model.save(tmp_path / "model")
    model.export(tmp_path / "export")
    (tensors,) = (tmp_path / "model").glob("*.safetensors")
    kinds = {name.partition(".")[0] for name in load_file(tensors)}
    assert kinds == {"update", "examples", "head", "pool"}
    loaded = load_classifier(tmp_path / "model")
    assert same(loaded, model) and (loaded.tune, loaded.seed) == (True, 3)
    assert loaded.report_.tuning == model.report_.tuning and loaded.encoder == str(source)
    assert same(pickle.loads(pickle.dumps(model)), model)

    shutil.rmtree(source)
    assert same(load_classifier(tmp_path / "model", encoder=SENTENCE_MODEL), model)
    exported = load_classifier(tmp_path / "export").predict_proba(NEW)
    np.testing.assert_allclose(exported, model.predict_proba(NEW), atol=1e-5)
    with pytest.raises(InputError, match="not the encoder"):
        load_classifier(tmp_path / "model", encoder=BagOfWords())


def test_adding_and_removing_give_what_one_fit_would(tmp_path):
    pool = moods(30, seed=2)[0]
    fit(TEXTS[:20], LABELS[:20], pool).save(tmp_path)
    model = load_classifier(tmp_path).partial_fit(TEXTS[20:], LABELS[20:])
    assert same(model, fit(unlabelled=pool))
    assert same(model.remove_examples(TEXTS[:1]), fit(TEXTS[1:], LABELS[1:], pool))
    plain = fit(TEXTS[1:], LABELS[1:], pool, tune=False)
    assert same(model.set_params(tune=False).partial_fit([], []), plain)


def test_a_removed_text_leaves_the_update_of_the_previous_classifier_too(tmp_path):
    fit().save(tmp_path)
    (model := fit(seed=1)).save(tmp_path, keep_previous=True)
    model.remove_examples(TEXTS[:1]).save(tmp_path)
    assert same(load_classifier(tmp_path / "previous"), fit(TEXTS[1:], LABELS[1:]))


def test_no_fold_of_cross_validation_gets_the_vectors_of_another():
    folds = [(np.arange(20), np.arange(20, 30)), (np.arange(10, 30), np.arange(10))]
    folds.append((np.r_[:10, 20:30], np.arange(10, 20)))
    model, names = FewShotClassifier(SENTENCE_MODEL, tune=True), [each == "sad" for each in LABELS]
    found = cross_val_predict(model, TEXTS, names, cv=folds, method="predict_proba")
    alone = fit(TEXTS[10:], names[10:]).predict_proba(TEXTS[:10])
    np.testing.assert_allclose(found[:10], alone, atol=1e-6)


def test_a_tuned_classifier_of_format_4_still_loads(tmp_path):
    folder = shutil.copytree(FIXTURES / "tuned-v4", tmp_path / "model")
    expected = json.loads((folder / "expected.json").read_text())
    found = load_classifier(folder, encoder=SENTENCE_MODEL).predict_proba(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-4)

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tuning": None}))
    with pytest.raises(InputError, match="is damaged"):
        load_classifier(folder, encoder=SENTENCE_MODEL)


def test_an_earlier_classifier_is_not_tuned_when_it_grows():
    model = load_classifier(FIXTURES / "sentences-v2", encoder=SENTENCE_MODEL)
    assert model.tune is False and model.partial_fit(TEXTS, LABELS).report_.tuning is None
