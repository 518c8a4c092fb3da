"""Checks each op of a backend, on small problems, against its reference in float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastfs.ops import (
    attention_pool,
    bilstm_score,
    kernel_ridge_solve,
    ragged_attention,
    ridge_loo,
    ridge_predict,
)
from fastfs.ops.backends import OPS, in_this_thread
from fastfs.ops.choices.function import choose
from fastfs.ops.distance_head.function import distance_head
from fastfs.ops.draw.function import draw
from fastfs.ops.encoder import reference as transformer
from fastfs.ops.encoder.cpu import Engine
from fastfs.ops.encoder.function import encode, engine_takes
from fastfs.ops.encoder.spec import Spec
from fastfs.ops.episodes.function import HEADS, score_episodes
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.heads.function import bd_cspn, laplacian_shot, logistic, soft_kmeans, tim
from fastfs.ops.padded_pool.function import padded_pool
from fastfs.ops.product import product
from fastfs.ops.ridge_head.function import ridge_head
from fastfs.ops.signal.function import token_signal
from fastfs.ops.signatures.function import signature_scores, signature_steps

TOLERANCE = 1e-4

Problem = tuple[Callable[..., Any], tuple[Tensor, ...]]  # a function and its arguments

# The sizes that each op's `supports` takes, for 5-way 5-shot episodes of 300-wide vectors.
USUAL_SIZES = {
    "ridge": (25, 300, 5, 125),
    "ridge_head": (25, 300),
    "distance_head": (),
    "loo": (25, 300),
    "path": (25, 8, 5),
    "pool": (),
    "padded_pool": (300,),
    "attention": (32,),
    "bilstm": (2, 25),
    "signal": (5,),
    "draw": (),
    "gather": (),
    "episodes": (5, 5, 300),
    "choices": (),
    "heads": (100,),
    "product": (25, 300, 25),
    "signatures": (),
    "encoder": (),
}


def errors(name: str, device: torch.device, seed: int = 0) -> dict[str, float]:
    """Each op's largest relative error in float32, over its outputs and gradients."""
    return {op: error(op, name, device, seed) for op in OPS}


def error(op: str, name: str, device: torch.device, seed: int = 0) -> float:
    """The largest relative error of one op under the backend `name`. It may be NaN."""
    found = []
    with torch.autograd.set_multithreading_enabled(False):
        for function, arguments in _problems(seed)[op]:
            with in_this_thread("reference"):
                wanted = _run(function, arguments, torch.device("cpu"), torch.float64)
            with in_this_thread(name):
                got = _run(function, arguments, device, torch.float32)
            found += [(a - b).norm() / b.norm() for a, b in zip(got, wanted, strict=True)]
    return torch.stack(found).max().item()


