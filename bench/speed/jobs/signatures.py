"""Whole steps of the signature model: "forward" draws and scores, "backward" draws and trains."""

from functools import lru_cache, partial
from itertools import count

import pytest
import torch

from bench.plain import bilstm, draw, signatures
from bench.race import assert_agree
from fastfs.episodes import EpisodeBatch
from fastfs.episodes.training.episodic import query_loss
from fastfs.ops.episodes.reference import accuracies
from fastfs.profiling.data import RandomData

profiled = pytest.importorskip("fastfs.profiling.steps")  # a stock image may lack what it imports
episode_step, signature_model = profiled.episode_step, profiled.signature_model


def seconds(shape):
    return 2e-5 + shape.episode_documents * shape.length * (
        4e-8 * shape.hidden + 5e-10 * shape.width
    )


@lru_cache(1)
def prepare(shape, device):
    data = RandomData(shape, torch.float32, device, 0)
    model = signature_model(data)
    return model, data.sampler(), {k: v.clone() for k, v in model.state_dict().items()}


def answers(model, batch, backward):
    """Logits, and all the gradients as one vector."""
    with torch.set_grad_enabled(backward):
        logits = model.train(backward)(batch)
    if not backward:
        return (logits,)
    gradients = torch.autograd.grad(query_loss(logits), list(model.parameters()))
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


@torch.no_grad()
def evaluation_step(model, sampler, starts, size):
    """What `evaluate` does for each batch."""
    return accuracies(model(sampler.sample(next(starts), size)))


@pytest.mark.sweep("signatures", seconds=seconds, backward=True)
def test_signatures(race):
    shape, contender, backward = race.shape, race.case.contender, race.case.backward
    model, sampler, weights = prepare(race.case.point.shape, race.device)
    model.load_state_dict(weights)
    if contender == "fastfs":
        step = episode_step(model, sampler.sample, shape.batch, backward)
        if not backward:
            starts = count(step=shape.batch)
            step = partial(
                evaluation_step, model.eval().for_evaluation(sampler), sampler, starts, shape.batch
            )
        step()
        return race.time({"fastfs": step})

    if contender == "loop":
        rivals, draws = {"loop": signatures.Loop(model, shape)}, partial(draw.loop, shape)
    else:
        scorers = bilstm.forms(shape) if contender == "torch" else [bilstm.compiled]
        rivals = {score.__name__: signatures.Batched(model, shape, score) for score in scorers}
        draws = draw.vectorised
    batch = sampler.sample(0, shape.batch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.scorer, "dropout", 0.0)
        wanted = answers(model, batch, backward)
    for rival in rivals.values():
        assert_agree(race.as_contender(partial(answers, rival, batch, backward))(), wanted)

    def sample(start, count):
        return EpisodeBatch(*draws(*sampler._draw_arguments(start, count)))

    steps = {name: episode_step(m, sample, shape.batch, backward) for name, m in rivals.items()}
    if contender == "compile":
        steps = {name: race.as_contender(step) for name, step in steps.items()}
        for step in steps.values():
            step()  # compiles the drawing too
    race.time(steps)
