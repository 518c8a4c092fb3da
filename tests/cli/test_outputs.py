import os
import shutil
from pathlib import Path

import pytest
import torch
from fewshot_toy import FIXTURES, SENTENCE_MODEL

from fastfs import InputError, storage
from fastfs.overwriting import check_outputs
from fastfs.text import Vectors

INPUTS = ["data.csv", "corpus", "table", "contextual:encoder", "model", "owner/name", None, "-"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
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
        check_outputs({"--html": output}, INPUTS, overwrite=True)


@pytest.mark.parametrize("output", [None, "new.html", "empty.html", "unread", "."])
def test_other_outputs_pass(output):
    Path("empty.html").touch()
    assert check_outputs({"--html": output, "--a": os.devnull, "--b": os.devnull}, INPUTS) is None


def test_two_outputs_need_two_names():
    with pytest.raises(InputError, match="--a and --b both name"):
        check_outputs({"--a": "new.html", "--b": "./new.html"})


def write(path, text, **options):
    check_outputs({"--out": path}, **options)
    with storage.atomic_write(path) as file:
        file.write(text)


@pytest.mark.parametrize("path", ["old.html", "model/old.html"])
def test_a_persons_file_is_replaced_only_with_overwrite(path):
    with pytest.raises(InputError, match=r"no record of writing it.*`overwrite=True`"):
        write(path, "ours")
    assert Path(path).read_text() == "x"
    write(path, "ours", overwrite=True)
    assert Path(path).read_text() == "ours"


def test_our_own_file_is_replaced_until_someone_edits_it():
    write("a.csv", "first")
    write("a.csv", "second")
    shutil.copy("a.csv", "kept.csv")
    Path("a.csv").write_text("edited")
    with pytest.raises(InputError, match="has been edited"):
        write("a.csv", "third")
    with pytest.raises(InputError, match="no record"):
        write("kept.csv", "third")
    assert (Path("a.csv").read_text(), Path("kept.csv").read_text()) == ("edited", "second")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_is_saved_during_the_work_stays(overwrite):
    write("a.csv", "first")
    check_outputs({"--out": "a.csv"}, overwrite=overwrite)
    with pytest.raises(InputError, match="edited"), storage.atomic_write("a.csv") as file:
        file.write("ours")
        Path("a.csv").write_text("theirs")
    assert Path("a.csv").read_text() == "theirs"


def test_writing_works_where_the_cache_cannot_be_written(monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", "data.csv")
    write("a.csv", "first")
    assert Path("a.csv").read_text() == "first"
