import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fewshot_toy import NamedBagOfWords, tickets, topic_tickets

from fastfs import FewShotClassifier
from fastfs.classify import fitting
from fastfs.classify.heads import self_training

CLASSES = ["apple", "kiwi", "mango", "zebra"]
TEXTS, LABELS = tickets(CLASSES, 3, noise=3)
POOL = tickets(CLASSES, 60, seed=1)[0]
TEST = tickets(CLASSES, 50, seed=2, noise=3)


def new(**options):
    return FewShotClassifier(NamedBagOfWords(), **options)


def test_a_pool_teaches_words_that_no_example_has():
    names = dict.fromkeys(CLASSES, "")
    plain, model = new().fit([], [], names=names), new().fit([], [], names=names, unlabelled=POOL)
    assert model.score(*TEST) > plain.score(*TEST) + 0.1
    assert model.report_.pool.texts == model.report_.pool.used == len(POOL)


def test_word_vectors_learn_from_a_pool_too(signatures, tmp_path):
    model = FewShotClassifier(signatures)
    model.fit(*topic_tickets(2), unlabelled=topic_tickets(40, seed=1)[0]).save(tmp_path)
    loaded = FewShotClassifier.load(tmp_path).partial_fit(*topic_tickets(1, seed=3))
    assert loaded.report_.pool.used > 100 and loaded.score(*topic_tickets(5, seed=2)) == 1


def test_a_pool_that_is_too_small_changes_nothing_and_says_so(caplog):
    model = new().fit(TEXTS, LABELS, unlabelled=POOL[:3])
    assert model.report_.pool.used == 0 and model.report_.pool.note in caplog.text
    plain = new().fit(TEXTS, LABELS)
    np.testing.assert_array_equal(model.predict_proba(POOL), plain.predict_proba(POOL))
    assert plain.report_.pool is None


def test_a_very_uneven_pool_changes_nothing_and_says_so():
    model = new().fit(TEXTS, LABELS, unlabelled=[*tickets(["apple"], 200, noise=1)[0], *POOL[::20]])
    assert model.report_.pool.used == 0 and "too uneven" in model.report_.pool.note
    plain = new().fit(TEXTS, LABELS)
    np.testing.assert_array_equal(model.predict_proba(POOL), plain.predict_proba(POOL))


def test_a_large_class_of_the_pool_is_not_shared_out():
    large = tickets(["apple"], 80, seed=3)[0]
    model = new().fit(TEXTS, LABELS, unlabelled=[*large, *POOL[::2]])
    assert model.report_.pool.used and model.score(large, ["apple"] * 80) > 0.97


def test_texts_of_no_class_are_set_aside():
    strange, examples = tickets(["other", "alien"], 100)[0], tickets(CLASSES, 8)
    model = new().fit(*examples, unlabelled=[*strange, *POOL])
    assert len(POOL) <= model.report_.pool.used < len(POOL) + len(strange) / 2
    assert "fit no class" in model.report_.pool.note
    plain = new().fit(*examples)
    np.testing.assert_array_equal(model.score_samples(strange), plain.score_samples(strange))


def test_a_pool_that_misleads_on_held_out_examples_is_not_used(monkeypatch):
    monkeypatch.setattr(self_training, "_evened", lambda soft, _: soft.roll(1, 1))
    report = new().fit(TEXTS, LABELS, unlabelled=POOL).report_.pool
    assert report.used == 0 and "held-out examples worse" in report.note


