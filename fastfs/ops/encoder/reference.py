"""The transformer in PyTorch, on packed tokens: they lie end to end, with no padding.

It is the engine's oracle in float64. It is also what runs on a GPU, and what trains every weight.
"""

from bisect import bisect
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.encoder.attention import attend, has_kernel
from fastfs.ops.encoder.spec import (
    Spec,
    Weights,
    affine,
    bias_table,
    position_table,
    rotary_frequencies,
)
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.pool.function import attention_pool
from fastfs.ops.tensors import upload

_TOKENS_A_BATCH = 2**14
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def forward(
    spec: Spec,
    weights: Weights,
    ids: Tensor,
    offsets: Tensor,
    skipped: int = 0,
    updates: Tensor | None = None,
) -> Tensor:
    """[documents, hidden], differentiable to any order. Every token must be in a document.

    The first `skipped` tokens of each document are left out of the pooling. `updates` holds the
    factors of `Spec.factors`.
    """
    factors = {}
    if updates is not None:
        widths = spec.factors()
        factors = dict(zip(widths, updates.split(list(widths.values()), 1), strict=True))

    def linear(name: str, x: Tensor) -> Tensor:
        out = F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))
        if not factors:
            return out
        return torch.addmm(out, F.linear(x, factors[f"{name}.down"]), factors[f"{name}.up"])

    def norm(name: str, x: Tensor) -> Tensor:
        scale, shift = affine(spec, weights, name)
        if scale is None:
            return x
        if spec.block.centred:
            return F.layer_norm(x, scale.shape, scale, shift, spec.epsilon)
        x = F.rms_norm(x.to(scale.dtype), scale.shape, scale, spec.epsilon)
        return x if shift is None else x + shift

    def attention(number: int, x: Tensor) -> Tensor:
        layer, kind = f"layers.{number}", spec.attention_of(number)
        projected = linear(f"{layer}.project", x).unflatten(1, (-1, spec.head_width))
        q, k, v = projected.split([spec.heads, spec.key_heads, spec.key_heads], 1)
        q, k = norm(f"{layer}.query_norm", q), norm(f"{layer}.key_norm", k)
        if spec.block.rotary:
            q, k = (_turn(each, angles[kind.rotary_base]).to(v.dtype) for each in (q, k))
        return linear(f"{layer}.merge", attend(spec, kind, q, k, v, offsets, bias).flatten(1))

    def feed_forward(number: int, x: Tensor) -> Tensor:
        layer, activate = f"layers.{number}", _ACTIVATIONS[spec.block.activation]
        wide = linear(f"{layer}.expand", x)
        wide = activate(linear(f"{layer}.gate", x)) * wide if spec.block.gated else activate(wide)
        return linear(f"{layer}.contract", wide)

    document = torch.repeat_interleave(offsets.diff(), output_size=len(ids))  # of each token
    positions = _positions(spec, ids, offsets[document])
    bias = bias_table(spec, weights)
    angles = {
        base: positions[:, None, None] * rotary_frequencies(spec, base).to(ids.device)
        for base in {each.rotary_base for each in spec.attention if spec.block.rotary}
    }
    states = F.embedding(ids, weights["words.weight"]) * spec.word_scale
    if (table := position_table(spec, weights)) is not None:
        states = states + F.embedding(positions, table)
    states = norm("embedding_norm", states)
    for number in range(spec.layers):
        for branch, run in (("attention", attention), ("feed_forward", feed_forward)):
            name = f"layers.{number}.{branch}"
            output = run(number, norm(f"{name}_input_norm", states))
            states = norm(f"{name}_norm", states + norm(f"{name}_output_norm", output))
    return _pool(spec, norm("final_norm", states), offsets, document, skipped)


def forward_in_batches(
    spec: Spec, weights: Weights, ids: Tensor, offsets: Tensor, skipped: int
) -> Tensor:
    """`forward` in bounded memory, for tokens on the CPU and weights on any device.

    Like lengths go together. This does not wait for a GPU, so the next texts are tokenised sooner.
    """
    words, order = weights["words.weight"], offsets.diff().argsort(descending=True, stable=True)
    ids, offsets = gather_documents(ids, offsets, order, len(ids))
    bounds, parts, first = offsets.tolist(), [words.new_empty(0, spec.hidden)], 0
    ids, offsets, places = upload(words.device, ids, offsets, order.argsort())
    pads = not has_kernel(words, spec.head_width)
    while first < len(order):
        fitting = bisect(bounds, bounds[first] + _TOKENS_A_BATCH) - 1 - first
        if pads:
            fitting = _TOKENS_A_BATCH // (bounds[first + 1] - bounds[first])
        last = min(first + max(1, fitting), len(order))
        tokens, ends = ids[bounds[first] : bounds[last]], offsets[first : last + 1] - bounds[first]
        parts.append(forward(spec, weights, tokens, ends, skipped))
        first = last
    return torch.cat(parts)[places]


def _positions(spec: Spec, ids: Tensor, starts: Tensor) -> Tensor:
    """`starts` has the first token of each token's document."""
    counted = (ids != spec.padding_id).long()
    totals = counted.cumsum(0)
    return spec.padding_id + counted * (totals - (totals - counted)[starts])


def _turn(heads: Tensor, angles: Tensor) -> Tensor:
    """Item i of each half of a head makes a point, which is turned by angle i of its token."""
    angles = angles.to(torch.promote_types(heads.dtype, angles.dtype))
    (x, y), cos, sin = heads.chunk(2, 2), angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, y * cos + x * sin], 2)


def _pool(spec: Spec, states: Tensor, offsets: Tensor, document: Tensor, skipped: int) -> Tensor:
    firsts = torch.minimum(offsets[:-1] + skipped, offsets[1:] - 1)
    if spec.pooling == "last":
        return states[offsets[1:] - 1]
    if spec.pooling == "cls":
        return states[firsts]
    left_out = torch.arange(len(states), device=states.device) < firsts[document]
    scores = states.new_zeros(len(states)).masked_fill(left_out, -torch.inf)
    if spec.pooling == "mean":
        return attention_pool(states, scores, offsets)
    return states.new_full((len(firsts), spec.hidden), -torch.inf).scatter_reduce(
        0, document[:, None].expand_as(states), states + scores[:, None], "amax"
    )
