"""Each op and module with random inputs, ready to run. The benchmarks use these too."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastfs import nn, ops
from fastfs.episodes import evaluate
from fastfs.nn.names import HEADS
from fastfs.ops.draw.function import draw
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.episodes.reference import one_hot_targets
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal
from fastfs.profiling import costs
from fastfs.profiling.data import RandomData, target_named
from fastfs.profiling.plain import (
    Form,
    attention,
    bilstm,
    episodes,
    gather,
    heads,
    iterative,
    path,
    pool,
    ridge,
    signal,
)
from fastfs.profiling.plain.draw import vectorised
from fastfs.profiling.workload import Workload

_LAMS = [2.0**power for power in range(-4, 4)]


def _support(data: RandomData) -> tuple[Tensor, Tensor]:
    """Rows [B,n,d], and their one-hot targets [B,n,way]."""
    s = data.shape
    x = data.normal(s.batch, s.way * s.shot, s.width)
    return x, one_hot_targets(s.way, s.shot, x).repeat(s.batch, 1, 1)


def _queries(data: RandomData) -> Tensor:
    return data.normal(data.shape.batch, data.shape.way * data.shape.query, data.shape.width)


def _ridge(data: RandomData) -> Workload:
    return Workload(
        ops.ridge_predict,
        (*_support(data), _queries(data), 0.1),
        partial(costs.ridge, data.shape, data.dtype.itemsize),
        learned=(0, 2),
        forms=ridge.forms(data.shape),
    )


def _ridge_solve(data: RandomData) -> Workload:
    return Workload(
        ops.ridge_solve,
        (*_support(data), 0.1),
        partial(costs.ridge_solve, data.shape, data.dtype.itemsize),
        learned=(0,),
        forms=[ridge.solve_lu, ridge.solve_cholesky],
    )


def _ridge_path(data: RandomData) -> Workload:
    return Workload(
        lambda x, y, lams, query: ops.ridge_path(x, y, lams, query=query),
        (*_support(data), _LAMS, _queries(data)),
        partial(costs.ridge_path, data.shape, data.dtype.itemsize, penalties=len(_LAMS)),
        learned=(0, 3),
        forms=[path.path_lu, path.path_cholesky],
        forward_forms=[path.path_eigenvectors],
    )


def _ridge_loo(data: RandomData) -> Workload:
    return Workload(
        ops.ridge_loo,
        (*_support(data), 1.0),
        partial(costs.ridge_loo, data.shape, data.dtype.itemsize),
        learned=(0,),
        forms=[path.loo_lu, path.loo_cholesky],
    )


def _kernel_ridge_solve(data: RandomData) -> Workload:
    x, y = _support(data)
    return Workload(
        ops.kernel_ridge_solve,
        (x @ x.mT, y, 1.0),
        partial(costs.kernel_ridge_solve, data.shape, x.itemsize),
        learned=(0,),
        forms=[path.kernel_lu, path.kernel_cholesky],
    )


def _path(data: RandomData) -> Workload:
    x, y = _support(data)
    return Workload(
        ops.kernel_ridge_loo,
        (x @ x.mT, y, _LAMS),
        partial(costs.path, data.shape, x.itemsize, penalties=len(_LAMS)),
        learned=(0,),
        forms=[path.kernel_loo_lu, path.kernel_loo_cholesky],
        forward_forms=[path.kernel_loo_eigenvectors],
    )


def _pool(data: RandomData) -> Workload:
    s = data.shape
    table, offsets = data.normal(s.words, s.width), data.offsets(s.documents)
    ids = data.ids(offsets)
    return Workload(
        lambda table, scores, offsets, ids: ops.attention_pool(table, scores, offsets, ids=ids),
        (table, data.normal(len(ids), 1).flatten(), offsets, ids),
        lambda backward: costs.pool(s, table.itemsize, backward, ids, offsets),
        learned=(1,),
        forms=pool.forms(s),
    )


def _attention_pool(data: RandomData) -> Workload:
    """`batch` texts, padded to the longest."""
    s = data.shape
    _, mask = pool.pad(data.offsets(s.batch))
    hidden, module = data.normal(*mask.shape, s.width) * s.width**0.5, nn.AttentionPool(s.width)
    module.weight.data = data.normal(s.width)
    return Workload(
        Module.__call__,
        (module.requires_grad_(False), hidden, mask),
        partial(costs.padded_pool, hidden, mask=mask),
        learned=(0, 1),
        forms=[pool.masked_softmax, pool.one_query],
    )


def _attention(data: RandomData) -> Workload:
    """The width is shared among heads of about 32 values."""
    offsets, heads = data.offsets(data.shape.documents), max(1, data.shape.width // 32)
    q, k, v = (4 * data.normal(int(offsets[-1]), heads, data.shape.width // heads) for _ in "qkv")
    return Workload(
        ops.ragged_attention,
        (q, k, v, offsets),
        lambda backward: costs.attention(q, backward, offsets),
        learned=(0, 1, 2),
        forms=attention.forms(data.shape),
    )


def _bilstm(data: RandomData) -> Workload:
    h, offsets = data.shape.hidden, data.offsets(data.shape.documents)
    x = data.uniform(int(offsets[-1]), 2).to(data.dtype)
    weights = [data.normal(2, 4 * h, 2), data.normal(2, 4 * h, h), data.normal(2, 4 * h)]
    return Workload(
        ops.bilstm_score,
        (x, offsets, *weights, data.normal(2 * h)),
        lambda backward: costs.bilstm(data.shape, x.itemsize, backward, x),
        learned=(2, 3, 4, 5),
        forms=bilstm.forms(data.shape),
    )


def _bilstm_scorer(data: RandomData) -> Workload:
    def on_module(form: Form) -> Form:
        return wraps(form)(lambda module, *text: form(*text, *module.parameters()))

    work, module = _bilstm(data), nn.BiLSTMScorer(2, data.shape.hidden).requires_grad_(False)
    for parameter, weights in zip(module.parameters(), work.inputs[2:], strict=True):
        parameter.data = weights
    forms = list(map(on_module, work.forms))
    return Workload(Module.__call__, (module, *work.inputs[:2]), work.cost, (0,), forms)


def _signal(data: RandomData) -> Workload:
    s = data.shape
    bounds = data.offsets(s.documents)[:: s.episode_documents].contiguous()
    table, ids = data.normal(s.words, s.width), data.ids(bounds)
    return Workload(
        token_signal,
        (table, ids, bounds, data.normal(s.batch, s.way, s.width)),
        lambda _: costs.signal(s, table.itemsize, ids, bounds),
        forms=signal.forms(s),
    )


def _draw(data: RandomData) -> Workload:
    arguments = data.sampler().draw_arguments(0, data.shape.batch)
    return Workload(draw, arguments, lambda _: costs.draw(data.shape), forms=[vectorised])


def _gather(data: RandomData) -> Workload:
    s = data.shape
    offsets, drawn = data.offsets(s.classes * s.rows), data.sampler().sample(0, s.batch)
    documents = torch.cat([drawn.support, drawn.query], 1).flatten()
    return Workload(
        gather_documents,
        (data.ids(offsets), offsets, documents, 2 * s.length - 1),
        lambda _: costs.gather(offsets, documents),
        forms=gather.forms(s),
    )


def _episodes(data: RandomData) -> Workload:
    s = data.shape
    return Workload(
        score_episodes,
        (data.features(), *data.sampler().draw_arguments(0, s.batch), "ridge", 1.0),
        lambda _: costs.episodes(s, data.dtype.itemsize),
        forms=episodes.forms(s),
    )


def _evaluate(data: RandomData) -> Workload:
    """The plain forms are given the episodes' rows, so their drawing is free."""
    s, sampler = data.shape, data.sampler()
    drawn, sizes = sampler.sample(0, s.batch), (s.way, s.shot, s.query, "ridge", 1.0)

    def on_drawn(form: Form) -> Form:
        return wraps(form)(lambda features: form(features, *sizes, draw=lambda *_: drawn))

    return Workload(
        lambda features: evaluate(features, sampler, episodes=s.batch, lam=1.0).accuracies,
        (data.features(),),
        lambda _: costs.episodes(s, data.dtype.itemsize),
        forms=list(map(on_drawn, episodes.forms(s))),
    )


