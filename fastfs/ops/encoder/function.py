"""The C++ engine's operators.

    encoder(ids [T], offsets [docs+1], skipped, updates [rank,columns], engine) -> [docs,hidden]

All are on the CPU, and the floats are float32. Backward needs only the inputs, and gives the
gradient of the updates. In int8 it takes each rounding for the identity.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastfs.ops import backends, library
from fastfs.ops.encoder import reference
from fastfs.ops.encoder.cpu import ENGINES, Engine


def encode(
    engine: Engine, ids: Tensor, offsets: Tensor, skipped: int = 0, updates: Tensor | None = None
) -> Tensor:
    """What `reference.forward` gives, on the engine's weights."""
    return _forward_op(ids, offsets, skipped, updates, engine.key)


def engine_takes(updates: Tensor) -> bool:
    """Whether these updates can be trained on an engine. Otherwise the reference must run."""
    chosen = backends.implementation("encoder", updates.device, updates.dtype)
    return chosen is not reference and not library.transforming()


def _forward(
    ids: Tensor, offsets: Tensor, skipped: int, updates: Tensor | None, engine: int
) -> Tensor:
    return _engine(engine, ids, offsets, updates).forward(ids, offsets, skipped, updates)


def _backward(
    grad: Tensor, ids: Tensor, offsets: Tensor, skipped: int, updates: Tensor, engine: int
) -> Tensor:
    found = _engine(engine, grad, ids, offsets, updates)
    return found.backward(grad, ids, offsets, skipped, updates)


def _engine(key: int, *tensors: Tensor | None) -> Engine:
    if not all(each is None or each.is_cpu for each in tensors):
        raise ValueError("the encoder's engine takes tensors on the CPU")
    return ENGINES[key]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ids, offsets, ctx.skipped, updates, key = inputs
    ctx.engine = ENGINES[key]  # so that it lives as long as the graph
    ctx.save_for_backward(ids, offsets, updates)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (ids, offsets, updates), engine = ctx.saved_tensors, ctx.engine
    if library.needs_recomputing():
        forward = partial(reference.forward, engine.spec, engine.weights, ids, offsets, ctx.skipped)
        (found,) = library.recompute_gradients(forward, [updates], [True], grad)
    else:
        found = _backward_op(grad, ids, offsets, ctx.skipped, updates, engine.key)
    return None, None, None, found, None


_forward_op = library.define(
    "encoder(Tensor ids, Tensor offsets, int skipped, Tensor? updates, int engine) -> Tensor",
    _forward,
    lambda ids, offsets, skipped, updates, engine: ids.new_empty(
        (offsets.shape[0] - 1, ENGINES[engine].spec.hidden), dtype=torch.float32
    ),
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    "encoder_backward(Tensor grad, Tensor ids, Tensor offsets, int skipped, Tensor updates,"
    " int engine) -> Tensor",
    _backward,
    lambda grad, ids, offsets, skipped, updates, engine: updates.new_empty(updates.shape),
)
