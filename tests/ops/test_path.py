"""ridge_path, leave-one-out and the kernel solves, against fitting again and again."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fastfs
from fastfs import ops

MANY = [0.01, 0.1, 0.5, 1.0, 10.0, 1000.0]  # enough for the eigensystem
counts = pytest.mark.parametrize("lams", [MANY[:2], MANY], ids=["factors", "spectrum"])
forms = pytest.mark.parametrize(("n", "d"), [(5, 7), (7, 3)], ids=["dual", "primal"])


@pytest.fixture(autouse=True, params=["reference", "native"])
def backend(request):
    torch.manual_seed(0)
    with fastfs.backend(request.param):
        yield


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def fit(x, y, lam):
    return torch.linalg.solve(x.mT @ x + lam * torch.eye(x.shape[-1], dtype=x.dtype), x.mT @ y)


def refit_without_each_row(x, y, lam):
    others = ~torch.eye(len(x), dtype=torch.bool)
    return torch.stack(
        [row @ fit(x[keep], y[keep], lam) for row, keep in zip(x, others, strict=True)]
    )


@forms
@counts
def test_path_is_one_solve_for_each_lam(n, d, lams):
    x, y, query = normal(2, 1, n, d), normal(3, n, 2), normal(4, d)
    expected = torch.stack([fit(x, y, lam) for lam in lams])
    assert_close(ops.ridge_path(x, y, lams), expected)
    assert_close(ops.ridge_path(x, y, x.new_tensor(lams), query=query), query @ expected)
    single = ops.ridge_path(x.float(), y.float(), lams)
    assert_close(single.double(), expected, atol=1e-4, rtol=1e-3)


def test_each_episode_may_have_its_own_path():
    x, y, lams = normal(3, 5, 7), normal(3, 5, 2), normal(6, 3).exp()
    assert_close(ops.ridge_path(x, y, lams), ops.ridge_solve(x, y, lams))


@forms
@counts
def test_leave_one_out_is_refitting(n, d, lams):
    x, y = normal(n, d), normal(n, 2)
    expected = torch.stack([refit_without_each_row(x, y, lam) for lam in lams])
    assert_close(ops.ridge_loo(x, y, lams), expected)
    assert_close(ops.kernel_ridge_loo(x @ x.T, y, x.new_tensor(lams)), expected)
    assert_close(ops.ridge_loo(x, y, lams[1]), expected[1])


def test_leave_one_out_of_a_large_kernel():
    x, y = normal(350, 20), normal(350, 2)
    assert_close(ops.kernel_ridge_loo(x @ x.T, y, 0.5), ops.ridge_loo(x, y, 0.5))


def test_a_tensor_lam_broadcasts_and_a_list_is_a_path():
    x, y = normal(6, 5, 7), normal(6, 5, 2)
    path = ops.ridge_loo(x, y, MANY)
    assert path.shape == (6, 6, 5, 2)
    assert_close(ops.ridge_loo(x, y, x.new_tensor(MANY)[:, None]), path)
    assert_close(ops.ridge_loo(x, y, x.new_tensor(MANY)), path[range(6), range(6)])


@counts
def test_kernel_solve_with_integer_targets(lams):
    x, y = normal(2, 6, 3), torch.eye(3, dtype=torch.int64).repeat(2, 1)
    kernel = torch.cdist(x, x).square().neg().exp()
    systems = torch.stack([kernel + lam * torch.eye(6, dtype=x.dtype) for lam in lams])
    assert_close(ops.kernel_ridge_solve(kernel, y, lams), systems.inverse() @ y.double())


@forms
@counts
def test_masked_rows_may_hold_nan(n, d, lams):
    x, y = normal(n, d), normal(n, 2)
    mask = torch.arange(n) != 1
    x[1] = y[1] = torch.nan
    assert_close(ops.ridge_path(x, y, lams, mask=mask), ops.ridge_path(x[mask], y[mask], lams))
    kernel = x @ x.T
    for function, given, kept in (
        (ops.ridge_loo, x, x[mask]),
        (ops.kernel_ridge_loo, kernel, kernel[mask][:, mask]),
        (ops.kernel_ridge_solve, kernel, kernel[mask][:, mask]),
    ):
        given = given.clone().requires_grad_()
        found = function(given, y, lams, mask=mask)
        assert_close(found[:, mask], function(kept, y[mask], lams))
        assert found[:, 1].eq(0).all()
        found.square().sum().backward()
        assert given.grad.isfinite().all() and given.grad[1].eq(0).all()


FUNCTIONS = {
    "path": lambda x, y, lams: ops.ridge_path(x, y, lams, query=x[:2] + 1),
    "loo": ops.ridge_loo,
    "kernel_solve": lambda x, y, lams: ops.kernel_ridge_solve(x @ x.T, y, lams),
    "kernel_loo": lambda x, y, lams: ops.kernel_ridge_loo(x @ x.T, y, lams),
}


@forms
@counts
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_where_eigenvalues_repeat(name, n, d, lams):
    x = torch.linalg.svd(normal(n, d), full_matrices=False)
    inputs = [t.requires_grad_() for t in (x.U @ x.Vh, normal(n, 2), x.S.new_tensor(lams))]
    assert gradcheck(FUNCTIONS[name], inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(FUNCTIONS[name], inputs, fast_mode=True)


@counts
def test_derivatives_of_targets_alone_and_of_an_asymmetric_kernel(lams):
    x, y = normal(4, 6), normal(4, 2).requires_grad_()
    assert gradgradcheck(lambda y: ops.ridge_loo(x, y, lams), [y], fast_mode=True)
    kernel = (x @ x.T + normal(4, 4) / 100).requires_grad_()
    assert gradcheck(lambda k: ops.kernel_ridge_loo(k, y, lams), [kernel])


@counts
def test_what_cannot_be_solved_is_nan_and_spares_its_neighbours(lams):
    x, y = torch.randn(3, 4, 8), torch.randn(3, 4, 2)
    x[0, 0, 0] = torch.nan
    x[1] = 1e9 * x[1, 0]
    for function in (ops.ridge_path, ops.ridge_loo):
        found = function(x, y, lams)
        assert found[:, 0].isnan().all() and found[0, 1].isnan().all()
        assert_close(found[:, 2], function(x[2], y[2], lams))
    indefinite = ops.kernel_ridge_solve(-0.05 * torch.eye(4), y[2], lams)
    assert indefinite[0].isnan().all() and indefinite[1:].isfinite().all()


@counts
@pytest.mark.parametrize("function", [ops.ridge_path, ops.ridge_loo])
@pytest.mark.parametrize(("n", "d"), [(5, 8), (9, 3)], ids=["dual", "primal"])
def test_what_float32_cannot_solve_is_solved_in_float64(function, n, d, lams):
    torch.manual_seed(0)
    x, y, found = torch.randn(3, n, d), torch.randn(n, 2), []
    x[1] += 3000
    for given in (x.clone().requires_grad_(), x.double().requires_grad_()):
        out = function(given, y, lams)
        found.append([out.float(), torch.autograd.grad(out.square().sum(), given)[0].float()])
    assert_close(*found, rtol=1e-3, atol=1e-4)
    assert_close(found[0][0][:, ::2], function(x[::2], y, lams), rtol=0, atol=0)
    mapped = torch.vmap(lambda x: function(x, y, lams), out_dims=1)(x)
    assert_close(mapped, found[1][0])


@counts
def test_the_backward_pass_may_run_on_another_backend(lams):
    x, y = normal(2, 5, 7).requires_grad_(), normal(2, 5, 2)
    total, found = ops.ridge_loo(x, y, lams).square().sum(), []
    for name in ("reference", "native"):
        with fastfs.backend(name):
            found.append(torch.autograd.grad(total, x, retain_graph=True))
    assert_close(*found)


@pytest.mark.parametrize("d", [80, 66], ids=["dual", "primal"])
def test_derivatives_through_the_eigensystem_of_a_large_problem(d):
    inputs = [t.requires_grad_() for t in (normal(70, d) / 9, normal(70, 2), normal(40).exp())]
    assert gradcheck(ops.ridge_loo, inputs, fast_mode=True)


def test_leverage_lost_to_rounding_is_nan():
    x = torch.tensor([[1.0, 0], [0, 1], [0, 2]])
    found = ops.ridge_loo(x, torch.ones(3, 1), 1e-18)
    assert found[0].isnan().all() and found[1:].isfinite().all()


@counts
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_inputs(shape, lams):
    batch, n, d = shape
    x, y = torch.ones(shape), torch.ones(batch, n, 2)
    assert_close(ops.ridge_path(x, y, lams), torch.zeros(len(lams), batch, d, 2))
    assert_close(ops.ridge_loo(x, y, lams), torch.zeros(len(lams), batch, n, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.ridge_path(x, x, 1.0), "use ridge_solve"),
        (lambda x: ops.ridge_path(x, x, []), "empty"),
        (lambda x: ops.ridge_path(x, x, [1.0, 0.0]), "positive"),
        (lambda x: ops.kernel_ridge_solve(x, x), r"kernel must be \[..., n, n\]"),
        (lambda x: ops.ridge_loo(x, x, torch.ones(5)), "do not broadcast"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, 4, 3))
