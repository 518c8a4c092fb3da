import json

import numpy as np
import pytest
from fewshot_toy import BagOfWords, tickets
from sklearn import metrics

from fastfs import FewShotClassifier, InputError, MultiLabelClassifier
from fastfs.classify.scores import from_probabilities

TEXTS = [f"text {number}" for number in range(60)]
CLASSES = ["a", "b", "c"]


def by_label(found, *names):
    ordered = sorted(found.classes, key=lambda each: each.label)
    return np.array([[getattr(each, name) for each in ordered] for name in names])


def test_one_label_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([0.5] * 3, 60), rng.choice(CLASSES, 60)
    guesses, best = np.array(CLASSES)[probabilities.argmax(1)], probabilities.max(1)
    found = from_probabilities(TEXTS, labels[:, None].tolist(), CLASSES, probabilities)
    assert found.accuracy == metrics.accuracy_score(labels, guesses)
    assert found.macro_f1 == pytest.approx(metrics.f1_score(labels, guesses, average="macro"))
    expected = np.array(metrics.precision_recall_fscore_support(labels, guesses))
    assert by_label(found, "precision", "recall", "f1", "texts") == pytest.approx(expected)
    matrix = metrics.confusion_matrix(labels, guesses) * (1 - np.eye(3))
    assert [each.texts for each in found.confusions] == sorted(matrix[matrix > 0], reverse=True)
    for each in found.confusions:
        assert matrix[CLASSES.index(each.label), CLASSES.index(each.predicted)] == each.texts
    [point] = [each for each in found.coverage if each.threshold == 0.7]
    sure = best >= 0.7
    assert (point.coverage, point.accuracy) == (sure.mean(), (labels == guesses)[sure].mean())


def test_several_labels_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, wanted = rng.random((60, 3)), rng.random((60, 3)) < 0.4
    labels = [np.array(CLASSES)[row].tolist() for row in wanted]
    found = from_probabilities(TEXTS, labels, CLASSES, probabilities, cutoff=0.6)
    given = probabilities >= 0.6
    assert found.accuracy == metrics.accuracy_score(wanted, given)
    assert found.micro_f1 == pytest.approx(metrics.f1_score(wanted, given, average="micro"))
    expected = np.array(metrics.precision_recall_fscore_support(wanted, given))
    assert by_label(found, "precision", "recall", "f1", "texts") == pytest.approx(expected)
    [point] = [each for each in found.cutoffs if each.threshold == 0.3]
    recall = metrics.recall_score(wanted, probabilities >= 0.3, average="micro")
    assert point.recall == pytest.approx(recall)


def test_with_several_labels_only_a_reliable_class_casts_doubt():
    labels = [["a"]] * 5 + [["b"]] * 5 + [[]]
    probabilities = np.full((11, 2), 0.001)
    probabilities[[0, 1, 2, 3, 10], 0] = 0.995  # "b" is never found, and "a" nearly always
    labels[4] = ["a", "b"]
    found = from_probabilities(TEXTS[:11], labels, ["a", "b"], probabilities, cutoff=0.5)
    assert [(e.index, e.label, e.guess) for e in found.suspects] == [
        (4, ["a", "b"], ["b"]),
        (10, [], ["a"]),
    ]


def test_unknown_labels_and_declined_texts():
    probabilities = np.array([[0.99, 0.01], [0.5, 0.5], [0.02, 0.98], [0.4, 0.6]])
    labels, declined = [["a"], ["other"], ["a"], ["a"]], np.array([False, True, False, True])
    texts = ["x", "y", "<b>\x1b[2J", "z"]
    found = from_probabilities(texts, labels, ["a", "b"], probabilities, declined=declined)
    assert (found.accuracy, found.unknown_labels, found.unknown_texts) == (0.25, ["other"], 1)
    assert (found.declined, found.declined_unknown, found.answered_accuracy) == (2, 1, 0.5)
    assert [(each.index, each.guess, round(each.odds)) for each in found.suspects] == [(2, "b", 49)]
    assert "&lt;b&gt;" in found.as_html() and "<b>" not in found.as_html()
    assert "\x1b" not in found.as_text() and "Accuracy: 25.0%" in found.as_text()
    assert json.loads(json.dumps(found.as_dict(), allow_nan=False))["texts"] == 4


def test_leave_one_out_finds_a_wrong_label():
    texts, labels = tickets(["apple", "mango", "zebra"], 12, noise=1)
    labels[0] = "zebra"
    classifier = FewShotClassifier(BagOfWords()).fit(texts, labels)
    found = classifier.assess()
    assert found.leave_one_out and found.accuracy == pytest.approx(classifier.loo_accuracy_)
    assert [(e.text, e.label, e.guess) for e in found.suspects] == [(texts[0], "zebra", "apple")]
    test = tickets(["apple", "mango", "zebra"], 5, seed=1, noise=6)
    assert classifier.assess(*test).accuracy == classifier.score(*test)
    unsure = (classifier.leave_one_out().probabilities.max(1) < 0.9).sum()
    assert classifier.set_params(threshold=0.9).assess().declined == unsure > 0


def test_several_labels_by_leave_one_out_and_as_a_matrix():
    texts, labels = tickets(["apple", "mango"], 12, noise=1)
    classifier = MultiLabelClassifier(BagOfWords()).fit(texts, [[label] for label in labels])
    assert classifier.assess().micro_f1 == pytest.approx(classifier.loo_f1_)
    texts, labels = tickets(["apple", "mango"], 12, seed=1, noise=1)
    matrix = np.array([[label == "apple", label == "mango"] for label in labels])
    assert classifier.assess(texts, matrix) == classifier.assess(texts, [[e] for e in labels])


@pytest.mark.parametrize("several", [False, True])
def test_its_own_examples_are_passed_over(several, caplog):
    def rows(**options):
        texts, labels = tickets(["apple", "mango"], 12, noise=1, **options)
        return texts, [[label] for label in labels] if several else labels

    (texts, labels), (new, new_labels) = rows(), rows(seed=1)
    kind = MultiLabelClassifier if several else FewShotClassifier
    classifier = kind(BagOfWords()).fit(texts, labels)
    assert classifier.assess(texts, labels) == classifier.assess()
    with pytest.raises(InputError, match="one of the classifier's examples"):
        classifier.assess(texts[:3], labels[:3])

    new_labels[0] = next(label for label in new_labels if label != new_labels[0])
    alone = classifier.assess(new, new_labels)
    mixed = classifier.assess([texts[0].upper(), *new], [labels[0], *new_labels])
    assert (mixed.texts, mixed.classes) == (alone.texts, alone.classes)
    assert "are not scored" in caplog.text
    assert [each.index for each in mixed.suspects] == [each.index + 1 for each in alone.suspects]
    assert several or mixed.suspects[0].index == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((), "needs a class with two examples"),
        ((["a"],), "give both"),
        (([], []), "no labelled texts"),
        ((["a"], [1]), "same type as the classes"),
        ((["a"], ["a", "b"]), "1 texts but 2 labels"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(BagOfWords()).fit(["a", "b"], ["a", "b"]).assess(*given)
