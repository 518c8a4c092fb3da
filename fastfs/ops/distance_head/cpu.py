"""The distance heads on the C++ kernels."""

from typing import Any

import torch
from torch import Tensor

from fastfs.ops.distance_head.reference import empty_outputs
from fastfs.ops.native import empty_gradients, extension, rows, stored_rows


def forward(*inputs: Any) -> tuple[Tensor, ...]:
    _, query, log_scale, _, _, way, _, save = inputs
    outputs = empty_outputs(*inputs) if save else (log_scale.new_empty(*query.shape[:2], way),)
    room = (*outputs, None, None)[:3]
    extension.distance_head_forward(*_arguments(*inputs[:7]), *room, torch.get_num_threads())
    return outputs


def backward(grad: Tensor, *given: Any) -> list[Tensor | None]:
    scores, chosen, needs = given[-3:]
    found = empty_gradients(given, needs, grad)
    extension.distance_head_backward(
        rows(grad), *_arguments(*given[:7]), scores, chosen, *found, torch.get_num_threads()
    )
    return found


def _arguments(support: Tensor, query: Tensor, log_scale: Tensor, *rest: Any) -> tuple[Any, ...]:
    labels, real, _, nearest = rest
    return rows(support), rows(query), log_scale, stored_rows(labels), stored_rows(real), nearest
