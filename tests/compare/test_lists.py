"""Files of episodes, in Python and on the command line."""

import csv
import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fastfs import EpisodeSampler, InputError, VariableSampler, text
from fastfs.compare import difference, load_results, read_episodes, write_episodes

FIXTURES = Path(__file__).parent / "fixtures"
LABELS = ["ant", "bee", "cat"] * 4
DOCUMENTS = text.Documents(
    "toy", [*"abcdefghijkl"], [*"abcdefghijkl"], LABELS[:3], torch.arange(12) % 3, ["A", "B", "C"]
)
EVEN = EpisodeSampler(LABELS, way=2, shot=1, query=2)
COMPARE = "compare data.jsonl --vectors vectors.txt --max-steps 2"


@pytest.mark.parametrize("name", ["episodes-v1.jsonl", "episodes-v2.jsonl"])
@pytest.mark.parametrize("data", [DOCUMENTS, LABELS])
def test_both_formats_are_read(name, data):
    listed = read_episodes(FIXTURES / name, data)
    assert len(listed) == 2 and all(map(torch.equal, listed.sample(0, 2), EVEN.sample(0, 2)))


def test_uneven_episodes_keep_the_files_row_numbers(tmp_path):
    documents = replace(DOCUMENTS, rows=range(0, 24, 2))
    sampler = VariableSampler(documents.labels, way=2, shot=(1, 2), queries=4, unseen=1)
    write_episodes(path := tmp_path / "list.jsonl", sampler, documents, episodes=9, start=2)
    first = json.loads(path.read_text().splitlines()[0])
    assert [LABELS[rows[0] // 2] for rows in first["support"]] == first["classes"]
    assert all(map(torch.equal, read_episodes(path, documents).sample(0, 9), sampler.sample(2, 9)))
    with pytest.raises(InputError, match="other labels than those of `data=`"):
        write_episodes(path, sampler, sorted(LABELS))


def test_a_published_list_may_be_flat_named_and_compressed(tmp_path):
    episodes = [{"classes": ["B", "A"], "support": [1, 0], "query": [3, 4], "id": "x"}]
    (path := tmp_path / "list.json.gz").write_bytes(
        gzip.compress(json.dumps(episodes, indent=1).encode())
    )
    batch = read_episodes(path, DOCUMENTS).sample(0, 1)
    assert [each.tolist() for each in batch] == [[[1, 0]], [[1, 0]], [[4, 3]]]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("v2", LABELS[:-1], "line 1: the episodes are of other data, whose labels"),
        ("v2", replace(DOCUMENTS, rows=range(1, 13)), "labels or row numbers differ"),
        ("v2", replace(DOCUMENTS, raw=[*"abcdefghijkz"]), "texts or class names differ"),
        ("v1", LABELS[1:] + LABELS[:1], "line 1: episode 0: .* is the list for other data"),
    ],
)
def test_other_data_is_refused(name, data, message):
    with pytest.raises(InputError, match=message):
        read_episodes(FIXTURES / f"episodes-{name}.jsonl", data)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"support": [0, 1], "query": [0]}', "line 3: episode 1: row 0 is in both"),
        ('{"support": [0, 1], "query": [3], "format_version": 3}', "line 3: .*upgrade fastfs"),
        ('{"format_version": "2"}', "line 3: .* must be a number from 1; got '2'"),
        ('{"labels_fingerprint": "a\\nb"}', r"line 3: .*fingerprint is 'a\\nb'"),
        ('{"support": [0, 1], "que', "line 3: not JSON"),
        ("7", 'line 3: episode 1: it must have the keys "support"'),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "list.jsonl").write_text('{"support": [0, 1], "query": [3]}\n\n' + line)
    with pytest.raises(InputError, match=message) as raised:
        read_episodes(path, LABELS)
    assert str(raised.value).count("list.jsonl") == 1


