"""The scripts in examples/, and the pages on training stacks and the API."""

import importlib
import re
import runpy
from pathlib import Path

import pytest
from integration.ranks import torchrun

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
    assert names["encoder"].embeddings.word_embeddings.weight.grad.any()


def test_new_head(example):
    printed, names = example("new_head.py")
    assert printed.splitlines()[-1].count("+/-") == 2
    assert names["results"]["label spreading"].mean > names["results"]["ridge"].mean


def test_lightning_module(example):
    pytest.importorskip("lightning")
    printed, names = example("lightning_module.py")
    assert float(printed.split()[-1]) > 0.7
    assert names["trainer"].lightning_module.training_batches.state_dict()["position"] == 3 * 64


def test_distributed():
    raw, encoded = means(torchrun(ROOT / "examples" / "distributed.py"))
    assert encoded > raw


@pytest.mark.parametrize(
    "page",
    [
        "docs/integration.md",
        "docs/migrating.md",
        "docs/heads.md",
        pytest.param("README.md", marks=pytest.mark.network),
    ],
)
def test_a_page_runs(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("package", ["", ".ops", ".nn", ".episodes", ".text", ".classify", ".oov"])
def test_the_reference_has_every_public_name(package):
    page = (ROOT / "docs" / "api.md").read_text()
    names = importlib.import_module(f"fastfs{package}").__all__
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", page)] == []
