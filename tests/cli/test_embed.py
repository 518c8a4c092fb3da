import json
import shutil

import numpy as np
import processes
import pytest
from fewshot_toy import SENTENCE_MODEL
from typer.testing import CliRunner

from fastfs import SentenceEncoder
from fastfs.cli import app
from fastfs.encoders import streaming
from fastfs.errors import InputError
from fastfs.text import read_documents

TEXTS = ["filler1", 'filler2, "filler3"\nfiller4 \u2028 日本語', "", "filler5 " * 40, "filler1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "_TEXTS_A_RANK", 2)
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"text": each, "id": 1}) + "\n" for each in TEXTS)
    )
    return tmp_path


def embed(line, stdin=None):
    words = ["embed", "--encoder", str(SENTENCE_MODEL), "--device", "cpu", *line.split()]
    result = CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_there_is_a_row_for_each_document_and_the_settings_are_reported():
    record = json.loads(embed("in.jsonl --out a.npy --precision int8 --prompt filler9 --json"))
    encoder = SentenceEncoder(SENTENCE_MODEL, precision="int8", prompt="filler9")
    texts = read_documents("in.jsonl", labelled=False).raw
    np.testing.assert_array_equal(np.load("a.npy"), encoder.encode(texts))
    assert (record["texts"], record["dim"], record["truncated"]) == (5, 16, 1)
    assert record["encoder"]["precision"] == "int8" and record["runs_on"].startswith("native")


def test_a_named_data_set_has_the_rows_that_other_commands_read(monkeypatch):
    monkeypatch.setattr(streaming, "_TEXTS_A_RANK", 1024)
    embed("demo --out a.npy")
    wanted = SentenceEncoder(SENTENCE_MODEL).encode(read_documents("demo").raw)
    np.testing.assert_array_equal(np.load("a.npy"), wanted)


def test_lines_from_stdin_in_windows():
    assert "Wrote 2 vectors" in embed("- --out a.npy --long mean", f"filler1\n\n{TEXTS[3]}\n")
    wanted = SentenceEncoder(SENTENCE_MODEL, long="mean").encode(["filler1", TEXTS[3].strip()])
    np.testing.assert_array_equal(np.load("a.npy"), wanted)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"text": "a"}\n{"text": [1]}\n', "line 2"), ('{"text": ""}', "no texts")],
)
def test_a_bad_file_leaves_the_old_output(folder, content, message):
    (folder / "in.jsonl").write_text(content)
    (folder / "a.npy").write_text("old")
    with pytest.raises(InputError, match=message):
        embed("in.jsonl --out a.npy --overwrite")
    assert (folder / "a.npy").read_text() == "old"


def test_the_output_is_a_npy_file_and_not_the_input(folder):
    with pytest.raises(InputError, match=r"must end in \.npy"):
        embed("in.jsonl --out a.csv")
    (folder / "link.npy").symlink_to("in.jsonl")
    with pytest.raises(InputError, match="would replace the input"):
        embed("in.jsonl --out link.npy")


@pytest.mark.slow
def test_ranks_write_what_one_process_writes(folder):
    shutil.copytree(SENTENCE_MODEL, "model")
    embed("in.jsonl --out alone.npy")
    statuses, out = processes.run(
        "embed in.jsonl --encoder model --out shared.npy --json", folder, ranks=2
    )
    assert statuses == [0, 0] and json.loads(out)["truncated"] == 1
    np.testing.assert_array_equal(np.load("shared.npy"), np.load("alone.npy"))
