"""Classes without examples, and correcting, listing and removing examples."""

import numpy as np
import pytest
from fewshot_toy import SENTENCE_MODEL, NamedBagOfWords, tickets, topic_tickets

from fastfs import FewShotClassifier, InputError

FRUIT = ["apple", "mango", "zebra"]
DESCRIPTIONS = {
    place: f"{word} {word}x {word}y {word}z" for place, word in enumerate([*FRUIT, "kiwi"])
}


def new(**options):
    return FewShotClassifier(NamedBagOfWords(), **options)


@pytest.mark.parametrize("use_names", [None, True, False])
def test_descriptions_alone_make_a_classifier(use_names, caplog):
    model = new(use_names=use_names).fit([], [], names=DESCRIPTIONS)
    assert model.predict(tickets([*FRUIT, "kiwi"], 1, noise=0)[0]).tolist() == [0, 1, 2, 3]
    assert model.report_.described == [0, 1, 2, 3] and model.report_.class_sizes == [0] * 4
    assert model.loo_accuracy_ is None and not model.leave_one_out().texts and not caplog.text
    assert model.explain(["kiwi"])[0].neighbours == []


def test_an_empty_description_stands_for_the_labels_own_words():
    model = new().fit([], [], names={"apple_pie": "", "zebra": ""})
    assert model.predict(["pie", "zebra foal"]).tolist() == ["apple_pie", "zebra"]


def test_described_classes_mix_with_others_and_can_get_examples(caplog):
    texts, labels = tickets(FRUIT, 4, noise=1)
    model = new().fit(texts[:8], labels[:8], names={"zebra": DESCRIPTIONS[2]})
    assert "no example has the label 'zebra'" in caplog.text
    assert model.predict(texts).tolist() == labels and len(model.leave_one_out().texts) == 8
    model.partial_fit(texts[8:], labels[8:])
    whole = new().fit(texts, labels, names={"zebra": DESCRIPTIONS[2]})
    np.testing.assert_array_equal(model.predict_proba(texts), whole.predict_proba(texts))
    assert model.report_.described == model.report_.new_classes == []


def test_a_name_is_not_outvoted_by_many_examples():
    model = new().fit(*tickets(FRUIT[:2], 20), names={"zebra": DESCRIPTIONS[2]})
    assert model.score(*tickets(FRUIT, 30, seed=1, noise=3)) > 0.93


def test_described_classes_make_a_classifier_less_sure_than_its_examples_alone_would(monkeypatch):
    examples, names = tickets(FRUIT[:2], 10), {"zebra": DESCRIPTIONS[2]}
    mixed, plain = new().fit(*examples, names=names), new().fit(*examples)
    monkeypatch.setattr("fastfs.classify.heads.single._MIX_CAUTION", 0)
    assert mixed.report_.temperature > 1.1 * new().fit(*examples, names=names).report_.temperature
    assert plain.report_.temperature == new().fit(*examples).report_.temperature


@pytest.mark.parametrize("kind", ["sentences", "static"])
def test_described_classes_survive_saving(kind, signatures, tmp_path):
    texts, labels = topic_tickets(1)
    model = FewShotClassifier(SENTENCE_MODEL if kind == "sentences" else signatures)
    model.fit([], [], names=dict(zip(labels, texts, strict=True))).save(tmp_path)
    loaded = FewShotClassifier.load(tmp_path)
    assert loaded.predict(texts).tolist() == labels and loaded.report_.described == sorted(labels)
    assert loaded.partial_fit(texts[:1], labels[:1]).report_.described == sorted(labels[1:])


@pytest.mark.parametrize(
    ("texts", "labels", "names", "message"),
    [
        ([], [], {0: "apple"}, "two classes are needed"),
        ([], [], {0: "apple", 1: "mango", 2: "?"}, "describe such a class in words"),
        (["a", "b"], [0, 1], {"2": "mango"}, "all strings or all numbers"),
    ],
)
def test_mistakes_in_descriptions_are_named(texts, labels, names, message):
    with pytest.raises(InputError, match=message):
        new().fit(texts, labels, names=names)


def test_a_corrected_label_replaces_the_old_one_only_when_asked():
    texts, labels = tickets(FRUIT, 3)
    both = new().fit(texts, labels).partial_fit([texts[0].upper()], ["kiwi"])
    assert both.report_.examples == 10 and both.report_.replaced == 0
    model = new().fit(texts, labels)
    model.partial_fit([f" {texts[0]}", texts[1]], ["kiwi", "apple"], replace=True)
    assert (model.report_.replaced, model.report_.new_classes) == (1, ["kiwi"])
    whole = new().fit(texts, ["kiwi", *labels[1:]])
    np.testing.assert_array_equal(model.predict_proba(texts), whole.predict_proba(texts))


def test_removing_equals_never_having_given():
    texts, labels = tickets(FRUIT, 3)
    model = new().fit(texts, labels, names={"zebra": "stripes"})
    assert model.list_examples() == sorted(zip(texts, labels, strict=True), key=lambda r: r[::-1])
    model.remove_examples([texts[0].upper()], labels=["zebra"])
    assert model.report_.removed == 4 and model.classes_.tolist() == ["apple", "mango"]
    rest = new().fit(texts[1:6], labels[1:6])
    np.testing.assert_array_equal(model.predict_proba(texts), rest.predict_proba(texts))


def test_a_refused_removal_changes_nothing():
    texts, labels = tickets(FRUIT, 2)
    model = new().fit(texts, labels)
    for arguments, message in [
        ({"texts": [texts[0], "absent"]}, "holds no text 'absent'"),
        ({"labels": ["kiwi"]}, "has no class 'kiwi'"),
        ({"labels": FRUIT[:2]}, "two classes are needed"),
        ({"texts": texts[0]}, "must be a list"),
        ({"unlabelled": texts}, "True or False"),
    ]:
        with pytest.raises(InputError, match=message):
            model.remove_examples(**arguments)
    assert len(model.list_examples()) == 6
