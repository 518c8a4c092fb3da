"""The biLSTM scorer on a GPU."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from fastfs.ops.bilstm import reference
from fastfs.ops.bilstm.triton_kernels import DOCUMENTS, bilstm_backward, bilstm_forward
from fastfs.ops.tensors import no_autocast
from fastfs.ops.triton_launch import block, blocks, launch

LARGEST_HIDDEN = 64
_WIDEST_PACKED = 32
# A program keeps its weights and their gradients in registers, and takes many documents in turn.
_MOST_PROGRAMS = 2048
# Fewer documents than this all run at once, so that sorting them by length would save nothing.
_WORTH_SORTING = 8192
# At its default level ptxas spills a register of the backward kernel on sm_80.
_FRUGAL: dict[str, Any] = {"ptx_options": "--register-usage-level=3"}
if triton.__version__.startswith(("3.6.", "3.7.")):  # these spill on sm_90 too; 3.9 would with it
    _FRUGAL["maxnreg"] = 248


def supports(dtype: torch.dtype, features: int, hidden: int) -> bool:
    return dtype == torch.float32 and hidden <= LARGEST_HIDDEN


class _Plan(NamedTuple):
    programs: int
    shared: tuple[Any, ...]  # the arguments of both kernels
    inputs: tuple[Any, ...]  # the forward kernel's own, x first
    constants: dict[str, Any]


def forward(x: Tensor, *rest: Any) -> Tensor:
    programs, shared, inputs, constants = _plan(x, *rest)
    out = x.new_zeros(x.shape[0] + 1)
    launch(bilstm_forward, programs, *shared, None, None, *inputs, out, **constants)
    return out[:-1] + out[-1]


def backward(
    grad: Tensor, x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    *parameters, need_x = rest
    programs, shared, inputs, constants = _plan(x, offsets, w_ih, w_hh, *parameters)
    (tokens, features), hidden, width = x.shape, w_hh.shape[2], constants["WIDTH"]
    packed = constants["FEATURES"] >= 0
    shared = (*shared, x.new_empty(tokens, 2, 6, constants["PITCH"]), grad.contiguous())
    by_program_v = x.new_empty(programs // 2, 2, width)
    by_program = x.new_empty(programs // 2, 2, 4, width, width)
    wanted = need_x or not packed
    grad_x = x.new_zeros(inputs[0].shape if wanted else (0, 0))
    launch(bilstm_forward, programs, *shared, *inputs, by_program_v, **constants)
    outputs = (grad_x if wanted else None, by_program)
    constants |= _FRUGAL
    launch(bilstm_backward, programs, *shared, *outputs, **constants)
    total = by_program[:, :, :, :hidden].sum(0).flatten(1, 2)  # [2,4h,width]
    if packed:
        grad_ih, grad_bias = total[..., hidden : hidden + features], total[..., hidden + features]
    else:
        grad_x, grad_ih, grad_bias = _project_backward(grad_x, x, offsets, w_ih, need_x)
    parts = (grad_ih, total[..., :hidden], grad_bias)
    grad_v = by_program_v[..., :hidden].sum(0).flatten()
    return grad_x, *(part.clone(memory_format=torch.contiguous_format) for part in parts), grad_v


def _plan(
    x: Tensor,
    offsets: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    bias: Tensor,
    v: Tensor,
    dropout: float,
    seed: Tensor | None,
) -> _Plan:
    (tokens, features), hidden, documents = x.shape, w_hh.shape[2], offsets.shape[0] - 1
    width = block(hidden, 32, LARGEST_HIDDEN)
    if hidden + features + 1 > _WIDEST_PACKED:
        with no_autocast(x):
            x, features = torch.addmm(bias.flatten(), x, w_ih.flatten(0, 1).T), -1
    order = offsets = offsets.contiguous()
    if ordered := documents >= _WORTH_SORTING:  # a radix sort is quickest on short keys
        order = offsets.diff().clamp_(0, 2**15 - 1).short().argsort(descending=True, stable=True)
    weights = [weight.contiguous() for weight in (w_ih, w_hh, bias, v)]
    pitch = 4 * blocks(hidden + features + 1, 4)
    return _Plan(
        min(2 * blocks(documents, DOCUMENTS.value), _MOST_PROGRAMS),
        (offsets, order, int(ordered), tokens, documents, *weights, 1 / (1 - dropout)),
        (x.contiguous(), seed, reference.drop_threshold(dropout)),
        {
            "FEATURES": features,
            "HIDDEN": hidden,
            "WIDTH": width,
            "PITCH": pitch,
            "warps": width // 8,
        },
    )


def _project_backward(
    grad_gates: Tensor, x: Tensor, offsets: Tensor, w_ih: Tensor, need_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, w_ih and bias from that of the gates [T,8h]."""
    tokens = torch.arange(x.shape[0], device=x.device)[:, None]
    x = torch.where((tokens >= offsets[0]) & (tokens < offsets[-1]), x, 0.0)  # the rest may be NaN
    with no_autocast(x):
        grad_x = grad_gates @ w_ih.flatten(0, 1) if need_x else x.new_empty(0, 0)
        return grad_x, (grad_gates.T @ x).view(w_ih.shape), grad_gates.sum(0).view(2, -1)
