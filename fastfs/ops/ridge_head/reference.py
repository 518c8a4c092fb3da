"""The ridge head in plain PyTorch."""

from typing import Any

from torch import Tensor

from fastfs.ops import library
from fastfs.ops.labels import class_members, to_logits, without_padding
from fastfs.ops.ridge import reference as ridge


def compute(
    support: Tensor,
    query: Tensor,
    log_scale: Tensor,
    log_lam: Tensor,
    labels: Tensor,
    real: Tensor | None,
    way: int,
) -> Tensor:
    members, lam = class_members(labels, way), (10**log_lam).expand(labels.shape[0])
    targets = members.to(log_scale.dtype)
    scores = ridge.compute(support, targets, without_padding(query, real), lam, members.any(2))
    return to_logits(scores, log_scale, labels, members, real)


def forward(*inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    out, factor, solution = empty_outputs(*inputs)
    factor.copy_(-(10 ** inputs[3]))  # for a kernel's backward pass to solve it again
    return out.copy_(compute(*inputs[:-1])), factor, solution.zero_()


def backward(grad: Tensor, *given: Any) -> tuple[Tensor | None, ...]:
    return library.recompute_gradients(compute, given[:7], given[-1], grad)


def empty_outputs(
    support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    (batch, n, d), (way, save), new = support.shape, rest[-2:], log_scale.new_empty
    saved, order = batch if save else 0, ridge.system_order(n, d)
    return new(batch, query.shape[1], way), new(saved, order, order), new(saved, order, way)