def _head(name: str, data: RandomData, **settings: Any) -> Workload:
    """The head of that name in `HEADS`."""
    s, size = data.shape, data.dtype.itemsize
    head = HEADS[name](**settings).to(data.device).requires_grad_(False)
    centres = data.normal(s.batch, s.way, 1, s.width)
    support, query = (
        (data.normal(s.batch, s.way, rows, s.width) + centres / 2).flatten(1, 2)
        for rows in (s.shot, s.query)
    )
    labels = torch.arange(s.way * s.shot, device=data.device).repeat(s.batch, 1) // s.shot
    targets = episodes.targets(s.way, s.shot, support).T.contiguous()

    def on_module(form: Form) -> Form:
        return wraps(form)(lambda head, support, _, query, y: form(support, y, query, head))

    cost: Callable[[bool], costs.Cost] | None = None
    if name == "ridge":
        cost = partial(costs.ridge, s, size)
    elif name in ("prototype", "nearest"):
        cost = partial(costs.distance_head, s, size, nearest=name == "nearest")
    elif settings or type(head).__name__ not in UNCOUNTED:
        cost = partial(costs.head, s, size, name=name, steps=head.steps)
    return Workload(
        lambda head, support, labels, query, _: head(support, labels, query, way=s.way),
        (head, support, labels, query, targets),
        cost,
        learned=(1, 3, 0),
        forms=list(map(on_module, heads.FORMS.get(name, []))),
        forward_forms=list(map(on_module, iterative.FORMS.get(name, []))),
    )


# These have no formula for their arithmetic, which for some depends on the data.
UNCOUNTED = ("LogisticHead", "BDCSPNHead", "LaplacianShotHead", "PTMAPHead")
WORKLOADS: dict[str, Callable[[RandomData], Workload]] = {
    "ridge": _ridge,
    "path": _path,
    "pool": _pool,
    "attention": _attention,
    "bilstm": _bilstm,
    "signal": _signal,
    "draw": _draw,
    "gather": _gather,
    "episodes": _episodes,
    # A fixed number of steps, so that its arithmetic can be counted.
    "logistic": partial(_head, "logistic", steps=10, tolerance=1e-30),
    "ridge_solve": _ridge_solve,
    "ridge_path": _ridge_path,
    "ridge_loo": _ridge_loo,
    "kernel_ridge_solve": _kernel_ridge_solve,
    "AttentionPool": _attention_pool,
    "BiLSTMScorer": _bilstm_scorer,
    **{target_named(head.__name__): partial(_head, name) for name, head in HEADS.items()},
    "evaluate": _evaluate,
}
