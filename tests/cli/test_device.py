"""What `--device auto` chooses where there is a GPU."""

import pytest
import torch
from topics import write_topics
from typer.testing import CliRunner

from fastfs import InputError
from fastfs.cli import app
from fastfs.cli.common import pick_device
from fastfs.experiments.fitting import Fitting


class Chosen(Exception):
    pass


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("", "cpu"),
        ("--variant paper", "cpu"),
        ("--device cuda", "cuda"),
        ("--batch-size 64", "cuda"),
        ("--max-steps 100000", "cuda"),
        ("--model cnn", "cuda"),
    ],
)
def test_a_small_run_of_signatures_stays_on_the_cpu(options, kind, tmp_path, monkeypatch):
    def fit(fitting, **named):
        raise Chosen(fitting.device.type)

    monkeypatch.chdir(write_topics(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("fastfs.cli.common._why_unusable", lambda _: None)
    monkeypatch.setattr(Fitting, "fit", fit)
    line = f"train data.jsonl --vectors vectors.txt --out model --query 10 {options}"
    with pytest.raises(Chosen, match=kind):
        CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_a_card_that_torch_has_no_code_for_is_not_used(monkeypatch, capsys):
    def launch(*given, **named):
        raise RuntimeError("CUDA error: no kernel image is available\nmore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", launch)
    assert pick_device("auto").type == "cpu"
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot run on this GPU"):
        pick_device("cuda")
