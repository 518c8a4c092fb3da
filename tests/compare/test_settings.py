"""Heads' settings, their sweeps, and data sets that are only features and labels."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fastfs import EpisodeSampler, InputError, evaluate
from fastfs.classify import TrainedModel
from fastfs.compare import Plan, load_results, read_plan, run, table
from fastfs.methods.settings import fix_head
from fastfs.nn import RidgeHead, TIMHead
from fastfs.text import read_documents

LABELS = np.arange(300) % 15
_NOISE = np.random.default_rng(0).normal(size=(315, 12))
FEATURES = (_NOISE[LABELS] + _NOISE[15:] * 1.5).astype("f")
SPLIT = {"train": [*range(5)], "val": [*range(5, 10)], "test": [*range(10, 15)]}
SIZES = "--shot 2 --query 4 --episodes 20 --max-steps 2"
BASE = f"compare data.jsonl --features x.npy --splits splits.json {SIZES}"


@pytest.fixture
def command(command):
    np.save("x.npy", FEATURES)
    return command


def compared(*models, features=FEATURES, out=None, **settings):
    settings = {"splits": SPLIT, "shots": [2], "query": 4, "episodes": 20} | settings
    return run(Plan.of(LABELS, features=features, models=models, **settings), out=out)


def evaluated(part="test", episodes=20, **head):
    sampler = EpisodeSampler(LABELS, shot=2, query=4, classes=SPLIT.get(part))
    return evaluate(FEATURES, sampler, episodes=episodes, **head)


def test_a_setting_reaches_the_heads_that_have_it_and_is_recorded(command):
    settings = "--lam 30 --head tim.steps=3 --head center=true"
    printed = command(f"{BASE} --model ridge,logistic,tim,nearest {settings} --out out")
    results = load_results("out")
    heads = [{"lam": 30}, {"head": "logistic", "lam": 30}, {"head": TIMHead(steps=3, center=True)}]
    for result, head in zip(results, [*heads, {"head": "nearest"}], strict=True):
        assert torch.equal(result.accuracies[0, 0], evaluated(**head).accuracies)
    assert [each.record["head"] for each in results[1:]] == [
        {"lam": 30},
        {"center": True, "steps": 3},
        {},
    ]
    assert results[1].record["tested_heads"][0].items() >= {"lam": 30, "steps": 500}.items()
    assert "center=True, steps=3" in printed and "lam=30.0" in Path("out/report.html").read_text()


def test_lambda_is_learned_from_a_tenth_unless_it_is_given(command):
    (untrained,) = compared("ridge", splits="all")
    assert untrained.record["tested_heads"] == [{"lam": 0.1, "scale": 1}]
    assert torch.equal(untrained.accuracies[0, 0], evaluated("all", lam=0.1).accuracies)
    (learned,) = compared("ridge", max_steps=10, learning_rate=0.3)
    assert learned.record["training"][0]["best_step"] == 10
    assert learned.record["tested_heads"][0]["lam"] != 0.1

    data = f"data.jsonl --vectors vectors.txt --splits splits.json {SIZES} --learning-rate 0.1"
    for model in ("signatures", "signatures-plus"):
        trained = command(f"train {data} --model {model} --lam 7 --out {model} --json")
        assert trained["tested_head"]["lam"] == 7 and trained["training"]["steps"] == 2
        assert TrainedModel.load(model).weights["head.log_lam"] == pytest.approx(np.log10(7))
    line = f"eval {model} data.jsonl --episodes 20 --json"
    assert command(line) == trained
    assert command(f"{line} --lam 0.5")["tested_head"]["lam"] == 0.5
    rebound = TrainedModel.load(model).bind(read_documents("data.jsonl"), head={"lam": 0.5})
    assert rebound.head.lam.item() == pytest.approx(0.5)


def test_of_several_ridges_the_head_takes_the_setting():
    model = torch.nn.ModuleDict({name: RidgeHead() for name in ("first", "head", "last")})
    fix_head(model.head, {"lam": 100})
    assert [each.lam.item() for each in model.values()] == pytest.approx([0.1, 100, 0.1])


def test_a_sweep_is_decided_by_the_validation_classes_alone(command):
    lams = [0.001, 30.0, 1.0]
    (result,) = compared("ridge", head={"lam": lams}, out="out")
    wanted = [evaluated("val", 40, lam=lam).mean for lam in lams]
    (swept,) = result.record["sweeps"]
    assert [each["validation_accuracy"] for each in swept] == pytest.approx(wanted)
    assert np.argmax(wanted) == 1 and result.record["tested_heads"][0]["lam"] == 30
    assert torch.equal(result.accuracies[0, 0], evaluated(lam=30).accuracies)
    assert "lam=30.0 (swept)" in table([result])
    assert compared("ridge", head={"lam": lams}, out="out")[0].record == result.record

    other = np.where(LABELS[:, None] >= 10, FEATURES / 1000, FEATURES)
    assert compared("ridge", head={"lam": lams}, features=other)[0].record["sweeps"] == [swept]
    line = f"{BASE.replace('compare', 'train')} --model ridge --lam 0.001,30,1 --out model --json"
    assert command(line)["sweep"] == swept


def test_a_sweep_that_trains_leaves_no_checkpoints(command):
    line = f"{BASE.replace('compare', 'train')} --model maml --head steps=1,2 --out model --json"
    assert command(line)["tested_head"]["steps"] in (1, 2)
    assert len(list(Path("model").glob("*.safetensors"))) == 1


def test_a_flag_wins_over_a_model_and_that_over_its_plan(command):
    Path("plan.toml").write_text(
        'head = { lam = 2, logistic.lam = 3, logistic.steps = 9 }\nfeatures = "x.npy"\n'
        'models = ["ridge", "logistic", { model = "rr", name = "own", head = { lam = 4 } }]\n'
        '[[data]]\npath = "data.jsonl"'
    )
    for flags, lams in {
        "": [2, 3, 4],
        "--lam 5": [5, 5, 5],
        "--head ridge.lam=6": [6, 3, 6],
    }.items():
        results = command(f"compare plan.toml {SIZES} {flags} --json")["results"]
        assert [each["head"]["lam"] for each in results] == lams
        assert results[1]["head"]["steps"] == 9


def test_a_plan_of_version_2_is_read():
    ((data, models),) = read_plan(Path(__file__).parent / "fixtures" / "plan-v2.toml").studies()
    assert (data.ways, data.shots, data.dirichlet, data.unseen) == ([[3, 4]], [1, [1, 5]], 2, 1)
    assert models[1].model == "avg+mine.py:cosine"
    assert models[1].head == {"*.lam": [0.1, 1], "power": 2}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--head lamb=1", "heads has the setting 'lamb'"),
        ("--head tim", "--model names the head"),
        ("--lam 0", "features+ridge: lam must be a positive number"),
        ("--lam 1,big", "lam must be a number; got 'big'"),
        ("--lam 1 --head lam=2", "set twice"),
        ("--model tim --head center=no", "center must be true or false"),
        ("--model maml --head steps=1.5", "steps must be a whole number"),
        ("--model maml --way 3-4", "needs one way"),
        ("--way 4-3", "a range must rise"),
        ("--groups language", "no column is named 'language'"),
    ],
)
def test_a_mistake_is_one_message(command, flags, cause):
    err = command(f"{BASE} {flags}", status=2)
    assert cause in err and err.count("\n") == 1


def test_test_classes_alone_serve_what_needs_no_others():
    only = {"splits": {"test": SPLIT["test"]}}
    (result,) = compared("ridge", **only)
    assert torch.equal(result.accuracies[0, 0], evaluated(lam=0.1).accuracies)
    with pytest.raises(InputError, match="the split has no training classes"):
        compared("proto", **only)
    with pytest.raises(InputError, match="chosen on validation classes, and the split has none"):
        compared("ridge", head={"lam": [1, 2]}, **only)


@pytest.mark.parametrize("model", ["idf+nearest", "idf+ridge"])
def test_a_model_that_needs_training_classes_is_named_before_any_work(command, model):
    line = f"compare data.jsonl --vectors vectors.txt --splits all {SIZES} --out out"
    err = command(f"{line} --model avg+nearest,{model}", status=2)
    assert f"{model}, on a split with no training classes" in err and not Path("out").exists()


def test_a_plans_numbers_may_come_from_numpy_or_a_range():
    given = {"ways": range(2, 4), "shots": np.array([[1, 5]]), "episodes": np.int64(9)}
    given |= {"dirichlet": np.float32(2), "splits": [{"test": torch.arange(3)}]}
    plain = {"ways": [2, 3], "shots": [[1, 5]], "episodes": 9}
    plain |= {"dirichlet": 2.0, "splits": [{"test": [0, 1, 2]}]}
    assert Plan.of("demo", **given) == Plan.of(Path("demo"), **plain)


def test_labels_in_any_form_give_the_result_of_the_arrays(command):
    (wanted,) = compared("ridge", splits="all", features=torch.from_numpy(FEATURES))
    np.save("y.npy", LABELS)
    np.save("floats.npy", LABELS.astype(float))
    np.savetxt("y.txt", LABELS, "%d")
    Path("y.csv").write_text("id;Class\n" + "".join(f"{i};{y}\n" for i, y in enumerate(LABELS)))
    Path("y.jsonl").write_text("".join(f'{{"label": {y}}}\n' for y in LABELS))
    for name in ("y.npy", "floats.npy", "y.txt", "y.csv", "y.jsonl"):
        line = f"compare {name} --features x.npy --splits all {SIZES} --json"
        (found,) = command(line)["results"]
        assert found["accuracy"] == wanted.record["accuracy"]
        assert found["data"]["fingerprint"] == wanted.record["data"]["fingerprint"]
    assert "has no texts" in command("compare y.npy --vectors vectors.txt", status=2)
    line = "compare y.csv --features x.npy --label-column kind"
    assert "no column is named 'kind'" in command(line, status=2)


def test_changed_arrays_are_not_answered_from_the_folder(tmp_path):
    (first,) = compared("nearest", out=tmp_path)
    (second,) = compared("nearest", out=tmp_path, features=FEATURES[:, :2])
    assert second.record["accuracy"] < first.record["accuracy"]


@pytest.mark.parametrize(
    ("labels", "features", "cause"),
    [
        (LABELS, FEATURES[1:], "has 299 rows, but the data has 300"),
        (LABELS, FEATURES[:, 0], "must be a floating-point table"),
        (LABELS[:, None], FEATURES, "one label for each row"),
        ([*LABELS[1:], np.nan], FEATURES, "row 299: the label is empty"),
    ],
)
def test_bad_arrays_are_refused(labels, features, cause):
    with pytest.raises(InputError, match=cause):
        run(Plan.of(labels, features=features, models=["ridge"], splits="all"))
