"""A removed text is in no part of the classifier's folder."""

import pytest
from fewshot_toy import FIXTURES, SENTENCE_MODEL, NamedBagOfWords, topic_tickets
from typer.testing import CliRunner

from fastfs import FewShotClassifier, InputError
from fastfs.cli import app

TEXTS, LABELS = topic_tickets(3)
SECRET = "secret4111 topic10word0"
POOL = topic_tickets(6, seed=2)[0]


def holds(folder, text="secret4111"):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def remove(folder, *flags):
    return CliRunner().invoke(app, ["remove", str(folder), *flags], catch_exceptions=False)


def save_twice(folder, earlier, later, encoder=SENTENCE_MODEL):
    """Each has the secret as an "example", as "unlabelled" text, or as neither."""
    for role, names in ((earlier, False), (later, True)):
        model = FewShotClassifier(encoder, use_names=names).fit(TEXTS, LABELS, unlabelled=POOL)
        more = ([SECRET], ["private"]) if role == "example" else ([], [])
        model.partial_fit(*more, unlabelled=[SECRET] if role == "unlabelled" else None)
        model.save(folder, keep_previous=True)
    return model


@pytest.mark.parametrize(
    ("earlier", "later", "flags"),
    [
        ("unlabelled", "example", ["--text", SECRET.upper()]),
        ("example", "unlabelled", ["--text", SECRET]),
        ("example", "neither", ["--text", SECRET]),
        ("unlabelled", "example", ["--class", "private"]),
        ("unlabelled", "neither", ["--unlabelled"]),
    ],
)
def test_the_command_leaves_it_nowhere(tmp_path, earlier, later, flags):
    save_twice(tmp_path, earlier, later)
    assert holds(tmp_path / "previous") and remove(tmp_path, *flags).exit_code == 0
    assert not holds(tmp_path)
    kept = FewShotClassifier.load(tmp_path / "previous")
    assert len(kept.list_examples()) == len(TEXTS) and kept.use_names is False


def test_saving_after_a_removal_leaves_it_nowhere(tmp_path):
    model = save_twice(tmp_path, "example", "example", NamedBagOfWords())
    model.remove_examples([SECRET]).save(tmp_path)
    assert not holds(tmp_path) and holds(tmp_path / "previous", TEXTS[0])


def test_nothing_changes_if_the_earlier_classifier_cannot_do_without_it(tmp_path):
    FewShotClassifier(SENTENCE_MODEL).fit([SECRET, TEXTS[0]], ["a", "b"]).save(tmp_path)
    model = FewShotClassifier(SENTENCE_MODEL).fit([SECRET, *TEXTS], ["apple", *LABELS])
    model.save(tmp_path, keep_previous=True)
    with pytest.raises(InputError, match="delete that folder or move it"):
        remove(tmp_path, "--text", SECRET)
    assert FewShotClassifier.load(tmp_path).list_examples() == model.list_examples()


def test_words_that_were_inferred_from_it_go_too(tmp_path):
    vectors = FIXTURES.parents[1] / "oov/fixtures/model-v1/vectors"
    model = FewShotClassifier.load(FIXTURES / "filled-v1", vectors=vectors)
    word = model._model.encoder.vectors.inferred.words[0]
    model.set_params(oov_model=None).partial_fit([], [], unlabelled=[word]).save(tmp_path)
    assert holds(tmp_path, word)
    texts = [word, *(text for text, _ in model.list_examples() if word in text)]
    model.remove_examples(texts).save(tmp_path)
    assert not holds(tmp_path, word)
