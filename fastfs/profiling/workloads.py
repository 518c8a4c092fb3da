"""Each op with random inputs, ready to run. The benchmarks use these too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastfs import nn, ops
from fastfs.ops.draw.function import draw
from fastfs.ops.episodes.function import score_episodes
from fastfs.ops.episodes.reference import one_hot_targets
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal
from fastfs.profiling import costs
from fastfs.profiling.data import RandomData

Call = Callable[[], tuple[Tensor, ...]]


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    cost: Callable[[bool], costs.Cost]  # of a call without or with its backward pass
    learned: tuple[int, ...] = ()  # the inputs that have a gradient

    def call(self, backward: bool) -> Call:
        """A function that runs the op, and gives its outputs and then any gradients."""
        function, inputs = self.function, list(self.inputs)

        def forward() -> tuple[Tensor, ...]:
            out = function(*inputs)
            return (out,) if isinstance(out, Tensor) else out

        if not backward:
            return forward
        for place in self.learned:
            inputs[place] = inputs[place].detach().requires_grad_()
        leaves, (first,) = [inputs[place] for place in self.learned], forward()
        # Small whole numbers are the same in every dtype.
        upstream = (torch.arange(first.numel(), device=first.device) % 7 - 3).view(first.shape)
        upstream = upstream.to(first.dtype)

        def both() -> tuple[Tensor, ...]:
            out = function(*inputs)
            return out, *torch.autograd.grad(out, leaves, upstream)

        return both


def _ridge(data: RandomData) -> Workload:
    s = data.shape
    n, q = s.way * s.shot, s.way * s.query
    x, query = data.normal(s.batch, n, s.width), data.normal(s.batch, q, s.width)
    return Workload(
        ops.ridge_predict,
        (x, one_hot_targets(s.way, s.shot, x).repeat(s.batch, 1, 1), query, 0.1),
        lambda backward: costs.ridge(s, x.itemsize, backward),
        learned=(0, 2),
    )


def _path(data: RandomData) -> Workload:
    s = data.shape
    x, lams = data.normal(s.batch, s.way * s.shot, s.width), [2.0**i for i in range(-4, 4)]
    return Workload(
        ops.kernel_ridge_loo,
        (x @ x.mT, one_hot_targets(s.way, s.shot, x).repeat(s.batch, 1, 1), lams),
        lambda backward: costs.path(s, x.itemsize, backward, len(lams)),
        learned=(0,),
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
    )


def _signal(data: RandomData) -> Workload:
    s = data.shape
    bounds = data.offsets(s.documents)[:: s.episode_documents].contiguous()
    table, ids = data.normal(s.words, s.width), data.ids(bounds)
    return Workload(
        token_signal,
        (table, ids, bounds, data.normal(s.batch, s.way, s.width)),
        lambda _: costs.signal(s, table.itemsize, ids, bounds),
    )


def _draw(data: RandomData) -> Workload:
    arguments = data.sampler().draw_arguments(0, data.shape.batch)
    return Workload(draw, arguments, lambda _: costs.draw(data.shape))


def _gather(data: RandomData) -> Workload:
    s = data.shape
    offsets, drawn = data.offsets(s.classes * s.rows), data.sampler().sample(0, s.batch)
    documents = torch.cat([drawn.support, drawn.query], 1).flatten()
    return Workload(
        gather_documents,
        (data.ids(offsets), offsets, documents, 2 * s.length - 1),
        lambda _: costs.gather(offsets, documents),
    )


def _episodes(data: RandomData) -> Workload:
    s = data.shape
    return Workload(
        score_episodes,
        (data.features(), *data.sampler().draw_arguments(0, s.batch), "ridge", 1.0),
        lambda _: costs.episodes(s, data.dtype.itemsize),
    )


def _head(name: str, make: Callable[[], Any], data: RandomData) -> Workload:
    s, head = data.shape, make()
    centres = data.normal(s.batch, s.way, 1, s.width)
    support, query = (
        (data.normal(s.batch, s.way, rows, s.width) + centres / 2).flatten(1, 2)
        for rows in (s.shot, s.query)
    )
    labels = torch.arange(s.way * s.shot, device=data.device).expand(s.batch, -1) // s.shot
    return Workload(
        partial(head, way=s.way),
        (support, labels, query),
        lambda _: costs.head(s, support.itemsize, name, head.steps),
    )


# The logistic head takes a fixed number of steps here, so that its arithmetic can be counted.
_HEADS: dict[str, Callable[[], Any]] = {
    "logistic": partial(nn.LogisticHead, steps=10, tolerance=1e-30),
    "soft-kmeans": nn.SoftKMeansHead,
    "tim": nn.TIMHead,
}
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
    **{name: partial(_head, name, make) for name, make in _HEADS.items()},
}
