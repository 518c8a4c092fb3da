"""The biLSTM's Triton kernels. A program runs 16 documents at a time in one direction.

A step is one product: the state [16,WIDTH] times the weights [WIDTH,4*WIDTH], gate by gate.
Where there is room, the state's padding carries the input and a 1 for the bias: [h, x, 1, 0...].
Their gradients then come with those of w_hh and h. Otherwise FEATURES is -1, and x
[T,2,4,hidden] is the input's share of the gates, bias included.

The backward pass runs `bilstm_forward` again to fill `steps` [T,2,6,PITCH]: each step's four
gates, and the cell and state that it began with. The output gate's sign is the dropout mask.
"""

import triton
import triton.language as tl

from fastfs.ops.triton_launch import kernel, program
from fastfs.ops.triton_matrix import dot
from fastfs.ops.triton_ragged import extent

DOCUMENTS = tl.constexpr(16)
# Wider weights, split for `dot`, would overfill shared memory: each step reads those anew.
_WIDEST_KEPT = tl.constexpr(32)


@kernel("steps")
def bilstm_forward(
    offsets: tl.tensor, order: tl.tensor, ordered: tl.int32, tokens: tl.int64, documents: tl.int64,
    w_ih: tl.tensor, w_hh: tl.tensor, bias: tl.tensor, v: tl.tensor, boost: tl.float32,
    steps: tl.tensor, grad: tl.tensor,
    x: tl.tensor, seed: tl.tensor, threshold: tl.int32, out: tl.tensor,
    FEATURES: tl.constexpr, HIDDEN: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
) -> None:  # fmt: skip
    """Add the scores to `out` [T+1], whose last entry bad offsets make NaN.

    With `grad`, fill `steps` instead, and `out` [programs,WIDTH] with the gradient of v.
    """
    side, units = tl.program_id(0) % 2, tl.arange(0, WIDTH)[None, :]
    parameters, gates = (w_ih, w_hh, bias), tl.arange(0, 4 * WIDTH)[:, None]
    if WIDTH <= _WIDEST_KEPT:
        weights = _weights(parameters, side, gates, units, FEATURES, HIDDEN, WIDTH)
    readout = tl.load(v + side * HIDDEN + units, units < HIDDEN, 0.0) * boost
    grad_readout = tl.zeros((DOCUMENTS, WIDTH), tl.float32)
    for first in range(program() // 2 * DOCUMENTS, documents, tl.num_programs(0) // 2 * DOCUMENTS):
        origin, length, bad = _documents(offsets, order, ordered, first, documents, tokens, side)
        if grad is None:
            tl.store(out + tokens, float("nan"), bad)
        h = tl.zeros((DOCUMENTS, WIDTH), tl.float32)
        c = tl.zeros((DOCUMENTS, WIDTH), tl.float32)
        for step in tl.range(0, tl.max(length), num_stages=2 if WIDTH <= _WIDEST_KEPT else 1):
            place, live = origin + (1 - 2 * side) * step, step < length
            if WIDTH > _WIDEST_KEPT:
                weights = _weights(parameters, side, gates, units, FEATURES, HIDDEN, WIDTH)
            state = _state(h, x, place, live, FEATURES, HIDDEN)
            i, f, g, o = _quarters(dot(state, weights.T))
            if FEATURES < 0:
                given, real = x + (place * 2 + side) * 4 * HIDDEN + units, live & (units < HIDDEN)
                i += tl.load(given, real, 0.0)
                f += tl.load(given + HIDDEN, real, 0.0)
                g += tl.load(given + 2 * HIDDEN, real, 0.0)
                o += tl.load(given + 3 * HIDDEN, real, 0.0)
            i, f, g, o = _sigmoid(i), _sigmoid(f), _tanh(g), _sigmoid(o)
            earlier, c = c, f * c + i * g
            h = o * _tanh(c)
            kept = _kept(seed, threshold, place, side * HIDDEN + units)
            if grad is None:
                score = tl.sum(h * tl.where(kept, readout, 0.0), 1)[:, None]
                # Two terms on a zero: the sum is the same in either order.
                tl.atomic_add(out + place, score, live, sem="relaxed")
            else:
                grad_readout += tl.where(kept, tl.load(grad + place, live, 0.0), 0.0) * h
                saved, real = steps + (place * 2 + side) * 6 * PITCH + units, live & (units < PITCH)
                tl.store(saved, i, real)
                tl.store(saved + PITCH, f, real)
                tl.store(saved + 2 * PITCH, g, real)
                tl.store(saved + 3 * PITCH, tl.where(kept, o, -o), real)
                tl.store(saved + 4 * PITCH, earlier, real)
                tl.store(saved + 5 * PITCH, state, real)
    if grad is not None:
        tl.store(out + program() * WIDTH + units, boost * tl.sum(grad_readout, 0)[None, :])


@kernel("steps", "partial")
def bilstm_backward(
    offsets: tl.tensor, order: tl.tensor, ordered: tl.int32, tokens: tl.int64, documents: tl.int64,
    w_ih: tl.tensor, w_hh: tl.tensor, bias: tl.tensor, v: tl.tensor, boost: tl.float32,
    steps: tl.tensor, grad: tl.tensor, grad_x: tl.tensor, partial: tl.tensor,
    FEATURES: tl.constexpr, HIDDEN: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
) -> None:  # fmt: skip
    """`partial` [programs,4,WIDTH,WIDTH] takes the gradient of the weights, by gate and unit.

    Each gate has its own products here: one for all four would spill registers.
    """
    side, units = tl.program_id(0) % 2, tl.arange(0, WIDTH)[None, :]
    parameters = (w_ih, w_hh, bias)
    if WIDTH <= _WIDEST_KEPT:
        w_i, w_f, w_g, w_o = _weights_by_gate(parameters, side, FEATURES, HIDDEN, WIDTH)
    readout = tl.load(v + side * HIDDEN + units, units < HIDDEN, 0.0) * boost
    sum_i = tl.zeros((WIDTH, WIDTH), tl.float32)
    sum_f, sum_g, sum_o = tl.zeros_like(sum_i), tl.zeros_like(sum_i), tl.zeros_like(sum_i)
    for first in range(program() // 2 * DOCUMENTS, documents, tl.num_programs(0) // 2 * DOCUMENTS):
        origin, length, _ = _documents(offsets, order, ordered, first, documents, tokens, side)
        longest = tl.max(length)
        grad_h = tl.zeros((DOCUMENTS, WIDTH), tl.float32)
        grad_c = tl.zeros((DOCUMENTS, WIDTH), tl.float32)
        # A document that has not begun reads zeros, and so has zero gradients.
        for done in tl.range(0, longest, num_stages=2 if WIDTH <= _WIDEST_KEPT else 1):
            step = longest - 1 - done
            moved, live = ((1 - 2 * side) * step).to(tl.int64), step < length
            place, real = origin + moved, live & (units < PITCH)
            saved = steps + (origin * 2 + side) * 6 * PITCH + units + moved * 12 * PITCH
            i, f = tl.load(saved, real, 0.0), tl.load(saved + PITCH, real, 0.0)
            g, o = tl.load(saved + 2 * PITCH, real, 0.0), tl.load(saved + 3 * PITCH, real, 0.0)
            c, state = tl.load(saved + 4 * PITCH, real, 0.0), tl.load(saved + 5 * PITCH, real, 0.0)
            pull = tl.where(o < 0, 0.0, tl.load(grad + place, live, 0.0))
            o, squashed = tl.abs(o), _tanh(f * c + i * g)

            grad_h = tl.where(units < HIDDEN, grad_h + pull * readout, 0.0)
            grad_c += grad_h * o * (1 - squashed * squashed)
            grad_i, grad_f = grad_c * g * i * (1 - i), grad_c * c * f * (1 - f)
            grad_g, grad_o = grad_c * i * (1 - g * g), grad_h * squashed * o * (1 - o)
            grad_c *= f

            sum_i += dot(grad_i.T, state)
            sum_f += dot(grad_f.T, state)
            sum_g += dot(grad_g.T, state)
            sum_o += dot(grad_o.T, state)
            if WIDTH > _WIDEST_KEPT:
                w_i, w_f, w_g, w_o = _weights_by_gate(parameters, side, FEATURES, HIDDEN, WIDTH)
            grad_h = dot(grad_i, w_i) + dot(grad_f, w_f) + dot(grad_g, w_g) + dot(grad_o, w_o)
            if FEATURES < 0:
                given = grad_x + (place * 2 + side) * 4 * HIDDEN + units
                real = live & (units < HIDDEN)
                tl.store(given, grad_i, real)
                tl.store(given + HIDDEN, grad_f, real)
                tl.store(given + 2 * HIDDEN, grad_g, real)
                tl.store(given + 3 * HIDDEN, grad_o, real)
            elif grad_x is not None:
                real = live & (units >= HIDDEN) & (units < HIDDEN + FEATURES)
                tl.atomic_add(grad_x + place * FEATURES + units - HIDDEN, grad_h, real, "relaxed")

    target = partial + (program() * 4 * WIDTH + tl.arange(0, WIDTH)[:, None]) * WIDTH + units
    tl.store(target, sum_i)
    tl.store(target + WIDTH * WIDTH, sum_f)
    tl.store(target + 2 * WIDTH * WIDTH, sum_g)
    tl.store(target + 3 * WIDTH * WIDTH, sum_o)


@triton.jit
def _documents(
    offsets: tl.tensor, order: tl.tensor, ordered: tl.tensor,
    first: tl.tensor, documents: tl.tensor, tokens: tl.tensor, side: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Where each document starts in this direction [16,1], its length, and if any is bad."""
    slot = first + tl.arange(0, DOCUMENTS)[:, None]
    document = tl.minimum(slot, documents - 1)
    if ordered != 0:
        document = tl.load(order + document)
    start, stop, bad = extent(offsets, document, tokens)
    length = tl.where(slot < documents, stop - start, 0).to(tl.int32)
    return tl.where(side == 0, start, stop - 1), length, tl.max(bad.to(tl.int32)) > 0


@triton.jit
def _weights(
    parameters: tl.tuple, side: tl.tensor, column: tl.tensor, source: tl.tensor,
    FEATURES: tl.constexpr, HIDDEN: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """From each `source` in the state to each gate. Padding has none, so its h and c stay zero."""
    w_ih, w_hh, bias = parameters
    real = column % WIDTH < HIDDEN
    gate = (side * 4 + column // WIDTH) * HIDDEN + column % WIDTH
    place = w_hh + gate * HIDDEN + source
    if FEATURES >= 0:
        place = tl.where(source < HIDDEN, place, w_ih + gate * FEATURES + source - HIDDEN)
        place = tl.where(source < HIDDEN + FEATURES, place, bias + gate)
    return tl.load(place, real & (source < HIDDEN + FEATURES + 1), 0.0)


@triton.jit
def _weights_by_gate(
    parameters: tl.tuple, side: tl.tensor,
    FEATURES: tl.constexpr, HIDDEN: tl.constexpr, WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    units, sources = tl.arange(0, WIDTH)[None, :], tl.arange(0, WIDTH)[:, None]
    return (
        _weights(parameters, side, units, sources, FEATURES, HIDDEN, WIDTH).T,
        _weights(parameters, side, units + WIDTH, sources, FEATURES, HIDDEN, WIDTH).T,
        _weights(parameters, side, units + 2 * WIDTH, sources, FEATURES, HIDDEN, WIDTH).T,
        _weights(parameters, side, units + 3 * WIDTH, sources, FEATURES, HIDDEN, WIDTH).T,
    )


@triton.jit
def _state(
    h: tl.tensor, x: tl.tensor, place: tl.tensor, live: tl.tensor,
    FEATURES: tl.constexpr, HIDDEN: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if FEATURES >= 0:
        feature = tl.arange(0, h.shape[1])[None, :] - HIDDEN
        real = live & (feature >= 0) & (feature < FEATURES)
        given = tl.load(x + place * FEATURES + feature, real, 0.0)
        h = tl.where(feature < 0, h, tl.where(feature == FEATURES, 1.0, given))
    return h


@triton.jit
def _quarters(gates: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The gates of [16,4*WIDTH]. A thread has all of a unit's gates, so nothing moves."""
    even, odd = tl.split(gates.reshape(DOCUMENTS, 2, 2, gates.shape[1] // 4).permute(0, 3, 1, 2))
    i, g = tl.split(even)
    f, o = tl.split(odd)
    return i, f, g, o


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))  # one instruction; a division is six
    return root * root


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    square = x * x
    series = x + x * square * (square * (2 / 15) - 1 / 3)  # near zero the other form cancels
    return tl.where(square < 1 / 64, series, 2 * _sigmoid(2 * x) - 1)


@triton.jit
def _kept(seed: tl.tensor, threshold: tl.tensor, place: tl.tensor, unit: tl.tensor) -> tl.tensor:
    """reference.keeps"""
    kept = unit >= 0
    if seed is not None:
        key = tl.load(seed).to(tl.uint64) + (place + 1).to(tl.uint64) * 0x9E3779B97F4A7C15
        key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9
        key = (key ^ (key >> 27)) * 0x94D049BB133111EB
        bits = ((key ^ (key >> 31)) >> 32).to(tl.uint32) + unit.to(tl.uint32) * 0x9E3779B9
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        kept = (bits >> 8).to(tl.int32) >= threshold
    return kept
