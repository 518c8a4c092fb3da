"""The host's side of a captured training step, with a stand-in for the capture. No GPU needed."""

from functools import partial

import pytest
import torch
from gpu import workloads

from fastfs.episodes.training import graphs, training_step
from fastfs.episodes.training.optimizers import Adam
from fastfs.episodes.training.step import unchecked_step


def captures(step, device):
    step(), step()
    return step


def fails(step, device):
    step()
    raise RuntimeError("called a synchronizing CUDA operation")


@pytest.mark.parametrize("capture", [captures, fails])
def test_the_steps_are_the_eager_ones_whether_or_not_capture_works(capture, monkeypatch, caplog):
    monkeypatch.setattr(graphs, "_capture", capture)
    (model, sampler), (eager, _) = (workloads.signature_model("cpu") for _ in range(2))
    optimizer, oracle = Adam(model, 0.01), torch.optim.Adam(eager.parameters(), 0.01, fused=True)
    step = partial(unchecked_step, model, optimizer)
    graphs.GraphedSteps(step, sampler.sample(9, 2), optimizer.tensors())(sampler.sample(0, 6), 3)
    for start in (0, 2, 4):
        training_step(eager, oracle, sampler.sample(start, 2))
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=0, atol=0)
    assert ("cannot be captured" in caplog.text) == (capture is fails)


def test_steps_that_meet_a_nan_are_undone(monkeypatch):
    monkeypatch.setattr(graphs, "_capture", captures)
    model, sampler = workloads.signature_model("cpu")
    optimizer = Adam(model, 0.01)
    step = partial(unchecked_step, model, optimizer)
    take = graphs.GraphedSteps(step, sampler.sample(0, 2), optimizer.tensors())
    assert take(sampler.sample(0, 2), 1)
    before = [each.clone() for each in optimizer.tensors()]
    model.means.fill_(torch.nan)
    assert not take(sampler.sample(2, 4), 2)
    torch.testing.assert_close(optimizer.tensors(), before, rtol=0, atol=0)
