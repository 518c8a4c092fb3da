"""Files of several folds, and the suites that run on them."""

import csv
import gzip
import json
from pathlib import Path
from statistics import fmean

import pytest

from fastfs import InputError, text
from fastfs.compare import read_plan, read_suite
from fastfs.encoders.sentence import SentenceEncoder

ENCODER = Path(__file__).parents[1] / "classify" / "fixtures" / "sentence-model"
SETS = ("huffpost", "reuters", "20news", "banking77", "clinc150")
FOLDS = {
    "01": {"train": [0, 1], "val": [2, 3], "test": [4, 5]},
    "02": {"train": [4, 5], "val": [0, 2], "test": [1, 3]},
}


@pytest.fixture
def data(command, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", "cache")
    for number, name in enumerate(SETS):
        (folder := Path("data", name)).mkdir(parents=True)
        rows = [{"text": f"{'ab'[i % 2]} {number} {i * 37}", "label": i % 6} for i in range(48)]
        lines = "\n".join(map(json.dumps, rows))
        (folder / "data.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
        (folder / "labels.json").write_text(json.dumps([*"uvwxyz"]))
        (folder / "splits_5fold.json").write_text(json.dumps(FOLDS))
    return Path("data")


def test_a_suite_encodes_each_set_once_and_writes_one_table_of_them_all(command, data, monkeypatch):
    encoded, in_chunks = [], SentenceEncoder.in_chunks

    def counted(encoder, texts):
        encoded.append(len(texts))
        yield from in_chunks(encoder, texts)

    monkeypatch.setattr(SentenceEncoder, "in_chunks", counted)
    line = f"compare data --suite five-splits --encoder {ENCODER} --way 2 --query 2 --episodes 10"
    line += " --model sentence+nearest,sentence+prototype --out out"
    printed = command(line)
    assert encoded == [48] * 5 and printed.count("All data sets") == 2
    for name in ("results.md", "results.tex", "report.html"):
        assert "All data sets, 2-way 5-shot" in Path("out", name).read_text()
    rows = [*csv.DictReader(Path("out/results.csv").read_text().splitlines())][3::4]
    cells = printed.split("All data sets")[2].splitlines()[4].replace("*", "").split()[1::3]
    means = [100 * float(row["accuracy"]) for row in rows]
    gap = fmean(100 * float(row["difference"]) for row in rows)
    assert [*map(float, cells)] == pytest.approx([*means, fmean(means), gap], abs=0.006)
    monkeypatch.setattr("fastfs.experiments.testing.evaluate", None)
    assert command(line) == printed


def test_a_suite_says_which_files_it_lacks(command, data):
    assert [len(models) for _, models in read_suite("five-splits", data).studies()] == [4] * 5
    (data / "reuters" / "labels.json").unlink()
    error = command("compare data --suite five-splits", status=2)
    assert "lacks reuters/labels.json." in error and '"train", "val" and "test"' in error
    assert "lacks all of its files" in command("compare elsewhere --suite five-splits", status=2)
    assert "choose from five-splits" in command("compare data --suite five", status=2)


def test_one_fold_is_chosen_by_its_key_or_number(command, data):
    file = "data/reuters/splits_5fold.json"
    second = text.ClassSplit.from_dict(FOLDS["02"])
    assert text.read_split(f"{file}:2") == text.read_split(f"{file}:02") == second
    with pytest.raises(InputError, match=r"no fold '3'; it has .01., .02."):
        text.read_split(f"{file}:3")
    Path("data/plan.toml").write_text(
        '[[data]]\npath = "x"\nsplits = "reuters/splits_5fold.json:2"'
    )
    assert read_plan("data/plan.toml").data[0].splits == f"{file}:2"
    shared = "data/reuters/data.jsonl.gz --way 2 --query 2 --episodes 10"
    line = f"{shared} --model sentence+nearest --encoder {ENCODER} --splits {file}"
    assert f"choose it as in {file}:1" in command(f"train {line} --out model", status=2)
    first = command(f"train {line}:1 --out model --json")
    other = command(f"eval model {shared} --splits {file}:2 --json")
    (both,) = command(f"compare {line} --json")["results"]
    assert both["splits"] == [first["split"], other["split"]]
    assert both["accuracy"] == pytest.approx((first["accuracy"] + other["accuracy"]) / 2)
