"""The biLSTM scorer's public function and its operators.

    bilstm(x [T,f], offsets [docs+1], w_ih, w_hh, bias, v, dropout, seed []?) -> scores [T]

All floating-point tensors have the compute dtype. Nothing but the inputs is saved: running the
recurrence again costs less than keeping its states. `seed` is None only without dropout.
"""

from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastfs.ops import library
from fastfs.ops.backends import implementation
from fastfs.ops.bilstm import reference
from fastfs.ops.ragged import check_offsets_shape
from fastfs.ops.tensors import (
    as_indices,
    as_int64,
    as_result,
    cast,
    check_device,
    check_tensors,
    common_dtype,
    compute_dtype,
)


def bilstm_score(
    x: Tensor,
    offsets: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    bias: Tensor,
    v: Tensor,
    *,
    dropout: float = 0.0,
    seed: int | Tensor | None = None,
) -> Tensor:
    """A score [T] for each token: `v` times the state of a biLSTM that reads the token's document.

    - `x` [T, f] has the tokens' features, and `offsets` [docs + 1] mark the documents. A token
      outside every document scores zero.
    - `w_ih` [2, 4h, f], `w_hh` [2, 4h, h], `bias` [2, 4h] and `v` [2h] are the weights for `h`
      hidden units. Direction 0 runs forward, and the gates are in the order of `torch.nn.LSTM`.
    - `dropout`, at least 0 and under 1, applies to the states.
    - `seed` is a 64-bit integer, or a tensor of one. On every backend, the dropout mask depends
      only on it, the token's place and the unit. By default it is drawn from torch's generator.
    """
    check_tensors(x=x, w_ih=w_ih, w_hh=w_hh, bias=bias, v=v)
    dtype = common_dtype(x=x, w_ih=w_ih, w_hh=w_hh, bias=bias, v=v)
    compute = compute_dtype(dtype)
    offsets = as_indices("offsets", offsets)
    check_offsets_shape(offsets)
    _check_weights(x, w_ih, w_hh, bias, v)
    scalar = isinstance(dropout, (Tensor, np.ndarray)) and dropout.ndim == 0
    if not (scalar or isinstance(dropout, (float, Real))):
        raise TypeError(f"dropout must be a number, not {type(dropout).__name__}")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and under 1; got {dropout}")
    weights = [cast(weight, compute) for weight in (w_ih, w_hh, bias, v)]
    key = _as_seed(seed, x) if dropout else None
    run: Any = reference.forward if library.transforming() else _forward_op
    return as_result(run(cast(x, compute), offsets, *weights, float(dropout), key), dtype)


def _as_seed(seed: int | Tensor | None, x: Tensor) -> Tensor:
    if seed is None:
        return torch.randint(2**62, (), device=x.device)
    if isinstance(seed, Tensor):
        seed = as_indices("seed", seed)
        if seed.numel() != 1:
            raise ValueError(f"seed must be one number; got shape {list(seed.shape)}")
        return seed.reshape(()).to(x.device)
    return x.new_ones((), dtype=torch.int64) * as_int64("seed", seed)


def _check_weights(x: Tensor, w_ih: Tensor, w_hh: Tensor, bias: Tensor, v: Tensor) -> None:
    if x.dim() != 2:
        raise ValueError(f"x must have shape [tokens, features]; got {list(x.shape)}")
    if w_hh.dim() != 3 or w_hh.shape[2] < 1:
        raise ValueError(f"w_hh must have shape [2, 4h, h], h >= 1; got {list(w_hh.shape)}")
    features, hidden = x.shape[1], w_hh.shape[2]
    for name, weight, shape in (
        ("w_hh", w_hh, (2, 4 * hidden, hidden)),
        ("w_ih", w_ih, (2, 4 * hidden, features)),
        ("bias", bias, (2, 4 * hidden)),
        ("v", v, (2 * hidden,)),
    ):
        if weight.shape != shape:
            raise ValueError(
                f"{name} must have shape {list(shape)} for {features} features and {hidden} "
                f"hidden units; got {list(weight.shape)}"
            )


def _kernel(x: Tensor, w_hh: Tensor) -> Any:
    """supports(dtype, features, hidden)"""
    return implementation("bilstm", x.device, x.dtype, x.shape[1], w_hh.shape[2])


def _forward(x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, *rest: Any) -> Tensor:
    check_device(x, offsets, w_ih, w_hh, *rest[:2])
    x = cast(x, w_hh.dtype)  # an exported graph that runs under autocast has not widened it
    return _kernel(x, w_hh).forward(x, offsets, w_ih, w_hh, *rest)


def _backward(
    grad: Tensor, x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    x = cast(x, w_hh.dtype)
    return _kernel(x, w_hh).backward(grad, x, offsets, w_ih, w_hh, *rest)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.dropout, seed = inputs
    ctx.save_for_backward(*tensors, seed)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, seed = ctx.saved_tensors
    inputs, needs = (*tensors, ctx.dropout, seed), (*ctx.needs_input_grad[:6], False, False)
    if library.needs_recomputing():
        return library.recompute_gradients(reference.forward, inputs, needs, grad)
    grad_x, *grad_weights = _backward_op(grad, *inputs, needs[0])
    return grad_x if needs[0] else None, None, *grad_weights, None, None


_ARGUMENTS = (
    "Tensor x, Tensor offsets, Tensor w_ih, Tensor w_hh, Tensor bias, Tensor v, float dropout,"
    " Tensor? seed"
)
_forward_op = library.define(
    f"bilstm({_ARGUMENTS}) -> Tensor",
    _forward,
    lambda x, offsets, w_ih, w_hh, *_: w_hh.new_empty(x.shape[0]),
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = library.define(
    f"bilstm_backward(Tensor grad, {_ARGUMENTS}, bool need_x)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    lambda grad, x, offsets, *rest: reference.empty_gradients(x.to(grad.dtype), rest[:4], rest[-1]),
)
