import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from fewshot_toy import BagOfWords, tickets
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastfs import FewShotClassifier, InputError
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.text import read_documents

FRUIT = ["zebra", "apple", "mango"]
BANKING = "classification/banking77/train.csv"
MANY = [f"class{i}" for i in range(8)]


def fit(texts, labels, **options):
    return FewShotClassifier(BagOfWords(), **options).fit(texts, labels)


@pytest.mark.parametrize("classes", [FRUIT, [10, 9, -1], [True, False], ["007", "7", "None"]])
def test_predict_is_the_likeliest_of_the_sorted_classes(classes):
    model, (texts, labels) = fit(*tickets(classes, 6)), tickets(classes, 5, seed=1, noise=1)
    probabilities = model.predict_proba(texts)
    assert model.classes_.tolist() == sorted(classes)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (
        model.predict(texts).tolist() == model.classes_[probabilities.argmax(1)].tolist() == labels
    )
    assert model.score(texts, labels) == 1


def test_spellings_of_a_label_are_one_class_and_an_empty_label_is_none():
    model = fit(["a", "b", "c"], ["1.0", "1", "cafe\u0301"]).partial_fit(["d"], ["caf\u00e9"])
    assert model.classes_.tolist() == ["1", "cafe\u0301"]
    assert model.score(["a", "c"], ["1.0", "caf\u00e9\u200b"]) == 1
    with pytest.raises(InputError, match=r"labels\[2\] is empty"):
        fit(["a", "b", "c"], ["x", "y", ""])


def test_adding_classes_equals_fitting_all_and_encodes_only_what_is_new():
    old, new = tickets(MANY[:5], 4), tickets(MANY[4:], 3, seed=1)
    model = fit(*old)
    model.encoder.seen.clear()
    model.partial_fit(*new)
    assert set(model.encoder.seen) == {*new[0], *MANY}
    whole, texts = fit(new[0] + old[0], new[1] + old[1]), tickets(MANY, 3, seed=2)[0]
    assert model.classes_.tolist() == MANY and model.loo_accuracy_ == whole.loo_accuracy_
    np.testing.assert_array_equal(model.predict_proba(texts), whole.predict_proba(texts))


def test_a_refused_addition_leaves_the_classifier_as_it_was():
    texts, labels = tickets(FRUIT, 3)
    model = FewShotClassifier(BagOfWords()).partial_fit(texts, labels)
    before = model.predict_proba(texts)
    for bad in ((["a"], [7]), ([""], ["new"]), (["a", "b"], ["apple"])):
        with pytest.raises(InputError):
            model.partial_fit(*bad)
    np.testing.assert_array_equal(model.predict_proba(texts), before)


def test_repeated_rows_do_not_flatter_the_estimate():
    texts, labels = tickets(MANY, 3, noise=12)
    twins = texts * 2 + [each.replace(" ", "  ").upper() for each in texts]
    assert len(fit(twins, labels * 3).explain(["a"], neighbours=99)[0].neighbours) == len(texts)
    assert fit(texts * 3, labels * 3).loo_accuracy_ == fit(texts, labels).loo_accuracy_ < 0.9


def test_classes_of_one_example():
    texts, labels = tickets(FRUIT, 1, noise=0)
    model = fit(texts, labels)
    assert model.loo_accuracy_ is None and model.predict(texts).tolist() == labels
    more = tickets(["big"], 200)
    model.partial_fit(*more)
    assert model.loo_accuracy_ == 1 and model.predict(texts).tolist() == labels


def test_names_are_used_only_where_they_mean_something():
    texts, labels = tickets(MANY, 3, noise=4)
    swapped = dict(zip(MANY, MANY[1:] + MANY[:1], strict=True))
    assert fit(texts, labels).uses_names_
    assert not fit(texts, labels, use_names=False).uses_names_
    assert not fit(texts, [swapped[label] for label in labels]).uses_names_
    assert fit(texts, [swapped[label] for label in labels], use_names=True).uses_names_
    numbers = [MANY.index(label) for label in labels]
    assert not fit(texts, numbers, use_names=True).uses_names_
    named = FewShotClassifier(BagOfWords()).fit(texts, numbers, names=dict(enumerate(MANY)))
    np.testing.assert_array_equal(
        named.predict_proba(texts), fit(texts, labels).predict_proba(texts)
    )


def test_names_are_read_as_words():
    model = fit(["a", "b", "c"], ["card_notArrived", "top-up/failed", "42"])
    assert model.encoder.seen[3:] == ["card not Arrived", "top up failed"]


def test_abstaining():
    model = fit(*tickets(FRUIT, 6), threshold=0.95)
    texts = ["apple applex", "apple applex zebra zebrax", ""]
    assert model.predict(texts).tolist() == ["apple", None, None]
    assert [each.label for each in model.explain(texts)] == ["apple", None, None]
    assert model.score(texts, ["apple"] * 3, sample_weight=[2, 1, 1]) == 0.5
    assert None not in model.set_params(threshold=0).predict(texts).tolist()


