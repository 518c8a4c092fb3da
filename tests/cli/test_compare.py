import csv
import html.parser
import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import runner, untimed
from scipy import stats
from topics import write_topics

from fastfs import InputError
from fastfs.compare import difference, load_results, read_plan
from fastfs.experiments.records import Record

FIXTURES = Path(__file__).parent / "fixtures"
BASE = "compare data.jsonl --vectors vectors.txt --query 10 --episodes 40 --max-steps 2"
UNTRAINED = f"{BASE} --splits splits.json --model avg+nearest,idf+prototype"


@pytest.fixture
def fastfs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_topics(tmp_path))
    return runner(monkeypatch, capsys)


def test_a_result_is_that_of_train_with_the_same_settings(fastfs):
    settings = "--splits splits.json --model signatures --variant paper --seed 3 --json"
    (compared,) = fastfs(f"{BASE} {settings}")["results"]
    trained = fastfs(f"{BASE.replace('compare', 'train')} {settings} --out model")
    for key in (
        "data",
        "vectors",
        "seed",
        "options",
        "stream_version",
        "fastfs_version",
        "backend",
    ):
        assert compared[key] == trained[key]
    assert compared["splits"] == [trained["split"]]
    assert [compared[key] for key in ("accuracy", "ci95")] == pytest.approx(
        [trained[key] for key in ("accuracy", "ci95")]
    )


def test_train_and_compare_record_a_run_under_the_same_keys(fastfs):
    settings = "--splits splits.json --model cnn --shot 1-2 --max-tokens 9 --json"
    (compared,) = fastfs(f"{BASE} {settings}")["results"]
    trained = fastfs(f"{BASE.replace('compare', 'train')} {settings} --out model")
    details = {"confusions", "class_accuracies", "hardest"}
    for key in {each.name for each in fields(Record)} - details - {"accuracy", "ci95"}:
        assert trained.get(key) == compared[key], key
    assert untimed([trained["training"]]) == untimed(compared["training"])
    assert [trained["tested_head"]] == compared["tested_heads"]


def test_the_grid_has_every_way_shot_seed_and_split(fastfs):
    grid = "--way 3 --way 4 --shot 1,2 --seeds 2 --splits 3 --model avg+nearest,signatures"
    out = fastfs(f"{BASE} {grid} --out out")
    results = load_results("out")
    cells = [(each.record["way"], each.record["shot"]) for each in results[::2]]
    assert cells == [(3, 1), (3, 2), (4, 1), (4, 2)]
    assert all(each.accuracies.shape == (3, 2, 40) for each in results)
    assert results[1].record["training_seeds"] == [[0, 1], [2, 3], [4, 5]]
    assert torch.equal(*results[0].accuracies.unbind(1))  # nothing to train
    assert not torch.equal(*results[1].accuracies.unbind(1))
    assert out.count("40 episodes x 2 training seeds x 3 class splits") == 4


def test_differences_are_paired(fastfs):
    fastfs(f"{UNTRAINED} --baseline idf+prototype --out out")
    ours, baseline = load_results("out")
    test = stats.ttest_rel(*(each.accuracies.flatten().double() for each in (ours, baseline)))
    found = ours.record["difference"]
    interval = (found["mean"] - found["ci95"], found["mean"] + found["ci95"])
    assert interval == pytest.approx(tuple(test.confidence_interval()), abs=1e-6)
    assert baseline.record["difference"] is None


@pytest.mark.parametrize(
    ("other", "cause"), [("--splits 1", "splits"), ("--splits splits.json --seed 1", "seed")]
)
def test_results_of_other_episodes_are_not_paired(fastfs, other, cause):
    fastfs(f"{UNTRAINED} --out first")
    fastfs(f"{BASE} --model avg+nearest {other} --out second")
    with pytest.raises(InputError, match=f"cannot be paired: they differ in {cause}"):
        difference(load_results("first")[0], load_results("second")[0])


def test_exported_episodes_give_the_accuracies_and_confusions_elsewhere(fastfs):
    features = np.random.default_rng(0).normal(size=(300, 4))
    features[:, 0] += np.arange(300) % 15
    np.save("x.npy", features)
    line = "--model features+nearest --features x.npy --splits splits.json --export-episodes"
    (record,) = fastfs(f"{BASE} {line} --out out --json")["results"]
    (path,) = Path("out/episodes").iterdir()
    accuracies, mistakes = [], []
    for episode in map(json.loads, path.read_text().splitlines()):
        classes, support = np.array(episode["classes"]), np.array(episode["support"])
        assert (support % 15 == classes.astype(int)[:, None]).all()
        gaps = features[np.array(episode["query"])][:, :, None, None] - features[support]
        chosen = classes[np.square(gaps).sum(-1).min(-1).argmin(-1)]
        accuracies.append((chosen == classes[:, None]).mean())
        mistakes += [(a, b) for a, row in zip(classes, chosen, strict=True) for b in row if a != b]
    assert np.load(Path("out", record["accuracies_file"]))[0, 0] == pytest.approx(accuracies)
    top = record["confusions"][0]
    assert top["mistakes"] == mistakes.count((top["true"], top["predicted"]))
    assert top["mistakes"] == max(map(mistakes.count, set(mistakes))) and top["queries"] == 400


