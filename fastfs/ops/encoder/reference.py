"""The transformer in PyTorch, on packed tokens: they lie end to end, with no padding.

It is the engine's oracle in float64. It is also what runs on a GPU, and what trains every weight.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.ops.attention.function import ragged_attention
from fastfs.ops.encoder.spec import Spec, Weights, bias_table, position_table
from fastfs.ops.pool.function import attention_pool

_TOKENS_A_BATCH = 2**14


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
        out = F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
        if not factors:
            return out
        return torch.addmm(out, F.linear(x, factors[f"{name}.down"]), factors[f"{name}.up"])

    def norm(name: str, x: Tensor) -> Tensor:
        terms = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return F.layer_norm(x, (spec.hidden,), *terms, spec.epsilon)

    document = torch.repeat_interleave(offsets.diff(), output_size=len(ids))  # of each token
    positions = _positions(spec, ids, offsets[document])
    states = F.embedding(ids, weights["words.weight"])
    states = norm("embedding_norm", states + F.embedding(positions, position_table(spec, weights)))
    bias = bias_table(spec, weights)
    for layer in (f"layers.{number}" for number in range(spec.layers)):
        q, k, v = linear(f"{layer}.project", states).unflatten(1, (3, spec.heads, -1)).unbind(1)
        if bias is None:
            mixed = ragged_attention(q, k, v, offsets)
        else:
            mixed = _attention_with_bias(q, k, v, offsets, bias)
        states = states + linear(f"{layer}.merge", mixed.flatten(1))
        states = norm(f"{layer}.attention_norm", states)
        states = states + linear(f"{layer}.contract", F.gelu(linear(f"{layer}.expand", states)))
        states = norm(f"{layer}.feed_forward_norm", states)
    return _pool(spec, states, offsets, document, skipped)


def forward_in_batches(
    spec: Spec, weights: Weights, ids: Tensor, offsets: Tensor, skipped: int
) -> Tensor:
    """`forward` in bounded memory, for tokens on the CPU and weights on any device."""
    words = weights["words.weight"]
    out = words.new_empty(len(offsets) - 1, spec.hidden)
    documents = ids.split(offsets.diff().tolist())
    lengths, order = offsets.diff().sort(descending=True, stable=True)
    first = 0
    while first < len(order):
        batch = slice(first, first := first + max(1, _TOKENS_A_BATCH // int(lengths[first])))
        tokens = torch.cat([documents[each] for each in order[batch].tolist()]).to(words.device)
        ends = F.pad(lengths[batch].cumsum(0), (1, 0)).to(words.device)
        out[order[batch]] = forward(spec, weights, tokens, ends, skipped)
    return out


def _positions(spec: Spec, ids: Tensor, starts: Tensor) -> Tensor:
    """`starts` has the first token of each token's document."""
    counted = (ids != spec.padding_id).long()
    totals = counted.cumsum(0)
    return spec.padding_id + counted * (totals - (totals - counted)[starts])


def _attention_with_bias(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, bias: Tensor) -> Tensor:
    """ragged_attention takes no bias, so documents within a factor of two are padded together."""
    if not len(q):
        return q + k + v + bias.sum()  # so that each has a gradient, of zeros
    out, lengths = torch.zeros_like(q), offsets.diff()
    octaves = lengths.float().log2().ceil()
    for octave in octaves.unique():
        starts, counts = (each[octaves == octave, None] for each in (offsets[:-1], lengths))
        steps = torch.arange(int(counts.max()), device=q.device)
        real = steps < counts
        rows = starts + steps * real
        scores = torch.einsum("bihd,bjhd->bhij", q[rows], k[rows]) / q.shape[2] ** 0.5
        scores = scores + bias[:, steps[:, None] - steps + bias.shape[1] // 2]
        shares = scores.masked_fill(~real[:, None, None], -torch.inf).softmax(3)
        mixed = torch.einsum("bhij,bjhd->bihd", shares, v[rows])
        out = out.index_put((rows[real],), mixed[real])
    return out


def _pool(spec: Spec, states: Tensor, offsets: Tensor, document: Tensor, skipped: int) -> Tensor:
    firsts = torch.minimum(offsets[:-1] + skipped, offsets[1:] - 1)
    if spec.pooling == "cls":
        return states[firsts]
    left_out = torch.arange(len(states), device=states.device) < firsts[document]
    scores = states.new_zeros(len(states)).masked_fill(left_out, -torch.inf)
    if spec.pooling == "mean":
        return attention_pool(states, scores, offsets)
    return states.new_full((len(firsts), spec.hidden), -torch.inf).scatter_reduce(
        0, document[:, None].expand_as(states), states + scores[:, None], "amax"
    )
