"""What a comparison reports beside its means, and pairing with an Evaluation."""

import csv
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import untimed

from fastfs import EpisodeSampler, InputError, evaluate, text
from fastfs.compare import Plan, Result, difference, load_results, page, reports, run, table

TESTS = Path(__file__).parents[1]
VERSION_1 = TESTS / "cli" / "fixtures" / "comparison-v1"
VERSION_2 = TESTS / "compare" / "fixtures" / "comparison-v2"
LABELS = torch.arange(160) % 8
FEATURES = torch.randn(160, 8, generator=torch.Generator().manual_seed(0)) + torch.eye(8)[LABELS]
SIZES = {"ways": [3], "shots": [2], "query": 3, "episodes": 600}
SPLITS = [{"train": [], "val": [], "test": [*range(first, first + 4)]} for first in (0, 4)]


def compared(out=None, **options):
    models = ["features+prototype", "features+nearest"]
    plan = Plan.of(LABELS, features=FEATURES, models=models, splits=SPLITS, resamples=3, **SIZES)
    return run(plan, out=out, **options)


def evaluated(head, **options):
    sampler = EpisodeSampler(LABELS, way=3, shot=2, query=3, classes=range(4, 8))
    return evaluate(FEATURES, sampler, head=head, **{"episodes": 600} | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    compared(out := tmp_path_factory.mktemp("out"), export_predictions=True)
    return out


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_classes_mistakes_and_hardest_episodes_are_those_of_all_predictions(folder):
    result = load_results(folder)[0]
    runs = [rows_of(folder / name) for name in result.record["predictions_files"]]
    right = np.array([[row["label"] == row["predicted"] for row in rows] for rows in runs])
    assert right.reshape(2, 1, 600, 9).mean(3) == pytest.approx(result.accuracies.numpy())
    assert all(int(row["row"]) % 8 == int(row["label"]) for row in runs[0])
    taken = Counter((row["label"], row["predicted"]) for rows in runs for row in rows)
    asked = Counter(row["label"] for rows in runs for row in rows)
    classes = rows_of(folder / "results-classes.csv")[:8]
    assert {row["class"]: float(row["accuracy"]) for row in classes} == {
        name: taken[name, name] / asked[name] for name in asked
    }
    top = result.record["confusions"][0]
    assert top["mistakes"] == max(count for (a, b), count in taken.items() if a != b)
    hardest = rows_of(folder / "results-hardest.csv")[:10]
    lowest = [result.accuracies[int(row["split"]), 0, int(row["episode"])] for row in hardest]
    assert lowest == result.accuracies.flatten().sort().values[:10].tolist()
    written = (folder / "report.html").read_text("utf-8")
    assert "Accuracy for each class" in written and "Hardest episodes" in written
    assert table([result], "latex", details=True).count(r"\begin{table}") == 4


def test_a_repeat_scores_nothing_unless_its_predictions_are_missing(folder, tmp_path, monkeypatch):
    compared(tmp_path)
    wanted = [each.record for each in load_results(folder)]
    again = [each.record for each in compared(tmp_path, export_predictions=True)]
    assert untimed(again) == untimed(wanted)
    monkeypatch.setattr("fastfs.experiments.testing.evaluate", None)
    assert [each.record for each in compared(tmp_path, export_predictions=True)] == again


def test_an_evaluation_is_paired_with_the_split_that_has_its_episodes(folder):
    stored = load_results(folder)[0]
    assert difference(evaluated("prototype"), stored).mean == 0
    ours, theirs = evaluated("nearest", resamples=3), evaluated("prototype", resamples=3)
    found = difference(ours, stored)
    assert found.mean == pytest.approx(ours.mean - theirs.mean) == -difference(stored, ours).mean
    assert found.ci95_rows == difference(ours, theirs).ci95_rows >= found.ci95 > 0
    for baseline in (stored, theirs):
        with pytest.raises(InputError, match=r"cannot be paired: .*other rows"):
            difference(evaluated("nearest", start=1), baseline)
        assert difference(evaluated("nearest", episodes=700), baseline).mean == found.mean
    with pytest.raises(InputError, match=r"cannot be paired: .*number of episodes"):
        difference(evaluated("nearest", episodes=5), stored)


def test_a_result_without_fingerprints_is_paired_given_its_data(command):
    np.save("x.npy", features := np.random.default_rng(0).normal(size=(300, 4)))
    line = "--features x.npy --model features+nearest --splits splits.json --query 3 --episodes 9"
    command(f"compare data.jsonl {line} --out out")
    (new,), keys = load_results("out"), load_results(VERSION_1)[0].record
    old = Result({key: new.record[key] for key in keys}, new.accuracies)
    documents = text.read_documents("data.jsonl")
    test = text.read_split("splits.json").indices(documents, "test")
    sampler = EpisodeSampler(documents.labels, query=3, classes=test)
    found = evaluate(features, sampler, episodes=9, head="nearest")
    assert difference(found, old, data=documents).mean == difference(new, old).mean == 0
    with pytest.raises(InputError, match="give `data=`"):
        difference(found, old)
    with pytest.raises(InputError, match="differ in data"):
        difference(found, new, data=replace(documents, raw=documents.raw[::-1]))


@pytest.mark.parametrize(("stored", "version"), [(VERSION_1, 1), (VERSION_2, 2)])
def test_each_format_opens_whole_and_makes_every_report(stored, version):
    saved, results = json.loads((stored / "results.json").read_text()), load_results(stored)
    assert saved["format_version"] == version
    assert [each.record for each in results] == saved["results"]
    gap = difference(*reversed(results))
    assert gap.mean == pytest.approx(results[1].record["difference"]["mean"])
    assert ("Hardest" in page.html([each.summary for each in results])) == (version == 2)
    for form in ("table", "markdown", "latex"):
        scope = "these rows only" if version == 1 else "new rows too"
        assert scope in table(results, form, details=True)
    if version == 2:
        assert gap.ci95_rows == pytest.approx(results[1].record["difference"]["ci95_rows"])


def marked_rows():
    def gap(mean, **more):
        return {"mean": mean, "ci95": 0.01, **more}

    plain = replace(load_results(VERSION_1)[0].summary, ci95=0.01, training=[None], difference=None)
    run = {"max_steps": 500, "steps": 500, "best_step": 300, "validate_every": 100, "patience": 3}
    return [
        replace(plain, name="low", accuracy=0.5, from_best=gap(-0.1, best="top")),
        replace(
            plain,
            name="top",
            accuracy=0.6,
            difference=gap(0.1, baseline="low", ci95_rows=0.01),
            training=[None, run],
        ),
        replace(
            plain,
            name="near",
            model="avg+tim",
            reads_class_names=True,
            accuracy=0.58,
            difference=gap(-0.02, baseline="low", ci95_rows=0.03),
            from_best=gap(-0.02, best="top", ci95_rows=0.03),
            training=[run | {"patience": 2}, run | {"steps": 400}],
        ),
    ]


def test_latex_marks_the_best_the_level_and_the_significant():
    written = reports.FORMATS["latex"](marked_rows())
    assert written.split("\\midrule\n")[1].splitlines()[:3] == [
        r"low & 50.00 $\pm$ 1.00 & baseline \\",
        r"top & \textbf{60.00 $\pm$ 1.00\rlap{$^\dagger$}} & +10.00 $\pm$ 1.00\rlap{$^*$} \\",
        r"near (transductive) (class names) & \underline{58.00 $\pm$ 1.00} & $-$2.00 $\pm$ 3.00 \\",
    ]
    assert written.isascii() and "The best is bold. An underlined figure" in written


def test_every_form_marks_the_capped_the_transductive_and_those_that_read_names():
    rows = marked_rows()
    forms = {name: form(rows) for name, form in (reports.FORMATS | {"page": page.html}).items()}
    flat = list(csv.DictReader(forms.pop("csv").splitlines()))
    assert [[row[key] for key in ("capped", "transductive", "significant")] for row in flat] == [
        ["False", "False", ""],
        ["True", "False", "True"],
        ["False", "True", "False"],
    ]
    assert [row["class_names"] for row in flat] == ["False", "False", "True"]
    marks = ("step cap", "near (transductive) (class names)", "reads the names")
    assert all(mark in each for each in forms.values() for mark in marks)
    assert "^ 60.00 +/- 1.00" in forms["table"] and forms["table"].isascii()
    assert "**60.00 ± 1.00†**" in forms["markdown"] and "*58.00 ± 1.00*" in forms["markdown"]
    assert '<td class="figure best">60.00 ± 1.00†' in forms["page"]
    seeds = [replace(each, training_seeds=[[0, 1]]) for each in rows]
    assert "top†" in reports.FORMATS["markdown"](seeds).split("sources of variation")[1]


def test_results_share_a_table_only_if_its_note_holds_for_them_all():
    def results(*models, **settings):
        settings = SIZES | {"episodes": 9, "splits": "all"} | settings
        return run(Plan.of(LABELS, features=FEATURES, models=models, **settings))

    def count(found):
        return table(found, "latex").count("labels: accuracy")

    first = results("ridge", "nearest", ways=[3, 4])
    assert count(first) == 1 and table([], "csv") == ""
    assert count(first + results("prototype", "nearest")) == 2  # another baseline
    assert count(first + results("ridge", "prototype", query=2)[1:]) == 2
    assert count(first + results("ridge", head={"lam": 9})) == 2  # a name that comes twice
    written = table(results("ridge", ways=[3, 4], dirichlet=2), "latex")
    assert "has 9 queries" in written and "has 12 queries" in written
