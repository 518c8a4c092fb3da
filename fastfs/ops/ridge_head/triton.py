"""The ridge head on a GPU: a launch for the targets, ridge's own, and one for the scale."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from fastfs.ops.labels import without_padding
from fastfs.ops.ridge import function as ridge
from fastfs.ops.triton_labels import CLASSES, LN_10, labels_at, scaled
from fastfs.ops.triton_launch import kernel, launch, program
from fastfs.ops.triton_matrix import TILE, Axis, Matrix, store


def supports(dtype: torch.dtype, n: int, d: int) -> bool:
    return dtype == torch.float32


def forward(support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    log_lam, labels, real, way, save = rest
    labels = labels.contiguous()
    problem = _problem(support, query, log_lam, labels, way)
    scores, *saved = ridge.kernel(*problem).forward(*problem, save)
    return scaled(scores, log_scale, labels, real, 1.0, True), *saved


def backward(grad: Tensor, support: Tensor, query: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
    log_scale, log_lam, labels, real, way, factor, solution, needs = rest
    labels = labels.contiguous()
    problem = _problem(support, without_padding(query, real), log_lam, labels, way)
    grad, wanted = (
        scaled(grad, log_scale, labels, real, 1.0, False),
        (needs[0], True, needs[1], True),
    )
    found = ridge.kernel(*problem).backward(grad, *problem, factor, solution, wanted)
    # To scale the logits is to scale the targets.
    grad_log_scale = LN_10.value * (found[1] * problem[1]).sum() if needs[2] else None
    grad_log_lam = LN_10.value * (found[3] * problem[3]).sum() if needs[3] else None
    return found[0], found[2], grad_log_scale, grad_log_lam


def _problem(
    support: Tensor, query: Tensor, log_lam: Tensor, labels: Tensor, way: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Ridge's x, y, query, lam and mask."""
    batch, n = labels.shape
    targets, lam = log_lam.new_empty(batch, n, way), log_lam.new_empty(batch)
    mask = labels.new_empty(batch, n, dtype=torch.bool)
    launch(one_hot_targets, batch, labels, log_lam, targets, lam, mask, n, way)
    return support, targets, query, lam, mask


@kernel()
def one_hot_targets(
    labels: tl.tensor, log_lam: tl.tensor, targets: tl.tensor, lam: tl.tensor, mask: tl.tensor,
    n: tl.int32, way: tl.int32,
) -> None:  # fmt: skip
    episode = program()
    out = Matrix(targets + episode * n * way, Axis(n, way), Axis(way, 1))
    tl.store(lam + episode, tl.exp(tl.load(log_lam) * LN_10))
    for row in range(0, n, TILE):
        at, own = row + tl.arange(0, TILE), labels_at(labels + episode * n, n, row, TILE)
        tl.store(mask + episode * n + at, own >= 0, at < n)
        for column in range(0, way, CLASSES):
            classes = column + tl.arange(0, CLASSES)
            store(out, row, column, tl.where(own[:, None] == classes[None, :], 1.0, 0.0))