@pytest.mark.parametrize("sizes", ["--query 4", "--way 2-4 --shot 1-3 --queries 12 --unseen 1"])
def test_a_comparison_on_its_exported_episodes_is_the_same(command, sizes):
    line = f"{COMPARE} --model avg+nearest,idf+prototype"
    command(f"{line} {sizes} --splits splits.json --episodes 30 --export-episodes --out first")
    (path,) = Path("first/episodes").iterdir()
    assert path.name in command(f"{line} --episode-list {path} --splits splits.json --out second")
    for drawn, listed in zip(load_results("first"), load_results("second"), strict=True):
        assert torch.equal(drawn.accuracies, listed.accuracies)
        assert (
            difference(listed, drawn).mean == 0 and drawn.record["auroc"] == listed.record["auroc"]
        )
    path.write_text("".join(reversed(path.read_text().splitlines(True))))
    command(f"{line} --episode-list {path} --splits splits.json --out second")
    edited = load_results("second")[1]
    assert torch.equal(edited.accuracies, listed.accuracies.flip(2))
    with pytest.raises(InputError, match="cannot be paired"):
        difference(edited, listed)


def test_an_export_never_replaces_the_list_that_is_read(command):
    line = f"{COMPARE} --model avg+nearest --splits splits.json --export-episodes --out out"
    command(f"{line} --query 4 --episodes 9")
    (path,) = Path("out/episodes").iterdir()
    assert "replace the input" in command(f"{line} --episode-list {path} --episodes 2", status=2)
    assert len(path.read_text().splitlines()) == 9
    Path("splits.json").replace("out/results.json")
    line = line.replace("splits.json", "out/results.json")
    assert "replace the input out/results.json" in command(line, status=2)


def test_models_never_train_on_a_lists_classes(command):
    Path("list.jsonl").write_text('{"support": [0, 1], "query": [15, 16, 30]}\n' * 2)
    line = f"{COMPARE} --model signatures --episode-list list.jsonl"
    (record,) = command(f"{line} --json")["results"]
    (split,) = record["classes"]
    assert split["test"] == ["0", "1"] and (len(split["train"]), len(split["val"])) == (10, 3)
    assert record["episodes"] == 2 and record["training"][0]["steps"] == 2
    for flags, cause in {
        "--splits splits.json": "the class '0' is in --episode-list",
        "--splits 2": "give one split",
        "--shot 1": "leave out --shot",
        "--episodes 3": "the list has 2 episodes",
        "--resamples 2": "fixed rows",
    }.items():
        assert cause in command(f"{line} {flags}", status=2)


def test_eval_exports_and_takes_episodes_and_predictions(command):
    settings = "--vectors vectors.txt --splits splits.json --model avg --shot 1 --query 4"
    command(f"train data.jsonl {settings} --max-steps 0 --episodes 2 --out model")
    line = "eval model data.jsonl --details"
    drawn = command(f"{line} --episodes 12 --export-episodes e.jsonl --resamples 2 --json")
    listed = command(f"{line} --episode-list e.jsonl --export-predictions p.csv --json")
    for key in ("accuracy", "episodes", "class_accuracies", "hardest"):
        assert listed[key] == drawn[key]
    with open("p.csv") as file:
        right = [row["label"] == row["predicted"] for row in csv.DictReader(file)]
    assert len(right) == 240 and np.mean(right) == pytest.approx(drawn["accuracy"])
    assert drawn["ci95_rows"] >= drawn["ci95"]
    printed = command(f"{line} --episode-list e.jsonl --episodes 3")
    assert "Hardest episodes" in printed and "step cap" not in printed
    assert "leave out --way" in command(f"{line} --episode-list e.jsonl --way 2", status=2)
    assert "replace the input" in command(f"{line} --export-predictions data.jsonl", status=2)


def test_evals_tables_mark_the_step_cap_and_a_transductive_head(command):
    settings = "--vectors vectors.txt --splits splits.json --model cnn+soft-kmeans --query 2"
    command(f"train data.jsonl {settings} --shot 1 --max-steps 1 --episodes 2 --out model")
    printed = command("eval model data.jsonl --episodes 2 --details")
    assert printed.count("step cap") == 2 and printed.count("other queries") == 3


def test_a_split_by_class_names_may_not_train_on_a_lists_classes(command):
    names = [f"topic {label}" for label in range(15)]
    Path("labels.json").write_text(json.dumps(names))
    split = {"train": names[:5], "val": names[5:10], "test": names[10:]}
    Path("named.json").write_text(json.dumps(split))
    Path("list.jsonl").write_text('{"support": [0, 1], "query": [15, 16, 30]}\n')
    line = f"{COMPARE} --model signatures --episode-list list.jsonl --splits named.json"
    assert "the class 'topic 0' is in --episode-list" in command(line, status=2)