def _problems(seed: int) -> dict[str, list[Problem]]:
    """Between them, an op's problems run each of its kernels."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32) / shape[-1] ** 0.5

    offsets = torch.tensor([0, 7, 7, 8, 20])
    ids, table = torch.randint(60, (20,), generator=generator), normal(60, 300)
    classes = (torch.arange(60), torch.arange(0, 61, 10), torch.tensor(0))
    lstm = (normal(2, 100, 2), normal(2, 100, 25), normal(2, 100), normal(50))
    clusters = table + normal(6, 300).repeat_interleave(10, 0) / 3
    twins = 100 * normal(1, 3, 20).repeat(1, 2, 1)  # too ill-conditioned for float32

    rows, labels = torch.arange(20).view(2, 10), torch.arange(10).repeat(2, 1) // 2
    episode: tuple[Tensor, ...] = (
        normal(2, 10, 20),
        labels[..., None] == labels[0].unique(),
        normal(2, 9, 20),
    )
    episode += (torch.ones(2, 9, dtype=torch.bool),)
    task = (normal(2, 10, 40), normal(2, 20, 40), normal(1)[0] / 4)
    real = torch.arange(40).view(2, 20) % 7 > 0
    corpus = (table, ids, torch.arange(0, 21, 2))
    state = torch.stack([normal(5652) * 10, normal(5652), normal(5652).abs()])
    adam = [0.01, 0.9, 0.99, 1e-8]

    def scored(head: str) -> Callable[..., Tensor]:
        return _frozen(score_episodes, 1, 4, 5, 5, 5, head, 1.0)

    return {
        "ridge": [
            (ridge_predict, (normal(2, 25, 300), normal(2, 25, 5), normal(2, 30, 300))),
            (ridge_predict, (normal(1, 50, 36), normal(1, 50, 3), normal(1, 9, 36))),
            (
                lambda x, y, query: ridge_predict(x, y, query, 2**-10),
                (twins, normal(1, 6, 2), normal(1, 4, 20)),
            ),
        ],
        "ridge_head": [
            (lambda *given: ridge_head(*given, 5), (*task, normal(1)[0] / 4, labels, real))
        ],
        "distance_head": [
            (lambda *given: distance_head(*given, 5, False), (*task, labels, real)),
            (lambda *given: distance_head(*given, 5, True), (*task, labels, real)),
        ],
        "loo": [
            (ridge_loo, (normal(2, 25, 40), normal(2, 25, 5))),
            (lambda x, y: kernel_ridge_solve(x @ x.mT, y), (normal(2, 9, 9), normal(2, 9, 2))),
        ],
        "path": [
            (
                lambda x, y: ridge_loo(x, y, [0.1, 1.0, 10.0]),
                (normal(2, 25, 300), normal(2, 25, 5)),
            )
        ],
        "pool": [
            (lambda v, s, o, i: attention_pool(v, s, o, ids=i), (table, normal(20), offsets, ids))
        ],
        "padded_pool": [(padded_pool, (8 * normal(2, 20, 40), normal(40), normal(2, 20), real))],
        "attention": [(ragged_attention, (*(4 * normal(3, 20, 2, 32)), offsets))],
        "bilstm": [
            (
                lambda *given: bilstm_score(*given, dropout=0.1, seed=1),
                (normal(20, 2), offsets, *lstm),
            )
        ],
        "signal": [(token_signal, (table, ids, offsets, normal(4, 5, 300)))],
        "draw": [(lambda *given: draw(*given, 1, 4, 5, 5, 5), classes)],
        "gather": [
            (
                lambda ids, offsets, rows: gather_documents(ids, offsets, rows, 12)[0][:20],
                (ids, offsets, torch.tensor([3, 0, 1, 2])),
            )
        ],
        "episodes": [(scored(head), (clusters, *classes)) for head in HEADS]
        + [(scored("ridge"), (1000 + 20 * normal(6, 8).repeat_interleave(10, 0), *classes))],
        "choices": [
            (_frozen(choose, head, 1.0, True), (table, rows, labels, rows + 20)) for head in HEADS
        ],
        "heads": [
            (_frozen(logistic, 1.0, 500, 1e-6), episode),
            (_frozen(soft_kmeans, True, True, 3, 10.0, 0.5), episode),
            (_frozen(bd_cspn, False, True, 1.0), episode),
            (_frozen(laplacian_shot, False, True, True, 2, 3, 0.7), episode),
            (_frozen(tim, None, False, True, True, 3, 10.0, 1e-4, 1.0, 1.0, 0.1), episode),
        ],
        "product": [(product, (normal(2, 25, 300), normal(2, 300, 25)))],
        "signatures": [
            (
                _frozen(lambda *given: signature_scores(*given[:6], True, *given[6:])),
                (
                    *corpus,
                    normal(60),
                    rows[:1].view(2, 5),
                    normal(2, 2, 300),
                    *lstm,
                    torch.eye(2),
                    torch.ones(1),
                ),
            ),
            (
                _frozen(signature_steps, [1, 2, 1, 1, 25], 0.1, adam, 3),
                (state, table, ids, normal(20, 2), torch.arange(0, 17, 2), torch.arange(2)),
            ),
        ],
        "encoder": [_encoder_problem(normal, ids, offsets.unique())],
    }


def _encoder_problem(normal: Callable[..., Tensor], ids: Tensor, offsets: Tensor) -> Problem:
    spec = Spec(60, positions=16, hidden=32, inner=40, heads=2, layers=2, epsilon=0, pooling="mean")
    weights = {name: normal(*shape) * 3 for name, shape in spec.shapes()}

    def encoded(updates: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        own = {name: each.to(updates) for name, each in weights.items()}
        if engine_takes(updates):
            return encode(Engine(spec, own, "float32", trains=True), ids, offsets, 0, updates)
        return transformer.forward(spec, own, ids, offsets, 0, updates)

    return encoded, (10 * normal(3, sum(spec.factors().values())), ids, offsets)


def _frozen(function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """For an op whose kernels have no gradient. `settings` follow its tensors."""
    return lambda *tensors: function(*map(Tensor.detach, tensors), *settings)


def _run(
    function: Callable[..., Any],
    given: tuple[Tensor, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> list[Tensor]:
    floats = [t.is_floating_point() for t in given]
    moved = [
        t.to(device, dtype, copy=True).requires_grad_() if real else t.to(device)
        for t, real in zip(given, floats, strict=True)
    ]
    out = function(*moved)
    results = [out] if isinstance(out, Tensor) else list(out)
    if results[0].requires_grad:
        results += torch.autograd.grad(out.square().sum(), [t for t in moved if t.requires_grad])
    return [result.detach().cpu().double() for result in results]
