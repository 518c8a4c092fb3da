import pickle
import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from fewshot_toy import NamedBagOfWords, topic_tickets
from sklearn.base import clone
from sklearn.metrics import f1_score, get_scorer
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer

from fastfs import FewShotClassifier, InputError, MultiLabelClassifier
from fastfs.classify import load_classifier
from fastfs.classify.heads import kernel

TAGS = ["apple", "kiwi", "mango", "zebra"]


def tagged(count, seed=0):
    rng = random.Random(seed)
    labels = [sorted(rng.sample(TAGS, rng.randrange(3))) for _ in range(count)]
    return [" ".join([*each, f"filler{seed}{row}"]) for row, each in enumerate(labels)], labels


TEXTS, LABELS = tagged(40)
NEW = tagged(30, seed=1)
MATRIX = MultiLabelBinarizer().fit_transform(LABELS)


def new(**options):
    return MultiLabelClassifier(NamedBagOfWords(), **options)


def test_lists_in_and_lists_out():
    model = new().fit(TEXTS, LABELS)
    assert model.classes_.tolist() == TAGS and model.predict(NEW[0]) == NEW[1]
    given = model.predict_proba(NEW[0]) >= model.threshold_
    assert [model.classes_[row].tolist() for row in given] == NEW[1]
    assert model.score(NEW[0], [["kiwi", "apple", "zebra"], *NEW[1][1:]]) == 29 / 30
    assert model.predict([""]) == [[]] and model.predict([]) == []
    assert model.set_params(threshold=0).predict(["a"]) == [TAGS]


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, scipy.sparse.csr_matrix])
def test_a_matrix_in_and_a_matrix_out(form):
    matrix = np.insert(MATRIX, 1, 0, axis=1)  # a label that no example has keeps its column
    model = new().fit(TEXTS[:20], form(matrix[:20])).partial_fit(TEXTS[20:], form(matrix[20:]))
    np.testing.assert_array_equal(model.predict(TEXTS), matrix)
    assert model.classes_.tolist() == [0, 1, 2, 3, 4] and model.score(TEXTS, form(matrix)) == 1


def test_a_data_frame_names_its_columns_and_keeps_their_order(tmp_path):
    frame = pd.DataFrame(MATRIX, columns=TAGS)[TAGS[::-1]]
    new().fit(TEXTS, frame).save(tmp_path)
    model = load_classifier(tmp_path, encoder=NamedBagOfWords())
    assert model.classes_.tolist() == TAGS[::-1]
    np.testing.assert_array_equal(model.predict(TEXTS), frame)
    np.testing.assert_array_equal(model.predict_proba(TEXTS) > 0.5, frame)
    assert model.remove_examples(labels=["kiwi"]).predict(["apple"]).tolist() == [[0, 0, 1]]


def test_an_addition_moves_no_column():
    model = new().fit(TEXTS, pd.DataFrame(MATRIX, columns=TAGS))
    model.partial_fit(["fig"], pd.DataFrame({"fig": [1], TAGS[-1]: [0]}))
    assert model.classes_.tolist() == [*TAGS, "fig"]
    assert model.predict(["fig"]).tolist() == [[0] * len(TAGS) + [1]]


def test_a_table_whose_one_column_holds_lists():
    lists = [["apple"], [], ["apple", "kiwi"]]
    texts = ["apple", "hello", "apple kiwi"]
    assert new().fit(texts, pd.DataFrame({"tags": lists})).predict(texts) == lists


def test_scikit_learn_tools():
    assert cross_val_score(new(), TEXTS, MATRIX, cv=2, scoring="f1_micro").min() > 0.9
    assert cross_val_score(new(), TEXTS, LABELS, cv=KFold(2)).min() > 0.8
    assert cross_val_predict(new(), TEXTS, MATRIX, cv=2, method="predict_proba").shape == (40, 4)
    model = clone(new(threshold=0.5)).fit(TEXTS, LABELS)
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == LABELS


