"""The signature model as separate ops."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.bilstm import reference as bilstm
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.pool.reference import pool
from fastfs.ops.ridge.reference import compute as ridge
from fastfs.ops.signal.function import token_signal

_bilstm: Callable[..., Tensor] = bilstm.forward  # which is given its weights as a list


def scores(table: Tensor, *given: Any) -> Tensor:
    ids, offsets, general, documents, probes, entropy, *weights, targets, lam = given
    ids, offsets = gather_documents(ids, offsets, documents.flatten(), len(ids))
    signal = token_signal(table, ids, offsets[:: documents.shape[1]], probes, entropy=entropy)
    x = torch.stack([general[ids], signal], 1)
    scored = _bilstm(x, offsets, *weights, 0.0, None)
    pooled = pool(table, scored, offsets, ids).unflatten(0, documents.shape)
    return _predict(pooled, targets, lam).contiguous()


@torch.no_grad()
def steps(state: Tensor, table: Tensor, *given: Any) -> tuple[Tensor, Tensor]:
    ids, x, offsets, seeds, (batch, way, shot, query, h), dropout, adam, done = given
    (rate, beta1, beta2, eps), each, losses = adam, batch * way * (shot + query), []
    shapes = [(2, 4 * h, x.shape[1]), (2, 4 * h, h), (2, 4 * h), (2 * h,), (), ()]
    classes = torch.eye(way).to(state)

    def loss(flat: Tensor, bounds: Tensor, seed: Tensor) -> Tensor:
        parts = flat.split([math.prod(shape) for shape in shapes])
        *weights, log_scale, log_lam = map(Tensor.view, parts, shapes)
        tokens, bounds = slice(int(bounds[0]), int(bounds[-1])), bounds - bounds[0]
        scored = _bilstm(x[tokens], bounds, *weights, dropout, seed)
        pooled = pool(table, scored, bounds, ids[tokens]).unflatten(0, (batch, -1))
        logits = 10**log_scale * _predict(pooled, classes.repeat_interleave(shot, 0), 10**log_lam)
        truth = classes.repeat_interleave(query, 0).repeat(batch, 1)
        losses.append(F.cross_entropy(logits.flatten(0, 1), truth))
        return losses[-1]

    weights, mean, square = state
    for i, seed in enumerate(seeds):
        inputs, needs = (weights, offsets[i * each :][: each + 1], seed), (True, False, False)
        grad: Any = library.recompute_gradients(loss, inputs, needs, state.new_ones(()))[0]
        mean, square = mean.lerp(grad, 1 - beta1), square.lerp(grad.square(), 1 - beta2)
        root = (square / (1 - beta2 ** (done + i + 1))).sqrt() + eps
        weights = weights - rate / (1 - beta1 ** (done + i + 1)) * mean / root
    return torch.stack([weights, mean, square]), torch.stack(losses)


def _predict(pooled: Tensor, targets: Tensor, lam: Tensor) -> Tensor:
    """From each episode's documents [B,n+q,d], of which the support comes first."""
    (count, _, _), n = pooled.shape, len(targets)
    return ridge(
        pooled[:, :n], targets.expand(count, -1, -1), pooled[:, n:], lam.expand(count), None
    )