def test_the_pool_outlives_additions_and_saving_and_is_encoded_once(tmp_path):
    first = new().fit(TEXTS[::2], LABELS[::2], unlabelled=POOL[::2])
    first.save(tmp_path)
    model = FewShotClassifier.load(tmp_path, encoder=NamedBagOfWords())
    assert model.explain(TEXTS) == first.explain(TEXTS) and model.report_.pool == first.report_.pool
    model.encoder.seen.clear()
    model.partial_fit(TEXTS[1::2], LABELS[1::2], unlabelled=POOL[1::2])
    model.partial_fit(POOL[:1], ["apple"])
    assert set(model.encoder.seen) == {*TEXTS[1::2], *POOL[1::2], *CLASSES}
    assert model.report_.pool.used == len(POOL) - 1
    whole = new().fit([*TEXTS, POOL[0]], [*LABELS, "apple"], unlabelled=POOL[::-1])
    np.testing.assert_array_equal(model.predict_proba(TEST[0]), whole.predict_proba(TEST[0]))


def test_suggesting_does_not_swell_the_pickle():
    model = new().fit(TEXTS, LABELS, unlabelled=POOL)
    size = len(pickle.dumps(model))
    model.suggest(POOL, 2)
    assert len(pickle.dumps(model)) < 1.1 * size


def test_torchs_default_type_changes_nothing():
    rows = dict(zip(TEXTS + POOL, NamedBagOfWords().encode(TEXTS + POOL), strict=True))
    encoder = SimpleNamespace(encode=lambda texts: torch.stack([rows[text] for text in texts]))
    model = FewShotClassifier(encoder, use_names=False)
    expected = model.fit(TEXTS, LABELS, unlabelled=POOL).predict_proba(POOL)
    torch.set_default_dtype(torch.float64)
    try:
        found = model.fit(TEXTS, LABELS, unlabelled=POOL).predict_proba(POOL)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_pool_can_be_set_aside_or_forgotten(tmp_path):
    plain = new().fit(TEXTS, LABELS).predict_proba(POOL)
    model = new(self_training=False).fit(TEXTS, LABELS, unlabelled=POOL)
    np.testing.assert_array_equal(model.predict_proba(POOL), plain)
    model.set_params(self_training=True).remove_examples(POOL[:1]).save(tmp_path)
    assert model.report_.pool.used == len(POOL) - 1
    assert not any(POOL[0].encode() in path.read_bytes() for path in tmp_path.iterdir())
    np.testing.assert_array_equal(model.remove_examples(unlabelled=True).predict_proba(POOL), plain)


def test_a_sample_stands_for_a_large_pool(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_POOL", 200)
    counts = []
    model = new().fit(TEXTS, LABELS, unlabelled=["", *POOL, *POOL], progress=counts.append)
    report = model.report_.pool
    assert (report.texts, report.used) == (240, 200) and "a sample of 200" in report.note
    assert counts[-1] == len(model.encoder.seen) == 200 + len(TEXTS) + len(CLASSES)


def test_an_example_does_not_vouch_for_itself_through_the_pool():
    texts, labels = tickets(CLASSES, 5)
    model = new().fit([*texts, "odd one out"], [*labels, "kiwi"], unlabelled=POOL)
    found = model.leave_one_out()
    assert model.report_.pool.used and model.predict(["odd one out"]) == ["kiwi"]
    assert found.probabilities[found.texts.index("odd one out"), 1] < 0.6
    guesses = model.classes_[found.probabilities.argmax(1)]
    assert model.loo_accuracy_ == pytest.approx(np.mean(guesses == found.labels))


def test_two_examples_do_not_overrule_what_the_pool_says_of_the_temperature():
    texts, labels = tickets(CLASSES, 1, noise=3)
    model = new().fit(texts, labels, unlabelled=POOL)
    unchecked = model.report_.temperature
    report = model.partial_fit(*tickets(["kiwi"], 1, seed=4)).report_
    assert report.pool.used and report.temperature == pytest.approx(unchecked, rel=0.25)


def test_answers_that_the_rounds_changed_are_trusted_less():
    first = 0.3 * torch.eye(4).repeat(25, 1)
    changed = torch.cat([first[:60], first[60:].roll(1, 1)])
    steady, unsteady = (self_training._likely_temperature(first, last) for last in (first, changed))
    assert unsteady > 3 * steady
    assert np.isfinite(self_training._likely_temperature(first, first.roll(1, 1)))
