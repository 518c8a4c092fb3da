"""What `--device auto` chooses where there is a GPU."""

import pytest
import torch
from topics import write_topics
from typer.testing import CliRunner

from fastfs.classify import TrainedModel
from fastfs.cli import app
from fastfs.methods.report import Trial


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
    def train(*given, device, **named):
        raise Chosen(device.type)

    monkeypatch.chdir(write_topics(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(Trial, "sampler", lambda _: None)
    monkeypatch.setattr(TrainedModel, "train", train)
    line = f"train data.jsonl --vectors vectors.txt --out model --query 10 {options}"
    with pytest.raises(Chosen, match=kind):
        CliRunner().invoke(app, line.split(), catch_exceptions=False)