@pytest.mark.parametrize(("classes", "declined"), [(FRUIT, "none of these"), ([3, 1, 2], -1)])
def test_a_label_for_declined_texts_lets_scorers_work(classes, declined):
    texts, labels = tickets(classes, 6, noise=1)
    model = fit(texts, labels, threshold=0.5, declined=declined)
    found = model.predict([texts[0], ""])
    assert found.tolist() == [labels[0], declined] and found.dtype != object
    assert [(each.label, each.declined) for each in model.explain([""])] == [(declined, True)]
    assert "no answer" in model.explain_html([""])
    options = {"cv": 2, "scoring": "accuracy", "error_score": "raise"}
    assert cross_val_score(model.set_params(threshold=1), texts, labels, **options).max() == 0
    model.set_params(threshold=0.01, declined=None)
    assert cross_val_score(model, texts, labels, **options).min() > 0.7


def test_announced_classes_keep_their_columns():
    texts, labels = tickets(FRUIT, 4)
    model = FewShotClassifier(BagOfWords()).partial_fit(texts[:4], labels[:4], np.array(FRUIT))
    assert model.classes_.tolist() == sorted(FRUIT) and model.loo_accuracy_ is None
    assert model.predict_proba(texts).tolist() == [[0, 0, 1]] * 12
    model.partial_fit(texts[4:8], labels[4:8])
    two = fit(texts[:8], labels[:8]).predict_proba(texts)
    np.testing.assert_array_equal(model.predict_proba(texts), np.insert(two, 1, 0, axis=1))
    model.partial_fit(texts[8:], labels[8:])
    np.testing.assert_array_equal(
        model.predict_proba(texts), fit(texts, labels).predict_proba(texts)
    )
    assert model.fit(texts[:8], labels[:8]).classes_.tolist() == ["apple", "zebra"]


def test_names_can_be_given_back_to_cross_val_predict():
    texts, labels = tickets(MANY, 4, noise=4)
    model, cv = FewShotClassifier(BagOfWords(), use_names=True), [(np.r_[:32:2], np.r_[1:32:2])]
    cv.append(cv[0][::-1])
    names = dict(enumerate(sorted(set(labels))))
    found = cross_val_predict(
        model, texts, labels, cv=cv, method="predict_proba", params={"names": names}
    )
    expected = model.fit(texts[::2], labels[::2]).predict_proba(texts[1::2])
    np.testing.assert_allclose(found[1::2], expected)


def test_empty_texts_teach_nothing_and_get_even_odds(caplog):
    texts, labels = tickets(FRUIT, 4)
    model = fit([*texts, " \n"], [*labels, "apple"])
    assert "they teach nothing" in caplog.text
    np.testing.assert_allclose(model.predict_proba(texts), fit(texts, labels).predict_proba(texts))
    np.testing.assert_allclose(model.predict_proba(["", "\t"]), 1 / 3)
    assert model.predict_proba([]).shape == (0, 3) and model.predict([]).shape == (0,)


def test_one_text_under_two_labels():
    np.testing.assert_allclose(fit(["a", "a"], [0, 1]).predict_proba(["a"]), 0.5, atol=1e-3)


