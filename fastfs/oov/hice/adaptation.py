"""Adapting a model to a new corpus, whose known words supply the episodes."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fastfs.episodes.sampler import at_least
from fastfs.errors import InputError
from fastfs.oov.contexts import TextIndex
from fastfs.oov.embedder import Embedder
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.fitting import BATCH, check_schedule
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Batch, Objective
from fastfs.oov.hice.targets import Episodes, split_targets
from fastfs.oov.hice.training import Progress, batch_at, batch_loss, optimise, validation_loss

METHODS = ("maml", "finetune")
STEPS, RATE = 200, 5e-4


def maml_loss(
    network: HiCE,
    source: list[Batch],
    new: Batch,
    objective: Objective,
    *,
    rate: float,
    second_order: bool,
    bf16: bool = False,
) -> Tensor:
    """The loss on `new` after a gradient step on each `source` batch.

    In first order the steps are constants, so backward gives the gradient at the moved point.
    """
    moved: dict[str, Tensor] = dict(network.named_parameters())
    for batch in source:
        # Only the plain attention kernel has second derivatives.
        with sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext():
            loss = batch_loss(network, batch, objective, parameters=moved, bf16=bf16)
        slopes = torch.autograd.grad(
            loss, list(moved.values()), create_graph=second_order, materialize_grads=True
        )
        moved = {name: moved[name] - rate * s for name, s in zip(moved, slopes, strict=True)}
    return batch_loss(network, new, objective, parameters=moved, bf16=bf16)


def adapt(
    model: Embedder,
    texts: Texts | TextIndex,
    *,
    method: str = "maml",
    second_order: bool = False,
    max_steps: int = STEPS,
    batch: int = BATCH,
    rate: float = RATE,
    inner_steps: int = 4,
    inner_rate: float = 5e-4,
    min_count: int = 6,
    bf16: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Embedder:
    """A copy of `model`, at the step that does best on validation words of the new text."""
    if method not in METHODS:
        raise InputError(f"method must be one of {METHODS}, not {method!r}")
    if second_order and method != "maml":
        raise InputError("second order is for the method 'maml' only")
    check_schedule(max_steps, batch, rate)
    at_least("inner_steps", inner_steps, 1)
    at_least("min_count", min_count, 1)
    text, space, record = index_texts(texts, model.tokenizer), model._space, model._record
    words, held = split_targets(text, space.index, min_count, record.excluded)
    table = model.network.table
    network = copy.deepcopy(model.network, {id(table): table})  # all but the table
    fewest, radius, most = record.shots[0], network.config.radius, min(record.shots[1], min_count)
    episodes, validation = (
        Episodes.of_text(text, part, space.index, radius=radius, batch=batch, shots=most, seed=seed)
        for part in (words, held)
    )
    replay = Episodes.of_contexts(record.replay, space.index, batch=batch, seed=seed)

    def step_loss(step: int) -> Tensor:
        new = batch_at(network, episodes, step, fewest, hide=True)
        if method == "finetune":
            return batch_loss(network, new, record.objective, bf16=bf16)
        draws = range(step * inner_steps, (step + 1) * inner_steps)
        source = [batch_at(network, replay, draw, fewest, hide=True) for draw in draws]
        return maml_loss(
            network,
            source,
            new,
            record.objective,
            rate=inner_rate,
            second_order=second_order,
            bf16=bf16,
        )

    history = optimise(
        network,
        step_loss,
        validation_loss(network, validation, fewest, record.objective, draws=8),
        steps=max_steps,
        rate=rate,
        every=max(1, max_steps // 8),
        seed=seed,
        bf16=bf16,
        progress=progress,
    )
    adapted = copy.copy(model)
    trained = record.trained | {word.lower() for word in words + held}
    adapted.network, adapted._record = network, replace(record, trained=trained, history=history)
    return adapted