def test_exported_rows_are_the_files_rows(fastfs):
    lines = Path("data.jsonl").read_text().replace("\n", "\n\n", 100).splitlines()
    Path("data.jsonl").write_text("\n".join(lines))
    fastfs(f"{BASE} --model avg+nearest --splits splits.json --export-episodes --out out")
    (path,) = Path("out/episodes").iterdir()
    for episode in map(json.loads, path.read_text().splitlines()):
        for label, support, query in zip(
            *map(episode.get, ("classes", "support", "query")), strict=True
        ):
            assert {str(json.loads(lines[row])["label"]) for row in support + query} == {label}


def test_feature_files_are_compared_without_training_classes(fastfs):
    Path("all.json").write_text(json.dumps({"train": [], "val": [], "test": [*range(15)]}))
    np.save("good.npy", np.eye(15)[np.arange(300) % 15])
    np.save("broken.npy", np.full((300, 2), np.nan))
    line = "--features good.npy --features broken.npy --splits all.json --max-steps 0 --query 5"
    with pytest.warns(RuntimeWarning, match="could not be solved"):
        good, broken = fastfs(f"compare data.jsonl {line} --episodes 9 --out out --json")["results"]
    assert (good["name"], good["accuracy"]) == ("good.npy+ridge", 1)
    assert (broken["accuracy"], broken["unsolved"]) == (None, 9)


def test_each_input_brings_its_models(fastfs):
    for name in ("a.npy", "b.npy"):
        np.save(name, np.eye(15)[np.arange(300) % 15])
    results = fastfs(f"{BASE} --features a.npy --features b.npy --json")["results"]
    assert [each["name"] for each in results[3:]] == [
        "signatures-plus",
        "a.npy+ridge",
        "b.npy+ridge",
    ]


def test_a_splits_name_is_not_taken_for_a_folder_beside_the_plan(tmp_path):
    (tmp_path / "huffpost").mkdir()
    (tmp_path / "plan.toml").write_text('[[data]]\npath = "huffpost/data.csv"\nsplits = "huffpost"')
    assert read_plan(tmp_path / "plan.toml").data[0].splits == "huffpost"


def test_changed_inputs_or_more_episodes_are_not_answered_from_the_folder(fastfs, tmp_path):
    fastfs(f"{UNTRAINED} --out out")
    longer = f"{UNTRAINED} --episodes 60 --json"
    assert fastfs(f"{longer} --out out") == fastfs(longer)
    write_topics(tmp_path, seed=1)
    assert fastfs(f"{longer} --out out") == fastfs(longer)


def test_a_plan_is_read_from_its_own_folder_and_flags_replace_it(fastfs, tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "plan-v1.toml", tmp_path)
    first = json.loads(Path("splits.json").read_text())
    second = first | {"val": first["test"], "test": first["val"]}
    Path("folds.json").write_text(json.dumps({"01": first, "02": second}))
    monkeypatch.chdir(tmp_path.parent)
    results = fastfs(f"compare {tmp_path.name}/plan-v1.toml --episodes 7 --json")["results"]
    assert [
        (each["dataset"], each["name"], each["query"], len(each["splits"]), each["episodes"])
        for each in results
    ] == [
        ("folds", "idf+nearest", 10, 2, 7),
        ("folds", "short", 10, 2, 7),
        ("random", "avg+nearest", 5, 3, 7),
    ]
    assert results[1]["text"]["max_tokens"] == 2 and results[0]["text"]["max_tokens"] is None


