import logging
from itertools import count

import oov_toy as toy
import pytest

from fastfs import oov
from fastfs.oov.hice.optimizer import Optimizer


@pytest.fixture(autouse=True)
def steps_of_ten_seconds(monkeypatch):
    monkeypatch.setattr("fastfs.oov.hice.pace.monotonic", count(0, 10).__next__)


def test_a_time_limit_ends_the_schedule_early_with_a_validated_model(monkeypatch):
    rates, step = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda self, r: rates.append(r) or step(self, r))
    history = toy.train(max_steps=1000, max_minutes=2).provenance.history
    assert history.step == history.best_step == 12
    assert [step for step, _ in history.losses] == [0, 12]
    assert max(rates) == 2e-2 and rates[-1] == pytest.approx(2e-2 / 12 / 0.7)


def test_the_time_left_is_logged_early_and_then_now_and_again(caplog):
    with caplog.at_level(logging.INFO, "fastfs.oov"):
        toy.train(max_steps=8)
    lines = [line.split("; ") for line in caplog.messages if line.startswith("Step")]
    assert [(start[:6], end) for start, end in lines] == [
        ("Step 1", "about 70 s left. `max_minutes=` sets a limit."),
        ("Step 4", "about 40 s left."),
        ("Step 7", "about 10 s left."),
    ]
    assert all(start.endswith("as of step 0") for start, _ in lines)  # the only validation so far


def test_a_long_adaptation_advises_an_argument_that_it_takes(caplog):
    model = toy.train(max_steps=1)
    with caplog.at_level(logging.INFO, "fastfs.oov"):
        oov.adapt(model, toy.shifted_corpus(), method="finetune", max_steps=8, batch=8)
    assert "`max_steps=` sets a limit." in caplog.text and "max_minutes" not in caplog.text


def test_a_checkpoint_is_written_by_the_clock_and_keeps_the_time_spent(tmp_path):
    options = {"max_steps": 1000, "max_minutes": 1.5}
    with pytest.raises(KeyboardInterrupt):
        toy.train(**options, out=tmp_path, progress=toy.interrupt_at(6))
    steps = []
    resumed = toy.train(**options, out=tmp_path, progress=lambda step, _: steps.append(step))
    assert steps == [5, 6, 7, 8, 9] and toy.same_weights(resumed, toy.train(**options))
