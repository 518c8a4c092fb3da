import os
import shutil
from pathlib import Path

import pytest
import torch
from fewshot_toy import FIXTURES, SENTENCE_MODEL

from fastfs import InputError
from fastfs.cli.outputs import check_outputs
from fastfs.text import Vectors

INPUTS = ["data.csv", "corpus", "table", "contextual:encoder", "model", "owner/name", None, "-"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model", "unread"):
        shutil.copytree(FIXTURES / "static-v1", name)
    shutil.copytree(SENTENCE_MODEL, "encoder")
    Vectors(["a"], torch.ones(1, 2)).save("table")
    os.mkdir("corpus")
    for name in ("data.csv", "piped.txt", "corpus/a.txt", "old.html", "model/old.html"):
        Path(name).write_text("x")
    os.link("data.csv", "hard.csv")
    os.symlink("unread/config.json", "link.json")
    with open("piped.txt") as piped:
        monkeypatch.setattr("sys.stdin", piped)
        yield


@pytest.mark.parametrize(
    "output",
    [
        *("data.csv", "corpus/../data.csv", "hard.csv", "piped.txt", "corpus/a.txt"),
        *("table/vocab.txt", "encoder", "encoder/tokenizer.json", "model/config.json"),
        *("unread/config.json", "unread/tensors-d765eee4a271a72a.safetensors", "link.json"),
    ],
)
def test_an_input_or_a_model_is_not_replaced(output):
    with pytest.raises(InputError, match=f"--html {output} would replace"):
        check_outputs({"--html": output}, INPUTS)


@pytest.mark.parametrize("output", [None, "new.html", "old.html", "model/old.html", "unread", "."])
def test_other_outputs_pass(output):
    assert check_outputs({"--html": output, "--a": os.devnull, "--b": os.devnull}, INPUTS) is None


def test_two_outputs_need_two_names():
    with pytest.raises(InputError, match="--a and --b both name"):
        check_outputs({"--a": "new.html", "--b": "./new.html"})
