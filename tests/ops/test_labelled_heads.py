"""The ridge, prototype and nearest-neighbour heads' operators, on every backend."""

import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, assert_refused, trials

import fastfs
from fastfs.ops import backends
from fastfs.ops.distance_head.function import distance_head
from fastfs.ops.ridge_head.function import ridge_head

pytestmark = pytest.mark.parametrize("kind", ["ridge", "prototype", "nearest"])


def ours(kind, way):
    def logits(support, query, log_scale, log_lam, labels, real=None):
        if kind == "ridge":
            return ridge_head(support, query, log_scale, log_lam, labels, real, way)
        return distance_head(support, query, log_scale, labels, real, way, kind == "nearest")

    return logits


def oracle(kind, way):
    def score(rows, own, query, lam):
        if kind == "ridge":
            return oracles.ridge(rows, own[:, None].double(), query, lam)[:, 0]
        points = rows[own] if kind == "nearest" else rows[own].mean(0, keepdim=True)
        return -(query[:, None] - points).square().sum(2).amin(1)

    def logits(support, query, log_scale, log_lam, labels, real):
        out = query.new_full((*real.shape, way), -torch.inf)
        for i, kept in enumerate(labels >= 0):
            for label in labels[i, kept].unique():
                own = labels[i, kept] == label
                scores = score(support[i, kept], own, query[i, real[i]], 10**log_lam)
                out[i, :, label] = 0.0
                out[i, real[i], label] = 10**log_scale * scores
        return out

    return logits


def finite(function):
    return lambda *given: function(*given).nan_to_num(torch.nan, neginf=-1.0)


def problem(batch, n, d, way, q, padded=True):
    support, query = (torch.randn(batch, rows, d) / d**0.5 for rows in (n, q))
    labels = torch.randint(-padded, way, (batch, n))
    real = torch.rand(batch, q) < (0.8 if padded else 1)
    labels[:, :1], real[:, :1] = way - 1, True
    support[labels < 0], query[~real] = torch.nan, torch.nan
    return [support, query, torch.tensor(0.3), torch.tensor(-0.4), labels, real]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_float64(device, kind, dtype):
    for rng in trials(20):
        n, d = rng.choice([1, 4, 25, 70]), rng.choice([3, 16, 37, 300])
        way, q = rng.choice([1, 2, 5, 18, 35]), rng.choice([1, 7, 53, 100])
        if backends.selected() == "triton" and device.type == "cpu":  # the interpreter is slow
            n, d, way, q = min(n, 18), min(d, 37), min(way, 18), min(q, 18)
        inputs = problem(rng.randint(1, 3), n, d, way, q, rng.random() < 0.5)
        assert_agrees(finite(ours(kind, way)), finite(oracle(kind, way)), inputs, device, dtype)


def test_an_offset_that_all_rows_share_costs_no_precision(device, kind):
    for way in (3, 33) if kind != "ridge" else (3,):
        inputs = problem(1, 40, 24, way, 9)
        inputs[0], inputs[1] = inputs[0] + 100, inputs[1] + 100
        want = finite(oracle(kind, way))(*(t.double() for t in inputs[:4]), *inputs[4:])
        assert_near(finite(ours(kind, way))(*(t.to(device) for t in inputs)), want, 1e-3)


def test_a_nan_spoils_only_its_own_episode(device, kind):
    inputs = [t.to(device) for t in problem(3, 8, 10, 2, 5, padded=False)]
    inputs[4][:, -1] = 1
    clean = ours(kind, 2)(*inputs)
    inputs[0][1, -1, 3] = torch.nan
    found = ours(kind, 2)(*inputs)
    assert found[1, :, 1].isnan().all() and torch.equal(found[::2], clean[::2])


def test_a_label_past_way_is_refused(device, kind):
    inputs = [t.to(device) for t in problem(2, 4, 5, 3, 2)]
    if device.type == "cpu" or backends.selected() == "triton":
        assert_refused(lambda: ours(kind, 2)(*inputs), device)


@pytest.mark.parametrize("sizes", [(0, 3, 4, 2), (2, 0, 4, 2), (2, 3, 0, 2), (2, 3, 4, 0)])
def test_empty_dimensions(device, kind, sizes):
    batch, n, d, q = sizes
    labels = torch.zeros(batch, n, dtype=torch.int64)
    inputs = [torch.ones(batch, n, d), torch.ones(batch, q, d), *torch.zeros(2), labels]
    out, *gradients = oracles.values_and_gradients(ours(kind, 1), inputs, device)
    assert torch.equal(out, torch.full((batch, q, 1), 0.0 if n else -torch.inf))
    assert not any(each.any() for each in gradients)


def test_either_pass_may_be_the_references(kernels, kind):
    torch.manual_seed(0)
    inputs = [t.to(kernels) for t in problem(2, 9, 12, 3, 5)]
    leaves, found = [t.requires_grad_() for t in inputs[:3]], []
    kernel = backends.selected()
    for first, second in ((kernel, kernel), (kernel, "reference"), ("reference", kernel)):
        with fastfs.backend(first):
            total = finite(ours(kind, 3))(*inputs).square().sum()
        with fastfs.backend(second):
            found.append(torch.autograd.grad(total, leaves))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=1e-4, atol=1e-4)


def test_the_threads_change_no_bit(cpu_kernels, kind):
    inputs, usual, found = problem(1, 50, 200, 34, 150), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(oracles.values_and_gradients(finite(ours(kind, 34)), inputs))
    finally:
        torch.set_num_threads(usual)
    torch.testing.assert_close(*found, rtol=0, atol=0)
