import pytest
from fewshot_toy import SENTENCE_MODEL, NamedBagOfWords

from fastfs import FewShotClassifier
from fastfs.classify import encoding, model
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
