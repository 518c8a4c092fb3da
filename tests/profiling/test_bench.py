"""Every script of bench/ runs at a tiny size, and the docs show the figures that bench/ keeps."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import bench_toy
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score

sys.path.append(str(Path(__file__).parents[2]))  # bench/ is not installed with the package

from bench import picture, publish, results, timer
from bench.accuracy.classifier_tuning import Data
from bench.speed import ops, shapes
from bench.speed.race import race
from fastfs.profiling.data import TARGETS
from fastfs.profiling.plain import ridge

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "bench").rglob("*.py")
    if "__main__" in path.read_text("utf-8") and path.name != "publish.py"  # which is tested below
)
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TINY = str(ROOT / "tests/classify/fixtures/sentence-model")
UNTUNED = {"ENCODER": MODEL, "TUNE": False}
# Each script's arguments, in the folder of bench_toy's data, and the constants to make smaller.
SMALL = {
    "bench.speed.ops": ("--seconds 0 --plot plot.svg", {}),
    "bench.speed.scaling": (
        "--seconds 0",
        {
            "LENGTHS": {12: 2, 24: 1},
            "EPISODES": {"episodes": 2, "signatures": 1},
            "POOLS": {"5 classes of 10": [10] * 5},
        },
    ),
    "bench.speed.limits": ("ridge draw --seconds 0", {}),
    "bench.speed.hice": ("--seconds 0", {"WORDS": 200, "BATCH": 8}),
    "bench.speed.heads": ("--seconds 0 logistic bd-cspn", {"BATCHES": (1, 2)}),
    "bench.speed.encoder": ("--rounds 1 --thin 2", {}),
    "bench.speed.survey": ("ops episodes text classifier oov --sizes small --seconds 0", {}),
    "bench.speed.tuning": (
        "--rounds 1 --texts 2",
        {
            "JOBS": dict.fromkeys(
                ["MiniLM, Banking77", "e5-small-v2, AG News"], (TINY, "banking77")
            ),
            "MANY": 4,
        },
    ),
    "bench.speed.gpu": (
        f"--device cpu --seconds 0 --model {MODEL}",
        {"NEWS": "banking77", "SHOT": 1, "LONG_TEXTS": 2, "STEPS": 1, "EPISODES": {"ridge": 2}},
    ),
    "bench.speed.waits": ("--words 50 --trials 1", {}),
    "bench.speed.many_episodes": ("--episodes 100", {"LIMIT": float("inf")}),
    "bench.accuracy.row_intervals": ("--studies 1 --resamples 2", {"TRUTH": (50, 100)}),
    "bench.accuracy.heads": (
        "topics.jsonl splits.json features.npy",
        {"VALIDATION_EPISODES": 2, "TEST_EPISODES": 2, "TASKS": [(2.0, 1)]},
    ),
    "bench.accuracy.encoder": (f"--models {MODEL} --thin 3", {}),
    "bench.accuracy.tuning": (
        "--out runs/tuning --seeds 2 --steps 1",
        {
            "TUNED": MODEL,
            "MODELS": [MODEL],
            "DATA": dict.fromkeys(["Emotion", "AmazonCF"], ("banking77", accuracy_score)),
            "SHOT": 3,
        },
    ),
    "bench.accuracy.classifier_tuning": (
        "validation --out runs/classifier --draws 2 --rows 20 --methods tuned",
        {
            "SETS": {
                "Drawn": Data("banking77/{}.csv", (3,), "Both"),
                "Published": Data("banking77/{}.csv", (5,), pool=True),
            },
        },
    ),
    "bench.accuracy.mislabelled": ("classification/banking77/train_5.csv", {**UNTUNED, "DRAWS": 1}),
    "bench.accuracy.classifier_table": ("classification/banking77 --shots 5 --draws 1", UNTUNED),
    "bench.accuracy.classifier_tasks": (
        "pool hazards mix declining review labels suggest time memory",
        {**UNTUNED, "SETS": {"Toy": "banking77"}, "MANY": 50, "REVIEWED": [(3, 5)]},
    ),
    "bench.accuracy.new_tokens": (f"--models {MODEL} --words 3 --tests 1", {}),
    "bench.accuracy.methods": ("--out runs", {"PLAN": Path("plan.toml")}),
    "bench.accuracy.oov": (
        "oov work",
        {
            "MODELS": {"HiCE": {"max_steps": 1, "batch": 4}},
            "SEEN_MODELS": {},
        },
    ),
}


@pytest.fixture(scope="module")
def toy_data(tmp_path_factory):
    return bench_toy.write_all(tmp_path_factory.mktemp("data"))


@pytest.fixture
def small_shapes(monkeypatch):
    for name, (usual, sizes) in TARGETS.items():
        small = replace(usual, batch=2, shot=2, query=2, width=32, words=200, rows=20)
        monkeypatch.setitem(TARGETS, name, (small, sizes))


@pytest.fixture
def same_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.usefixtures("small_shapes", "same_threads")
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_saves_figures_under_the_published_columns(name, toy_data, tmp_path, monkeypatch):
    assert name in SMALL, "give the script small arguments in SMALL"
    (arguments, constants), script = SMALL[name], importlib.import_module(name)
    for constant, value in constants.items():
        monkeypatch.setattr(script, constant, value)
    monkeypatch.chdir(toy_data)
    monkeypatch.setenv("FASTFS_DATA", str(toy_data))
    monkeypatch.setenv("FASTFS_CACHE", str(toy_data / "cache"))
    monkeypatch.setattr(sys, "argv", [name, *arguments.split(), "--save", str(tmp_path)])
    script.main()

    tables = [path.relative_to(tmp_path).with_suffix("") for path in tmp_path.rglob("*.csv")]
    assert tables
    for table in tables:
        rows = results.read(table, tmp_path)
        assert rows and all(row["Machine"] for row in rows)
        if (results.FOLDER / f"{table}.csv").exists():
            filled = {c for row in results.read(table)[:1] for c, cell in row.items() if cell}
            # A sentence model, which is the one tried here, has no loss.
            assert {c for c in filled if not c.startswith("Loss on")} <= set(rows[0]), table


def test_the_docs_show_the_saved_figures():
    for path in publish.DOCS.rglob("*.md"):
        page = path.read_text("utf-8")
        assert publish.with_figures(page) == page, f"{path.name}: run python -m bench.publish"
    with Image.open(publish.DOCS / "speed.png") as drawn:
        assert drawn.info["Description"] == repr(picture.figures()), "run python -m bench.publish"


def test_publishing_fills_the_columns_that_a_page_asks_for(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("A\n<!-- table speed/hice -->\n| Kind | fastfs |\n|---|--:|\n<!-- end -->\nB\n")
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    publish.main()
    header, _, *rows = publish.cells_of(publish.MARKED.search(page.read_text())[3])
    assert header == ["Kind", "fastfs"]
    assert rows == [[row["Step"], row["fastfs"]] for row in results.read("speed/hice")]
    assert (tmp_path / "speed.png").exists()


def test_a_marker_chooses_rows_and_gives_columns_other_titles(monkeypatch):
    rows = [{"Data": data, "Shot": shot, "Score": data + shot} for data in "abc" for shot in "15"]
    monkeypatch.setitem(publish.DERIVED, "scores", lambda: rows)
    page = "<!-- table scores; Data=a|c; Shot=5; columns=Score|Data -->\n|A|B|\n|-|-|\n<!-- end -->"
    header, _, *shown = publish.cells_of(publish.MARKED.search(publish.with_figures(page))[3])
    assert (header, shown) == (["A", "B"], [["a5", "a"], ["c5", "c"]])
    with pytest.raises(ValueError, match="no rows"):
        publish.with_figures(page.replace("Shot=5", "Shot=2"))


def test_saving_part_of_a_table_keeps_the_rest_with_its_machine(tmp_path):
    for machine, rows in (("old", ["a1", "a2", "b3"]), ("new", ["a4"])):
        options = SimpleNamespace(save=tmp_path, machine=machine)
        results.save(options, "table", [{"Job": job, "Ratio": ratio} for job, ratio in rows])
    saved = [list(row.values()) for row in results.read("table", tmp_path)]
    assert saved == [["a", "4", "new"], ["b", "3", "old"]]


def test_the_summary_has_the_geometric_mean_and_the_worst_shape():
    rows = [
        {"Job": "ridge", "Episodes": 1, "Shape": shape, "Over PyTorch": ratio}
        for shape, ratio in (("way 5", "8"), ("way 2", "0.5"))
    ]
    (summary,) = ops.summary_rows(rows)
    assert list(summary.values()) == ["ridge", "batch 1, way 2", "2", "2.0x", "0.50x"]


@pytest.mark.parametrize("name", ops.job_names())
def test_a_seed_gives_the_same_varied_shapes(name):
    (job,) = ops.load([name])
    drawn = shapes.drawn(job, 1, 12, seed=0)
    assert drawn == shapes.drawn(job, 1, 12, seed=0) != shapes.drawn(job, 1, 12, seed=1)
    assert len(set(drawn)) > 6
    assert shapes.sweep(job, 1)[0] == TARGETS[job.target][0]


@pytest.mark.usefixtures("small_shapes")
def test_a_baseline_with_another_answer_is_not_timed(monkeypatch):
    (job,) = ops.load(["ridge"])
    monkeypatch.setattr(ridge, "forms", lambda _: [lambda *inputs: 1.01 * ridge.predict(*inputs)])
    with pytest.raises(AssertionError, match="the answers differ"):
        race(job, TARGETS["ridge"][0], False, ["torch"], timer.CPU, 0)
