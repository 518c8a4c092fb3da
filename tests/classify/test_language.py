import shutil

import pytest
from fewshot_toy import SENTENCE_MODEL, NamedBagOfWords, topic_tickets
from sklearn.base import clone

from fastfs import FewShotClassifier, SentenceEncoder
from fastfs.classify import encoding, load_classifier, model
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL

ENGLISH = ["my card was declined", "the payment failed", "where is my parcel", "nothing came"]
GERMAN = ["Meine Karte wurde abgelehnt", "Die Zahlung ist fehlgeschlagen", "Wo ist mein Paket?"]
CHINESE = ["我的卡被拒绝了", "付款失败", "我的包裹在哪里"]


@pytest.fixture
def chosen(monkeypatch):
    """Gives the name of the model that a fit would open."""

    def open_any_encoder(name, *rest):
        (stand_in := NamedBagOfWords()).name = str(name)
        return encoding.open_encoder(stand_in, "cpu")

    monkeypatch.setattr(model, "open_any_encoder", open_any_encoder)

    def fit(texts, encoder=None, **given):
        labels = [row % 2 for row in range(len(texts))]
        return FewShotClassifier(encoder).fit(texts, labels, **given).report_.encoder

    return fit


@pytest.mark.parametrize(
    "texts", [ENGLISH, ENGLISH + GERMAN, ["a", "b"], ["12", "😀", "<b>\x1f\x85\ufffe", "ok"]]
)
def test_english_and_texts_of_no_language_get_the_usual_encoder(texts, chosen, caplog):
    assert chosen(texts) == encoding.ENGLISH_MODEL and "English" not in caplog.text


@pytest.mark.parametrize("texts", [GERMAN, CHINESE, GERMAN + CHINESE + ENGLISH])
def test_other_languages_get_the_multilingual_encoder(texts, chosen, caplog):
    assert chosen(texts) == encoding.MULTILINGUAL_MODEL and "not in English" in caplog.text


def test_without_examples_the_pool_decides_and_then_the_names(chosen):
    assert chosen([], names=dict(enumerate(CHINESE))) == encoding.MULTILINGUAL_MODEL
    names = dict(enumerate(ENGLISH))
    assert chosen([], names=names, unlabelled=GERMAN) == encoding.MULTILINGUAL_MODEL


@pytest.mark.parametrize(
    "english",
    [
        encoding.ENGLISH_MODEL,
        DEFAULT_SENTENCE_MODEL,
        "all-MiniLM-L6-v2@main",
        "/models/e5-small-v2",
    ],
)
def test_a_named_encoder_is_kept_and_an_english_one_gets_a_warning(english, chosen, caplog):
    assert chosen(GERMAN, SENTENCE_MODEL) == str(SENTENCE_MODEL)
    assert chosen(ENGLISH, english) == english and "English" not in caplog.text
    assert chosen(GERMAN, english) == english and "trained on English" in caplog.text


def test_e5_gets_its_prompt_and_a_saved_classifier_keeps_what_it_had(tmp_path):
    folder = str(shutil.copytree(SENTENCE_MODEL, tmp_path / "e5-small-v2"))
    texts, labels = topic_tickets(3)

    def answers(model):
        return model.fit(texts[1:], labels[1:]).predict_proba(texts).tolist()

    prompted, plain = (SentenceEncoder(folder, prompt=each) for each in ("query: ", None))
    named = answers(FewShotClassifier(folder))
    assert named == answers(FewShotClassifier(prompted)) != answers(FewShotClassifier(plain))
    for encoder in (plain, folder):
        expected = answers(model := FewShotClassifier(encoder))
        model.save(tmp_path / "saved")
        model.export(tmp_path / "exported")
        exported, saved = (load_classifier(tmp_path / each) for each in ("exported", "saved"))
        assert saved.predict_proba(texts).tolist() == expected
        assert answers(clone(saved)) == answers(clone(exported)) == expected
    assert saved.encoder == folder
