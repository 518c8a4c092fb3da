"""Whole steps of the signature model: "forward" draws and scores, "backward" draws and trains."""

from functools import partial
from itertools import count
from unittest.mock import patch

import torch

from bench.plain import loops, signatures
from bench.speed.race import Job, as_contender, assert_agree
from fastfs.episodes import EpisodeBatch
from fastfs.ops.episodes.reference import accuracies
from fastfs.profiling.plain import bilstm, draw
from fastfs.profiling.steps import episode_step, signature_model


def seconds(shape):
    return 2e-5 + shape.episode_documents * shape.length * (
        4e-8 * shape.hidden + 5e-10 * shape.width
    )


def answers(model, batch, backward):
    """Logits, and all the gradients as one vector."""
    with torch.set_grad_enabled(backward):
        logits = model.train(backward)(batch)
    if not backward:
        return (logits,)
    gradients = torch.autograd.grad(batch.cross_entropy(logits), list(model.parameters()))
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


@torch.no_grad()
def evaluation_step(model, sampler, starts, size):
    """What `evaluate` does for each batch."""
    return accuracies(model(sampler.sample(next(starts), size)))


class Signatures(Job):
    def title(self, backward):
        return "signatures, " + ("training through autograd" if backward else "evaluation")

    def calls(self, contender, data, backward):
        shape, model, sampler = data.shape, signature_model(data), data.sampler()
        if contender == "fastfs" and backward:
            return {"fastfs": episode_step(model, sampler.sample, shape.batch, backward)}
        if contender == "fastfs":
            model, starts = model.eval().for_evaluation(sampler), count(step=shape.batch)
            return {"fastfs": partial(evaluation_step, model, sampler, starts, shape.batch)}

        if contender == "loop":
            rivals, draws = {"loop": signatures.Loop(model, shape)}, loops.draw
        else:
            scorers = bilstm.forms(shape) if contender == "torch" else [bilstm.stepwise]
            rivals = {score.__name__: signatures.Batched(model, shape, score) for score in scorers}
            draws = draw.vectorised
        batch = sampler.sample(0, shape.batch)
        with patch.object(model.scorer, "dropout", 0.0):
            wanted = answers(model, batch, backward)
        for rival in rivals.values():
            assert_agree(
                as_contender(contender, partial(answers, rival, batch, backward))(), wanted
            )

        def sample(start, count):
            return EpisodeBatch(*draws(*sampler.draw_arguments(start, count)))

        return {
            name: as_contender(contender, episode_step(rival, sample, shape.batch, backward))
            for name, rival in rivals.items()
        }


JOB = Signatures("signatures", seconds, backward=True)
