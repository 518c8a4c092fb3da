"""Slow, obvious forms of the ops, which share no code with the package, and checks against them."""

import os
import random
from itertools import pairwise

import torch
import torch.nn.functional as F

from fastfs.ops import backends

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}


def ridge(x, y, query, lam):
    eye = torch.eye(x.shape[-1], dtype=x.dtype)
    system = x.mT @ x + torch.as_tensor(lam)[..., None, None] * eye
    # Not linalg.solve: after set_num_threads, MKL's batched LU can hang from order 151 up.
    weights = torch.cholesky_solve(x.mT @ y, torch.linalg.cholesky(system))
    return weights if query is None else query @ weights


def pool(values, scores, offsets, ids=None):
    rows = values if ids is None else values[ids]
    return torch.stack([scores[a:b].softmax(0) @ rows[a:b] for a, b in pairwise(offsets.tolist())])


def attention(q, k, v, offsets):
    documents = ([x[a:b].transpose(0, 1) for x in (q, k, v)] for a, b in pairwise(offsets.tolist()))
    return torch.cat([F.scaled_dot_product_attention(*each) for each in documents], 1).transpose(
        0, 1
    )


def bilstm(x, offsets, w_ih, w_hh, bias, v):
    lstm = torch.nn.LSTM(x.shape[1], w_hh.shape[2], bidirectional=True, dtype=x.dtype)
    given = {"weight_ih": w_ih, "weight_hh": w_hh, "bias_ih": bias, "bias_hh": 0 * bias}
    weights = {
        f"{name}_l0{suffix}": weight[side]
        for name, weight in given.items()
        for side, suffix in enumerate(("", "_reverse"))
    }
    documents = [x[a:b] for a, b in pairwise(offsets.tolist()) if b > a]
    packed = torch.nn.utils.rnn.pack_sequence(documents, enforce_sorted=False)
    states = torch.func.functional_call(lstm, weights, (packed,))[0]
    return torch.cat(torch.nn.utils.rnn.unpack_sequence(states)) @ v


def offsets_of(lengths):
    return F.pad(torch.tensor(lengths, dtype=torch.int64).cumsum(0), (1, 0))


def lstm_weights(features, hidden):
    shapes = [(2, 4 * hidden, features), (2, 4 * hidden, hidden), (2, 4 * hidden), (2 * hidden,)]
    return [torch.randn(shape) / hidden**0.5 for shape in shapes]


def trials(count):
    """Seeded generators for a property test; fewer for Triton's interpreter, or if asked."""
    interpreted = backends.selected() == "triton" and backends._interpreting()
    few = interpreted or "FASTFS_FEW_TRIALS" in os.environ
    return [random.Random(seed) for seed in range(max(2, count // 10) if few else count)]


def values_and_gradients(function, inputs, device="cpu", dtype=torch.float32):
    moved = [
        t.detach().to(device, dtype).requires_grad_() if t.is_floating_point() else t.to(device)
        for t in inputs
    ]
    out = function(*moved)
    probe = torch.arange(1, out.numel() + 1).double().sin().view(out.shape).to(out)
    leaves = [t for t in moved if t.requires_grad]
    gradients = torch.autograd.grad(out, leaves, probe, materialize_grads=True)
    return [t.detach().cpu() for t in (out, *gradients)]


def assert_near(got, want, tolerance=1e-4, what="value"):
    assert got.shape == want.shape, what
    error = (got.detach().cpu().double() - want).norm()
    assert error <= tolerance * want.norm() + 1e-14, f"{what}: {error} against {want.norm()}"


def assert_agrees(ours, oracle, inputs, device, dtype=torch.float32):
    """Our value, with and without autograd, and every gradient, against the oracle's in float64."""
    want = values_and_gradients(oracle, inputs, dtype=torch.float64)
    got = values_and_gradients(ours, inputs, device, dtype)
    shapes = [list(t.shape) for t in inputs]
    for i, pair in enumerate(zip(got, want, strict=True)):
        assert_near(*pair, TOLERANCE[dtype], f"result {i} of {shapes}")
    with torch.no_grad():
        inferred = ours(*(t.to(device, dtype if t.is_floating_point() else None) for t in inputs))
    assert_near(inferred, want[0], TOLERANCE[dtype], f"inference of {shapes}")


def assert_refused(call, device, error=(ValueError, IndexError)):
    """Bad ids or offsets: an error on a CPU, and NaN from the GPU kernels, which cannot raise."""
    if backends.selected() == "triton":
        assert call().isnan().any()
        return
    try:
        call()
    except error as raised:
        assert "must" in str(raised)
    else:
        raise AssertionError(f"no error on {device}")
