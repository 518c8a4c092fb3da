import inspect
import json
import re
from itertools import count

import oov_toy as toy
import pytest
import torch
from typer.testing import CliRunner

from fastfs import InputError, oov
from fastfs.cli import oov as commands
from fastfs.text import open_vectors


def run(*arguments):
    return CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("oov")
    (home / "corpus.txt").write_text("\n".join(map(" ".join, toy.corpus())), encoding="utf-8")
    text = "\r\n".join([*toy.uses("Zorb,", 2), "blick"])
    (home / "text.txt").write_text(text, encoding="utf-8-sig")
    toy.vectors().save_word2vec(home / "toy.vec")
    toy.trained().save(home / "model")
    return home


def test_train_then_adapt(home, tmp_path):
    (tmp_path / "skip.txt").write_text("baax\tany definition\n\nCAAX\n")
    options = ["--max-steps", 4, "--batch", 8, "--json"]
    result = run(
        *("train", home / "corpus.txt", "--vectors", home / "toy.vec", "--out", tmp_path / "m"),
        *("--loss", "cosine", "--no-linear-path", "--morphology", "gate", "--shots", 3),
        *("--exclude", tmp_path / "skip.txt", *options),
    )
    report = json.loads(result.stdout)
    assert report["best_loss"] < report["first_loss"] and "train the model" in result.stderr
    assert report["mrr"].keys() >= {"HiCE", "a la carte"} and 0 < report["mrr"]["HiCE"] <= 1
    result = run("adapt", tmp_path / "m", home / "corpus.txt", "--out", tmp_path / "a", *options)
    assert json.loads(result.stdout)["steps"] == 4
    record = oov.Embedder.load(tmp_path / "a").provenance
    assert record.shots == (3, 3) and record.objective.contrastive == 0
    assert record.excluded == {"baax", "caax"} and not record.excluded & record.trained


def test_training_to_a_time_limit_reports_to_a_log_and_closes_with_the_baselines(home, monkeypatch):
    monkeypatch.setattr("fastfs.oov.hice.pace.monotonic", count(0, 20).__next__)
    options = ("--vectors", home / "toy.vec", "--out", home / "quick", "--batch", 8, "--overwrite")
    result = run("train", home / "corpus.txt", *options, "--max-minutes", 1)
    assert "about 40 s left." in result.stderr and " of 3. " in result.stdout
    assert re.search(r"rank .*HiCE 0\.\d{3}", closing := result.stdout.splitlines()[-1])
    assert "a la carte 0." in closing
    assert (
        "--max-minutes sets" in run("train", home / "corpus.txt", *options, "--max-steps", 5).stderr
    )


def test_embed_prints_word2vec_text_and_warns(home, tmp_path):
    with pytest.warns(UserWarning, match="no known word stands near 'blick'"):
        result = run("embed", home / "model", home / "text.txt")
    (tmp_path / "new.vec").write_text(result.stdout, encoding="utf-8")
    found = open_vectors(tmp_path / "new.vec").load()
    assert found.words == ["zorb", "blick"] and toy.topic_of(toy.trained(), found.table[0]) == 2
    named = json.loads(run("embed", home / "model", home / "text.txt", "Zorb", "--json").stdout)
    torch.testing.assert_close(torch.tensor(named["Zorb"]), found.table[0])


def test_phrases_are_printed_as_save_word2vec_writes_them(home, tmp_path):
    texts, phrases = toy.uses("new york city", 2), ["new york", "york city"]
    (tmp_path / "text").write_text("\n".join(texts), encoding="utf-8")
    printed = run("embed", home / "model", tmp_path / "text", *phrases).stdout
    oov.Embedder.load(home / "model").embed(texts, phrases).save_word2vec(tmp_path / "new.vec")
    assert printed == (tmp_path / "new.vec").read_text(encoding="utf-8")
    assert [line.split()[0] for line in printed.splitlines()] == ["2", "new_york", "york_city"]


def test_explain(home):
    arguments = ("explain", home / "model", home / "text.txt")
    assert json.loads(run(*arguments, "zorb", "--json").stdout)["neighbours"][0][0] in toy.TOPICS[2]
    assert "Sentences by weight" in run(*arguments, "zorb").stdout
    with pytest.warns(UserWarning, match="spelling alone"):
        assert "Sentences by weight" not in run(*arguments, "blick").stdout


def test_eval_sets_the_model_beside_the_baselines(home):
    arguments = ("eval", home / "model", "held-out", home / "corpus.txt", "--min-count", 6)
    report = json.loads(run(*arguments, "--json").stdout)
    score = report["scores"]["HiCE"]["cosine K=2"]
    assert 0.8 < score["interval"][0] < score["value"] < score["interval"][1]
    assert "additive" in report["scores"] and "word2vec" in report["missing"]
    assert report["missing"]["FastText"] == "train with --fasttext"
    assert "| a la carte" in run(*arguments).stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed {0}/model {0}/text.txt absent", "not in the text: 'absent'"),
        ("embed {0}/model {0}/none.txt", "cannot read"),
        ("embed {0}/model {0}/text.txt --vectors {0}/toy.vec", "fingerprint"),
        ("embed {0}/none {0}/text.txt", "no model at"),
        ("train {0}/empty.txt --out {0}/out", "empty"),
        ("train {0}/text.txt --vectors {0}/toy.vec --out {0}/out", "give more text"),
        ("train {0}/corpus.txt --out {0}/out --shots 5-2", "shots"),
        ("train {0}/corpus.txt --out {0}/corpus.txt", "is not a folder"),
        ("adapt {0}/model {0}/corpus.txt --out {0}/corpus.txt", "is not a folder"),
        ("adapt {0}/model {0}/corpus.txt --out {0}/model/.", "would replace the input"),
        ("eval {0}/model chimera {0}", "no file named l2"),
        ("eval {0}/model tagging {0}/text.txt", "expected a token and a tag"),
    ],
)
def test_mistakes_are_named(home, command, message):
    (home / "empty.txt").touch()
    with pytest.raises(InputError, match=message):
        run(*(part.format(home) for part in command.split()))
    assert not (home / "out").exists()


@pytest.mark.parametrize("name", ["train", "adapt"])
def test_the_commands_defaults_are_the_librarys(name):
    library = {k: p.default for k, p in inspect.signature(getattr(oov, name)).parameters.items()}
    library |= vars(oov.HiCEConfig())
    command = getattr(getattr(commands, name), name)
    for key, option in inspect.signature(command).parameters.items():
        if key in library and key not in ("out", "shots", "exclude", "device"):
            assert option.default == library[key], key