def test_scikit_learn_tools():
    texts, labels = tickets(FRUIT, 6, noise=1)
    model = FewShotClassifier(BagOfWords(), use_names=False)
    with pytest.raises(NotFittedError):
        model.predict(texts)
    assert is_classifier(model) and clone(model).use_names is False
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), model)
    shouted = np.char.upper(texts)
    assert cross_val_score(pipeline, shouted, labels, cv=3).mean() > 0.9
    assert cross_val_predict(model, texts, labels, cv=2, method="predict_proba").shape == (18, 3)
    search = GridSearchCV(model, {"use_names": [False, True]}, cv=2, scoring="neg_log_loss")
    best = search.fit(np.array(texts)[:, None], np.array(labels)).best_estimator_
    assert pickle.loads(pickle.dumps(best)).predict(iter(texts)).tolist() == labels


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        ("ab", "xy", {}, "texts must be a list, not str"),
        ([], [], {}, "no examples"),
        (["a", "b"], ["x"], {}, "2 texts but 1 labels"),
        (["a", "b"], ["x", "x"], {}, "two classes are needed"),
        (["a", float("nan")], ["x", "y"], {}, r"texts\[1\] is nan"),
        (["a", "\ud83d"], ["x", "y"], {}, "half of a character"),
        (np.array([["a", "b"]] * 2), ["x", "y"], {}, "one column"),
        (["a", "b"], ["x", None], {}, r"labels\[1\] is None.*`unlabelled=`"),
        (["a", "b"], [["x"], ["x", "y"]], {}, "use MultiLabelClassifier"),
        (["a", "b"], [0.5, 1], {}, "a string or a whole number"),
        (["a", "b"], ["1", 2], {}, "mix strings and numbers"),
        (["a", ""], ["x", "y"], {}, "every example of 'y' is empty"),
        (["a"] * 2001, range(2001), {}, "is this the right column"),
        (["a", "b"], ["x", "y"], {"threshold": 50}, "from 0 to 1"),
        (["a", "b"], ["x", "y"], {"threshold": "0.5"}, "must be a number or None, not str"),
        (["a", "b"], ["x", "y"], {"declined": -1}, "same type as the classes"),
        (["a", "b"], ["x", "y"], {"declined": ["z"]}, "a string or a whole number"),
        (["a", "b"], ["x", "y"], {"device": "gpu"}, "`device=` cannot be 'gpu'"),
        (["a", "b"], ["x", "y"], {"device": None}, "`device=` cannot be None"),
        (["a", "b"], ["x", "y"], {"oov_model": 3}, "or a path"),
        (["a", "b"], ["x", "y"], {"use_names": np.ones(2)}, "True, False or None"),
        (np.array("ab"), ["x", "y"], {}, "one column"),
        (["a", "b"], ["x", "y"], {"use_names": "no"}, "True, False or None"),
        (["a", "b"], ["x", "y"], {"oov_model": "hice"}, "is for word vectors"),
        (["a", "b"], ["x", "y"], {"vectors": "glove"}, "`vectors=` is for"),
    ],
)
def test_mistakes_are_named(texts, labels, options, message):
    with pytest.raises(InputError, match=message):
        fit(texts, labels, **options)


class Wordy:
    def encode(self, texts):
        return texts


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(["a", "b"], [0, 1], names=["x", "y"]), "must be a dict"),
        (lambda m: m.fit(["a", "b"], [0, 1], names={0: ["x"]}), "must be a string, not list"),
        (lambda m: m.fit(["a", "b"], [0, 1], progress=True), "must be a function"),
        (lambda m: m.partial_fit(["a"], [0], classes=3), "classes must be a list"),
        (lambda m: m.partial_fit(["a"], [0], classes=["0"]), "mix strings and numbers"),
        (lambda m: m.score(["a"], [0], sample_weight=[1, 2]), "a number for each text"),
        (lambda m: m.explain(["a"], neighbours=1.5), "a whole number, not float"),
        (lambda m: m.predict(None), "must be a list, not NoneType"),
        (lambda m: m.save(None), "must be a string or a path"),
        (lambda m: m.export(5), "folder must be"),
        (lambda m: m.load(7), "must be a string or a path"),
        (lambda m: m.set_params(encoder=BagOfWords).fit(["a", "b"], [0, 1]), "an object with"),
        (lambda m: m.set_params(encoder=Wordy()).fit(["a", "b"], [0, 1]), "a table of numbers"),
    ],
)
def test_a_wrong_type_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(fit(["a", "b"], [0, 1]))


def test_explanations_list_the_nearest_examples_and_keep_text_as_text():
    attack = "<script>alert(1)</script> apple"
    model = fit([attack, "apple pie", "zebra foal"], ["<b>", "apple", "zebra"])
    found, empty = model.explain(["apple pie", ""], neighbours=9)
    assert [each.text for each in found.neighbours] == ["apple pie", attack, "zebra foal"]
    assert found.neighbours[0].similarity == pytest.approx(1) and found.words is None
    assert (
        found.probability == model.predict_proba(["apple pie", ""]).max() and not empty.neighbours
    )
    page = model.explain_html([attack])
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page


def test_the_estimator_loads_on_first_use():
    code = (
        "import sys, fastfs.cli, fastfs.classify, fastfs.classify.saving\n"
        "assert not {'sklearn', 'transformers', 'fastfs.oov'} & set(sys.modules)\n"
        "assert fastfs.FewShotClassifier is fastfs.classify.FewShotClassifier\n"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_banking77_with_the_default_encoder(data_dir):
    """A small check on rows of the training file; bench/accuracy/ has the full one."""
    documents, seen, train, test = read_documents(data_dir / BANKING), Counter(), [], []
    for row in np.random.default_rng(0).permutation(len(documents)):
        label = documents.classes[documents.labels[row]]
        seen[label] += 1
        if seen[label] <= 10:
            (train if seen[label] <= 5 else test).append((documents.raw[row], label))
    model = FewShotClassifier(SentenceEncoder()).fit(*zip(*train, strict=True))
    texts, labels = zip(*test, strict=True)
    probabilities = model.predict_proba(texts)
    accuracy = np.mean(model.classes_[probabilities.argmax(1)] == labels)
    assert model.uses_names_ and accuracy > 0.76
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.05)
