"""Texts that fit no class, leave-one-out's outputs, and what to label next."""

import numpy as np
import pytest
from fewshot_toy import FIXTURES, SENTENCE_MODEL, NamedBagOfWords, tickets

from fastfs import FewShotClassifier, InputError

CLASSES = [f"class{i}" for i in range(6)]
TEXTS, LABELS = tickets(CLASSES, 30)
STRANGE = tickets(["other", "alien"], 20)[0]


@pytest.fixture
def model():
    return FewShotClassifier(NamedBagOfWords()).fit(TEXTS, LABELS)


def test_texts_of_no_class_are_declined_at_about_the_stated_cost(model):
    usual = tickets(CLASSES, 100, seed=1)[0]
    assert model.score_samples(STRANGE).max() < np.median(model.score_samples(usual))
    assert None not in model.predict(STRANGE).tolist() and model.score_samples([]).shape == (0,)
    model.set_params(false_alarms=0.2, declined="none")
    assert set(model.predict([*STRANGE, ""])) == {"none"}
    assert np.mean(model.predict(usual) == "none") == pytest.approx(0.2, abs=0.08)


def test_a_declined_text_keeps_its_best_guess_and_says_why(model, tmp_path):
    model.set_params(false_alarms=0.05, threshold=0.9).save(tmp_path)
    loaded = FewShotClassifier.load(tmp_path, encoder=model.encoder)
    texts = [TEXTS[0], f"{TEXTS[0]} {TEXTS[30]}", STRANGE[0]]
    found = loaded.explain(texts)
    assert found == model.explain(texts) and found[2].reason == "unfamiliar"
    assert [each.label for each in found] == loaded.predict(texts).tolist()
    assert [each.familiarity for each in found] == model.score_samples(texts).tolist()
    torn = loaded.set_params(false_alarms=0, threshold=1).explain(texts)[1]
    assert torn.reason == "unsure" and {torn.best_guess, torn.runner_up} == set(CLASSES[:2])
    assert torn.runner_up_probability == np.sort(model.predict_proba(texts)[1])[-2]


def test_a_rate_needs_enough_examples(caplog):
    model = FewShotClassifier(NamedBagOfWords(), false_alarms=0.01)
    with pytest.raises(InputError, match="a class must have two examples"):
        model.fit(*tickets(CLASSES, 1))
    model.fit(*tickets(CLASSES, 2)).predict(["a"])
    assert "may be as high as 0.077" in caplog.text
    with pytest.raises(InputError, match=r"from 0 to 0\.5"):
        model.set_params(false_alarms=5).predict(["a"])


def test_leave_one_out_finds_a_wrong_label():
    texts, labels = [*TEXTS, "", "lonely"], ["class1", *LABELS[1:], "class0", "single"]
    model = FewShotClassifier(NamedBagOfWords()).fit(texts, labels)
    found = model.leave_one_out()
    guesses = np.array(found.classes)[found.probabilities.argmax(1)]
    assert sorted(found.texts) == sorted(TEXTS) and found.familiarity.max() < 1.9
    assert np.mean(guesses == found.labels) == model.loo_accuracy_
    assert guesses[found.texts.index(TEXTS[0])] == "class0"


def test_an_earlier_format_can_leave_out_too():
    model = FewShotClassifier.load(FIXTURES / "sentences-v2", encoder=SENTENCE_MODEL)
    found, again = model.leave_one_out(), model.partial_fit([], []).leave_one_out()
    assert found.texts and found.texts == again.texts
    np.testing.assert_allclose(found.probabilities, again.probabilities, atol=1e-4)


def test_suggestions_are_close_calls_that_differ(model):
    easy = tickets(CLASSES, 10, seed=1, noise=0)[0]
    torn = [f"class{i} class{i + 1} word{j}" for i in (0, 2, 4) for j in range(10)]
    texts = easy + torn
    chosen = [texts[place] for place in model.suggest(texts, 3)]
    assert set(chosen) <= set(torn) and len({text.split()[0] for text in chosen}) == 3


def test_nothing_useless_is_suggested(model):
    assert sorted(model.suggest(["", TEXTS[0].upper(), "a", "A", "b"], 9)) == [2, 4]
    assert len(model.suggest([], 3)) == len(model.suggest(["a"], 0)) == 0
    assert len(set(model.suggest(["a " * count for count in range(1, 9)], 3))) == 3
    with pytest.raises(InputError, match="`n=` must be a whole number"):
        model.suggest(["a"], -1)


@pytest.mark.parametrize("shot", [1, 30])
def test_texts_of_no_class_are_marked_by_default(shot):
    model = FewShotClassifier(NamedBagOfWords()).fit(*tickets(CLASSES[:2], shot, noise=0))
    strange = model.explain(STRANGE, neighbours=0)
    usual = model.explain(tickets(CLASSES[:2], 50, seed=1, noise=0)[0], neighbours=0)
    assert np.mean([each.unfamiliar for each in strange]) > 0.9
    assert np.mean([each.unfamiliar for each in usual]) < 0.2
    assert not any(each.declined for each in strange)
