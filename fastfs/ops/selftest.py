"""Checks each op of a backend, on small problems, against its reference in float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastfs.ops import attention_pool, bilstm_score, ragged_attention, ridge_loo, ridge_predict
from fastfs.ops.backends import OPS, in_this_thread
from fastfs.ops.draw.function import draw
from fastfs.ops.episodes.function import HEADS, score_episodes
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal

TOLERANCE = 1e-4

Problem = tuple[Callable[..., Any], tuple[Tensor, ...]]  # a function and its arguments

# The sizes that each op's `supports` takes, for 5-way 5-shot episodes of 300-wide vectors.
USUAL_SIZES = {
    "ridge": (25, 300, 5, 125),
    "path": (25, 8, 5),
    "pool": (),
    "attention": (32,),
    "bilstm": (2, 25),
    "signal": (5,),
    "draw": (),
    "gather": (),
    "episodes": (5, 5, 300),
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

    def scored(head: str) -> Callable[..., Tensor]:
        return lambda x, *given: score_episodes(x.detach(), *given, 1, 4, 5, 5, 5, head, 1.0)

    return {
        "ridge": [
            (ridge_predict, (normal(2, 25, 300), normal(2, 25, 5), normal(2, 30, 300))),
            (ridge_predict, (normal(1, 50, 36), normal(1, 50, 3), normal(1, 9, 36))),
            (
                lambda x, y, query: ridge_predict(x, y, query, 2**-10),
                (twins, normal(1, 6, 2), normal(1, 4, 20)),
            ),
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
    }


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
