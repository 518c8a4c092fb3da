"""Each field of a Schedule, against torch.optim."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from fastfs import EpisodeSampler, InputError
from fastfs.episodes import Schedule, train
from fastfs.episodes.resume import Checkpoint
from fastfs.episodes.training.schedule import schedules_of
from fastfs.nn import RidgeHead

LABELS = torch.arange(120) % 6
SAMPLER = EpisodeSampler(LABELS, way=3, shot=2, query=4)
SHORT = Schedule(max_steps=10, validate_every=4, validation_episodes=2, learning_rate=0.05)
FULL = {"weight_decay": 0.3, "head_learning_rate": 0.01, "warmup": 0.3, "clip": 0.2}


class Projected(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.features = torch.randn(120, 8) + torch.eye(8)[LABELS]
        self.embed, self.head = nn.Sequential(nn.Linear(8, 8), nn.Dropout(dropout)), RidgeHead()

    def forward(self, batch):
        support, query = (self.embed(self.features[rows]) for rows in batch[1:])
        return self.head(support, torch.arange(6) // 2, query, way=3)


def last_state(model, schedule, path, stop_at=None):
    def progress(report):
        if report.steps == stop_at:
            raise KeyboardInterrupt

    saved = Checkpoint(path, "key")
    report = train(model, SAMPLER, SAMPLER, schedule=schedule, checkpoint=saved, progress=progress)
    return report, saved.load()[1]


@pytest.mark.parametrize(
    ("name", "kind", "decay", "fall"),
    [
        ("adam", torch.optim.Adam, "none", lambda done: 1),
        ("adamw", torch.optim.AdamW, "linear", lambda done: 1 - done),
        ("sgd", torch.optim.SGD, "cosine", lambda done: math.cos(math.pi * done / 2) ** 2),
    ],
)
def test_the_steps_and_the_curve_are_those_of_a_plain_loop(name, kind, decay, fall, tmp_path):
    schedule = replace(SHORT, optimizer=name, decay=decay, **FULL)
    report, state = last_state(Projected(), schedule, tmp_path / "run")
    model, losses = Projected(), []
    groups = [
        {"params": model.embed.parameters(), "weight_decay": 0.3},
        {"params": model.head.parameters(), "weight_decay": 0, "lr": 0.01},
    ]
    optimizer = kind(groups, 0.05, **{"momentum": 0.9} if name == "sgd" else {})
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (step + 1) / 3 if step < 3 else fall((step - 3) / 7)
    )
    for step in range(10):
        batch = SAMPLER.sample(step, 1)
        optimizer.zero_grad()
        (loss := batch.cross_entropy(model(batch))).backward()
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.2) > 0.2
        optimizer.step()
        rates.step()
        losses.append(loss.item())
    for key, wanted in model.state_dict().items():
        torch.testing.assert_close(state[f"now/{key}"], wanted)
    assert [each["step"] for each in report.curve] == [0, 4, 8, 10]
    means = [sum(part) / len(part) for part in (losses[:4], losses[4:8], losses[8:])]
    assert [each["loss"] for each in report.curve[1:]] == pytest.approx(means, rel=1e-4)
    assert max(each["validation_accuracy"] for each in report.curve) == report.best_accuracy


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_a_resumed_run_ends_on_the_same_bits_and_curve(name, tmp_path):
    schedule = replace(SHORT, optimizer=name, decay="cosine", **FULL)
    whole, wanted = last_state(Projected(0.2), schedule, tmp_path / "whole")
    assert last_state(Projected(0.2), schedule, tmp_path / "cut", stop_at=4)[0].interrupted
    notes, tensors = (saved := Checkpoint(tmp_path / "cut", "key")).load()
    notes["report"]["seconds"] = 1e6
    saved.save(notes, tensors)
    resumed, state = last_state(Projected(0.2), schedule, tmp_path / "cut")
    torch.testing.assert_close(state, wanted, rtol=0, atol=0)
    assert resumed == whole and resumed.seconds >= 1e6


def test_a_checkpoint_of_another_optimizer_is_refused(tmp_path):
    last_state(Projected(), SHORT, tmp_path / "run", stop_at=4)
    with pytest.raises(InputError, match="another optimizer"):
        last_state(Projected(), replace(SHORT, optimizer="sgd"), tmp_path / "run")


def test_a_head_with_no_rate_stays_and_a_missing_head_is_refused(tmp_path):
    schedule, start = replace(SHORT, head_learning_rate=0), Projected().state_dict()
    state = last_state(Projected(), schedule, tmp_path / "run")[1]
    for key, value in start.items():
        assert torch.equal(state[f"now/{key}"], value) == key.startswith("head")
    with pytest.raises(InputError, match="submodule called `head`"):
        train(nn.Linear(1, 1), SAMPLER, SAMPLER, schedule=schedule)


def test_sizes_are_refused_beside_a_sampler():
    with pytest.raises(InputError, match="the samplers set"):
        train(Projected(), SAMPLER, SAMPLER, schedule=Schedule(way=4))


@pytest.mark.parametrize("name", vars(SHORT))
def test_a_bad_value_is_refused_by_its_name(name):
    for bad in (-1, math.nan, math.inf, True, "fast", [], [[1]], {"a": 1}):
        with pytest.raises(InputError, match=name):
            schedules_of({name: bad})
