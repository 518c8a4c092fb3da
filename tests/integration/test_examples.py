"""The scripts in examples/, and the Python on the pages of the docs."""

import re
import runpy
from pathlib import Path

import pytest
from integration.ranks import torchrun
from topics import write_topics

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *arguments])
        names = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def means(printed):
    return [float(mean) for mean in re.findall(r"mean=([\d.]+)", printed)]


def test_pixel_features(example):
    printed, _ = example("pixel_features.py")
    assert float(printed.split()[-1]) > means(printed)[0] > 0.7


@pytest.mark.slow
@pytest.mark.network
def test_finetune_minilm(example):
    printed, names = example("finetune_minilm.py", "--steps", "2")
    before, after = means(printed)
    assert min(before, after) > 0.6
    assert all(parameter.grad.any() for parameter in names["encoder"].parameters())


def test_new_head(example):
    printed, names = example("new_head.py")
    (line,) = re.findall(r".*label_spreading \(transductive\).*", printed)
    gain = names["results"][-1].record["difference"]
    assert line.count("+/-") == 2 and gain["mean"] > gain["ci95"]


def test_token_weighting(example, tmp_path):
    write_topics(tmp_path)
    printed, names = example("token_weighting.py", "data.jsonl", "vectors.txt")
    (line,) = re.findall(r".*LearnedWeights\+ridge.*", printed)
    record = names["results"][-1].record
    assert line.count("+/-") == 2 and record["difference"]["mean"] > record["difference"]["ci95"]
    assert record["training"][0]["best_step"] > 0


@pytest.mark.slow
@pytest.mark.network
def test_contrastive(example):
    printed, names = example("contrastive.py")
    record = names["results"][-1].record
    assert "TowardNames+ridge+names (class names)" in printed
    assert record["training"][0]["best_step"] > 0 and record["difference"]["mean"] > 0


@pytest.mark.parametrize("name", ["new_head.py", "token_weighting.py", "contrastive.py"])
def test_a_new_method_takes_under_forty_lines(name):
    assert len((ROOT / "examples" / name).read_text().splitlines()) < 40


def test_lightning_module(example):
    pytest.importorskip("lightning")
    printed, names = example("lightning_module.py")
    assert float(printed.split()[-1]) > 0.7
    assert names["trainer"].lightning_module.training_batches.state_dict()["position"] == 3 * 64


def test_distributed():
    raw, encoded = means(torchrun(ROOT / "examples" / "distributed.py"))
    assert encoded > raw


DOWNLOADING = [
    pytest.param(page, marks=[pytest.mark.network, pytest.mark.slow])
    for page in ("classifying.md", "data.md", "pytorch.md")
]


@pytest.mark.parametrize("page", ["comparing.md", *DOWNLOADING])
def test_a_page_runs(page, monkeypatch, tmp_path):
    """Its `python` blocks run as one program. One that needs a GPU or users' files is `py`."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), {})