def test_leave_one_out_gives_the_reported_figures():
    model = new().fit(TEXTS, [["apple", "kiwi", "mango"], *LABELS[1:]])
    found = model.leave_one_out()
    truth = MultiLabelBinarizer(classes=found.classes).fit_transform(found.labels)
    given = found.probabilities >= model.threshold_
    assert f1_score(truth, given, average="micro") == pytest.approx(model.loo_f1_)
    assert model.loo_f1_ < 1
    assert np.array(TAGS)[given[found.texts.index(TEXTS[0])]].tolist() == LABELS[0]


def test_a_repeated_text_gathers_labels_unless_they_replace():
    model = new().fit(["a", "b", "A"], [["x"], [], ["y"]])
    assert model.list_examples() == [("b", []), ("A", ["x", "y"])]
    assert model.partial_fit(["a"], [["z"]], replace=True).report_.replaced == 1
    assert model.list_examples() == [("b", []), ("a", ["z"])] and model.classes_.tolist() == ["z"]


def test_descriptions_alone():
    model = new().fit([], [], names=dict.fromkeys(TAGS, ""))
    assert model.predict(["apple zebra", "kiwi"]) == [["apple", "zebra"], ["kiwi"]]


def test_saving_explaining_and_adding(tmp_path, caplog):
    model = new().fit(TEXTS[:30], LABELS[:30], unlabelled=NEW[0])
    assert model.report_.pool.used == 0 and model.report_.pool.note in caplog.text
    model.save(tmp_path)
    with pytest.raises(InputError, match=r"MultiLabelClassifier\.load"):
        FewShotClassifier.load(tmp_path)
    loaded = MultiLabelClassifier.load(tmp_path, encoder=model.encoder)
    assert loaded.explain(NEW[0]) == model.explain(NEW[0]) and loaded.threshold is None
    found = loaded.explain(["kiwi"])[0]
    assert found.labels == found.neighbours[0].label == ["kiwi"] != [found.runner_up]
    assert loaded.suggest(["kiwi", "kiw man"], 1).tolist() == [1]
    grown = loaded.partial_fit(TEXTS[30:], LABELS[30:]).predict_proba(NEW[0])
    np.testing.assert_array_equal(grown, new().fit(TEXTS, LABELS).predict_proba(NEW[0]))


def test_word_vectors(signatures, tmp_path):
    texts, labels = topic_tickets(4)
    MultiLabelClassifier(signatures).fit(texts, [[each] for each in labels]).save(tmp_path)
    assert load_classifier(tmp_path).predict([f"{texts[0]} {texts[4]}"]) == [["apple", "zebra"]]


def test_more_rows_than_centres(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_CENTRES", 19)
    model = new().fit(TEXTS, LABELS)
    assert model.score(*NEW) > 0.9 and len(model.leave_one_out().texts) == 19


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["x", "y"], "not a list of labels"),
        ([["x"], None], "not a list of labels"),
        ([["x"], [1]], "mix strings and numbers"),
        ([["x"], [""]], r"labels\[1\] has an empty label"),
        ([[], []], "no examples with a label"),
        ([["x"]], "2 texts but 1 labels"),
        (np.array([[0, 2], [1, 0]]), "only 0 and 1"),
    ],
)
def test_mistakes_are_named(labels, message):
    with pytest.raises(InputError, match=message):
        new().fit(["a", "b"], labels)


@pytest.mark.parametrize("scoring", ["average_precision", "roc_auc", "f1_micro"])
@pytest.mark.parametrize("named", [False, True])
def test_scorers_take_two_labels(scoring, named):
    texts = [f"{words} {n}" for n in range(6) for words in ("fee", "card", "card fee", "loan")]
    matrix = np.array([[word in text for word in ("fee", "card")] for text in texts], int)
    model = new()
    model.partial_fit(texts, matrix, classes=["fee", "card"] if named else None)
    assert get_scorer(scoring)(model, texts, matrix) == 1