def test_the_published_plan_and_results_of_version_1_are_read():
    assert len(read_plan(Path(__file__).parents[2] / "bench/accuracy/methods.toml").studies()) >= 6
    first, second = load_results(FIXTURES / "comparison-v1")
    assert difference(second, first).mean == pytest.approx(second.record["difference"]["mean"])


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.names, self.text = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text_in_every_output(fastfs):
    name = '=1+1 "><script>x</script> | [a](http://b) \\input{c} $5 & 10%'
    rows = [json.loads(line) for line in Path("data.jsonl").read_text().splitlines()]
    lines = (json.dumps(row | {"label": f"<img src=x>{row['label']}"}) for row in rows)
    Path("data.jsonl").write_text("\n".join(lines))
    named = f"name = {json.dumps(name + chr(27) + chr(10))}"
    models = f'models = [{{model = "avg+nn", {named}}}, "idf+nn"]'
    Path("plan.toml").write_text(f'{models}\n[[data]]\npath = "data.jsonl"\n{named}')
    out = fastfs(f"{BASE.replace('data.jsonl', 'plan.toml')} --out out --export-episodes")
    assert name in out and "\x1b" not in out and len(list(Path("out/episodes").iterdir())) == 1
    page = Page(Path("out/report.html").read_text("utf-8"))
    assert "circle" in page.names and not page.names & {"script", "img", "link", "src", "href"}
    assert f"{name}  " in page.text and any(each.startswith("<img src=x>") for each in page.text)
    with open("out/results.csv", encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    assert row["name"] == row["dataset"] == f"'{name}  "
    markdown, latex = (Path(f"out/results.{end}").read_text("utf-8") for end in ("md", "tex"))
    assert r"\<script\>x\</script\> \| \[a\](http\://b) \\input{c} \$5 \& 10%" in markdown
    assert r"\textbackslash{}input\{c\} \$5 \& 10\%" in latex and r"\input" not in latex


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare data.jsonl", "nothing to compare"),
        ("compare data.jsonl --query 5 --model idf", "idf+ridge: this model needs word vectors"),
        (f"{BASE} --model idf+svm", "unknown model"),
        (f"{BASE} --model idf,idf+rr", "two models are called 'idf+ridge'"),
        (f"{BASE} data.jsonl", "two data sets are called"),
        (f"{BASE} --baseline cnn", "the baseline 'cnn' is not one of"),
        (f"{BASE} --shot one", "--shot takes whole numbers"),
        (f"{BASE} --way 1", "--way must be 2 or more"),
        (f"{BASE} --shot 1,11", "has 20 rows"),
        (f"{BASE} --splits splits.json --splits splits.json", "given twice"),
        (f"{BASE} --splits huffpost", "are not in data.jsonl"),
        (f"{BASE} --export-episodes", "give --out"),
        (f"{BASE} --out data.jsonl", "data.jsonl is not a folder"),
        (f"{BASE} --out .", "no record of writing it"),
        ("compare typo.toml", "unknown field `shot`"),
        ("compare cut.toml", "cut.toml"),
        ("compare lists.toml", "lists.toml: the plan's lists or tables are nested too deeply"),
        ("compare keys.toml", "keys.toml: the plan's lists or tables are nested too deeply"),
    ],
)
def test_a_mistake_is_one_message(fastfs, line, cause):
    Path("results.csv").write_text("mine")
    Path("typo.toml").write_text('shot = 1\n[[data]]\npath = "data.jsonl"')
    Path("lists.toml").write_text("models = " + "[" * 2000 + "]" * 2000)
    Path("keys.toml").write_text("head" + ".a" * 999 + ' = 1\n[[data]]\npath = "data.jsonl"')
    Path("cut.toml").write_text("shots = [1")
    err = fastfs(line, status=2)
    assert cause in err and err.count("\n") == 1 and Path("results.csv").read_text() == "mine"


def test_a_run_that_failed_has_no_claim_on_its_folder(fastfs):
    Path("out").mkdir()
    fastfs("compare absent.csv --vectors vectors.txt --out out", status=2)
    Path("out/results.csv").write_text("mine")
    assert "no record of writing it" in fastfs(f"{BASE} --out out", status=2)


@pytest.mark.parametrize("pattern", ["results.tex", "episodes/*", "predictions/*"])
def test_an_edited_file_is_replaced_only_on_request(fastfs, pattern):
    line = f"{UNTRAINED} --export-episodes --export-predictions --out out"
    fastfs(line)
    (edited := min(Path("out").glob(pattern))).write_text("mine")
    assert "has been edited" in fastfs(line, status=2) and edited.read_text() == "mine"
    fastfs(f"{line} --overwrite")
    assert edited.read_text() != "mine"


def test_a_report_does_not_replace_the_data(fastfs):
    line = "--vectors vectors.txt --model avg+nearest --query 5 --episodes 2 --out out"
    fastfs(f"compare data.jsonl {line}")
    Path("data.jsonl").replace("out/results.json")
    err = fastfs(f"compare out/results.json {line}", status=2)
    assert "would replace the input out/results.json" in err


def test_a_report_does_not_replace_what_one_model_reads(fastfs):
    Path("out").mkdir()
    vectors = Path(shutil.copy("vectors.txt", "out/results.md"))
    models = 'models = [{model = "avg+nearest", vectors = "out/results.md"}]'
    Path("plan.toml").write_text(f'{models}\n[[data]]\npath = "data.jsonl"')
    err = fastfs("compare plan.toml --query 5 --out out --overwrite", status=2)
    assert "would replace the input" in err
    assert vectors.read_text() == Path("vectors.txt").read_text()
