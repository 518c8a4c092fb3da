import json

import oov_toy as toy
import pytest
import torch
from typer.testing import CliRunner

from fastfs import InputError
from fastfs.cli.oov import app
from fastfs.text import Tokenizer

TEXTS = [
    *toy.uses("blick", 0, 1),
    *toy.uses("3.75", 1, 2),
    *toy.uses("IL-2", 2, 4),
    *toy.uses("zorb", 2, 3),
    *toy.uses("p53,", 4, 3),
]
CHOICE = {"min_count": 2, "numbers": False, "compounds": True}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(IL-2), IL\u20112's IL-2-dependent", "( il-2 ) , il-2 's il-2-dependent"),
        ("pre- and -5 a - b c--d e-(f)", "pre - and - 5 a - b c -- d e - ( f )"),
        ("1.5-fold β-catenin", "1.5-fold β-catenin"),
    ],
)
def test_hyphens_join_only_words_that_touch_them(text, words):
    assert Tokenizer().split([text], compounds=True) == [words.split()]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, {"il": 4, "2": 4, "zorb": 3, "p53": 3, "3.75": 2, "blick": 1}),
        ({"min_count": 3}, {"il": 4, "2": 4, "zorb": 3, "p53": 3}),
        ({"numbers": False}, {"il": 4, "zorb": 3, "p53": 3, "blick": 1}),
        (CHOICE, {"il-2": 4, "zorb": 3, "p53": 3}),
    ],
)
def test_the_listed_words_are_the_embedded_ones(options, counts):
    assert list(toy.trained().new_words(TEXTS, **options).items()) == list(counts.items())
    assert set(toy.trained().embed(TEXTS, **options).words) == set(counts)


def test_a_compound_gets_the_vector_of_its_name():
    found = toy.trained().embed(TEXTS, **CHOICE)
    torch.testing.assert_close(found.table[0], toy.trained().embed(TEXTS, ["IL-2"]).table[0])


def test_new_neighbours_are_the_other_embedded_words():
    model = toy.trained()
    table = model.embed(TEXTS, **CHOICE).table
    words, cosines = zip(*model.explain(iter(TEXTS), "IL-2", **CHOICE).new_neighbours, strict=True)
    assert words == ("zorb", "p53")
    assert cosines == pytest.approx(torch.cosine_similarity(table[:1], table[1:]), abs=1e-5)
    # Neither the word's own parts, nor a warning about a word that was not asked for.
    found = model.explain([*TEXTS, "alone"], "IL-2").new_neighbours
    assert {word for word, _ in found} == {"zorb", "p53", "3.75", "blick", "alone"}
    assert model.explain(TEXTS, "zorb", min_count=9).new_neighbours == []


def test_mistakes_are_named():
    with pytest.raises(InputError, match="min_count must be"):
        toy.trained().new_words(TEXTS, min_count=0)
    with pytest.raises(InputError, match="name no words"):
        toy.trained().embed(TEXTS, ["zorb"], min_count=2)


def test_the_commands(tmp_path):
    toy.trained().save(tmp_path / "model")
    (tmp_path / "notes").write_text("\n".join(TEXTS), encoding="utf-8")

    def run(command, *more):
        given = [command, str(tmp_path / "model"), str(tmp_path / "notes"), "--compounds"]
        given += ["--min-count", "2", "--no-numbers", *more]
        return CliRunner().invoke(app, given, catch_exceptions=False).stdout

    assert run("embed", "--list") == "il-2\t4\nzorb\t3\np53\t3\n"
    assert json.loads(run("embed", "--list", "--json")) == {"il-2": 4, "zorb": 3, "p53": 3}
    assert list(json.loads(run("embed", "--json"))) == ["il-2", "zorb", "p53"]
    assert run("explain", "IL-2").partition("new words:")[2].split()[1] == "zorb"
    with pytest.raises(InputError, match="--list finds the words"):
        run("embed", "--list", "zorb")
