"""`ridge_loo` for one penalty, which is one operator."""

import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, trials

import fastfs
from fastfs import ops


def loo(x, y, lam, mask):
    return ops.ridge_loo(x, y, lam, mask=mask)


def refitted(x, y, lam, mask):
    """Each row's prediction by a ridge that is really fitted without it."""
    x, y = (torch.where(mask[..., None], part, 0.0) for part in (x, y))
    others = ~torch.eye(x.shape[1], dtype=torch.bool)[..., None]
    return oracles.ridge(x[:, None] * others, y[:, None], x[:, :, None], lam[:, None])[:, :, 0]


def by_inverse(x, y, lam, mask):
    system = x @ x.mT + lam[:, None, None] * torch.eye(x.shape[1])
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
    return y - inverse @ y / inverse.diagonal(0, 1, 2)[..., None]


def problem(batch, n, d, c, share=1.0):
    x, y = torch.randn(batch, n, d) / max(n, d) ** 0.5, torch.randn(batch, n, c)
    mask = (torch.rand(batch, n) < share) | (torch.arange(n) < 2)
    x[~mask], y[~mask] = torch.nan, torch.inf
    return [x, y, torch.rand(batch) + 0.1, mask]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_refitting(device, dtype):
    for rng in trials(20):
        sizes = rng.choice([2, 5, 17, 45]), rng.choice([1, 3, 16, 50]), rng.choice([1, 5, 18])
        inputs = problem(rng.randint(1, 3), *sizes, rng.choice([0.7, 1.0]))
        assert_agrees(loo, refitted, inputs, device, dtype)


@pytest.mark.parametrize("solution", [False, True])
@pytest.mark.parametrize(("n", "offset"), [(7, 0), (70, 0), (7, 1e5)])
def test_a_kernel_matrix_by_its_symmetric_part(device, solution, n, offset):
    x, y, lam, mask = problem(2, n, 9, 3, 0.8)
    skew = torch.randn(n, n).triu(1) / 8

    def oracle(kernel, y, lam, mask):
        kernel = torch.where(mask[:, None] & mask[..., None], kernel, 0.0)
        y = torch.where(mask[..., None], y, 0.0)
        inverse = ((kernel + kernel.mT) / 2 + lam[:, None, None] * torch.eye(n)).inverse()
        return inverse @ y if solution else y - inverse @ y / inverse.diagonal(0, 1, 2)[..., None]

    function = ops.kernel_ridge_solve if solution else ops.kernel_ridge_loo
    inputs = [x @ x.mT + skew - skew.T + offset, y, lam, mask]
    assert_agrees(lambda *given: function(*given[:3], mask=given[3]), oracle, inputs, device)


@pytest.mark.parametrize("function", [ops.ridge_loo, ops.ridge_path])
def test_a_few_penalties_of_a_large_system_are_solved_as_many_are(function):
    x, y, lams = torch.randn(2, 70, 80) / 9, torch.randn(70, 3), torch.linspace(0.1, 4, 40)[:, None]
    assert_near(function(x, y, lams[:3]), function(x, y, lams)[:3].double())


@pytest.mark.parametrize(("n", "d"), [(150, 170), (200, 70)])
def test_large_orders_and_any_number_of_threads(cpu_kernels, n, d):
    inputs, usual, found = problem(1, n, d, 70), torch.get_num_threads(), []
    assert_agrees(loo, by_inverse, inputs, cpu_kernels)
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(oracles.values_and_gradients(loo, inputs))
    finally:
        torch.set_num_threads(usual)
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize(("n", "d"), [(5, 8), (9, 3)], ids=["dual", "primal"])
def test_only_what_float64_cannot_solve_is_nan(device, n, d):
    inputs = problem(4, n, d, 2)
    inputs[0][1] += 1000
    want = oracles.values_and_gradients(by_inverse, inputs, dtype=torch.float64)
    inputs[0][2] = 1e9
    for got, wanted in zip(oracles.values_and_gradients(loo, inputs, device), want, strict=True):
        assert got[2].isnan().all()
        for episode in (0, 1, 3):
            assert_near(got[episode], wanted[episode])


def test_a_tiny_penalty_is_enough_for_more_rows_than_columns(device):
    x, y = 1000 * torch.randn(1, 60, 3), torch.randn(1, 60, 1)
    hat = x.double() @ torch.linalg.pinv(x.double())
    want = y - (y - hat @ y.double()) / (1 - hat.diagonal(0, 1, 2)[..., None])
    for lam in (1e-8, [1e-8, 1e-6]):
        got = ops.ridge_loo(x.to(device), y.to(device), lam)
        assert_near(got, want.expand_as(got))


def test_the_forward_pass_may_be_the_references(kernels):
    torch.manual_seed(0)
    x, *rest = (t.to(kernels) for t in problem(2, 6, 9, 2, 0.7))
    x.requires_grad_()
    with fastfs.backend("reference"):
        total = loo(x, *rest).square().sum()
    own = loo(x, *rest).square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(each, x) for each in (total, own)))


@pytest.mark.parametrize("shape", [(0, 4, 3, 2), (2, 0, 3, 2), (2, 4, 0, 2), (2, 4, 3, 0)])
def test_empty_dimensions(device, shape):
    batch, n, d, c = shape
    inputs = [torch.ones(batch, n, d), torch.ones(batch, n, c)]
    found = oracles.values_and_gradients(ops.ridge_loo, inputs, device)
    assert found[0].shape == (batch, n, c) and all((each.abs() < 1e-6).all() for each in found)


@pytest.mark.parametrize("shape", [(1, 40_000, 30, 2), (600_000, 2, 2, 1), (1, 9, 12, 4096)])
def test_extreme_shapes(cpu_kernels, shape):
    x, y, lam, _ = problem(*shape)
    rest = [part[:, 1:].double() for part in (x, y)]
    want = oracles.ridge(*rest, x[:, :1].double(), lam.double())
    assert_near(loo(x, y, lam, None)[:, :1], want)
