"""`weight=` and `intercept=`, against the normal equations of the whole problem."""

import pytest
import torch
import torch.nn.functional as F
from oracles import assert_agrees, assert_near

from fastfs import ops

LAMS = [0.1, 0.5, 2.0]
forms = pytest.mark.parametrize(("n", "d"), [(6, 9), (6, 5), (9, 3)])
intercepts = pytest.mark.parametrize("intercept", [False, True])


def fit(x, y, weight, lam, intercept):
    penalty = lam * x.new_ones(x.shape[-1])
    if intercept:
        x, penalty = F.pad(x, (0, 1), value=1.0), F.pad(penalty, (0, 1))
    pulled = x.mT * weight[..., None, :]
    return torch.linalg.solve(pulled @ x + penalty.diag(), pulled @ y)


def predict(x, y, query, weight, lam, intercept):
    return F.pad(query, (0, int(intercept)), value=1.0) @ fit(x, y, weight, lam, intercept)


def leave_out(x, y, weight, lam, intercept):
    others = 1 - torch.eye(x.shape[-2], dtype=x.dtype)
    rows = [
        predict(x, y, x[..., [i], :], weight * keep, lam, intercept)
        for i, keep in enumerate(others)
    ]
    return torch.cat(rows, -2)


def problem(n, d):
    """One row weighs nothing: it still has a left-out prediction, and its weight a gradient."""
    weight = 2 * torch.rand(2, n) + 0.1
    weight[0, 1] = 0
    return [torch.randn(2, n, d) / 2 + 1, torch.randn(2, n, 3) + 2, torch.randn(4, d), weight]


@forms
@intercepts
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients(device, n, d, intercept, dtype):
    def ours(x, y, query, weight, lams):
        options = {"weight": weight, "intercept": intercept}
        found = [
            ops.ridge_solve(x, y, lams[0], **options),
            ops.ridge_predict(x, y, query, lams[0], **options),
            ops.ridge_path(x, y, lams, **options),
            ops.ridge_path(x, y, lams, query=query, **options),
            ops.ridge_loo(x, y, lams[:, None], **options),
        ]
        return torch.cat([part.flatten() for part in found])

    def oracle(x, y, query, weight, lams):
        solved = [fit(x, y, weight, lam, intercept) for lam in lams]
        predicted = [predict(x, y, query, weight, lam, intercept) for lam in lams]
        left_out = [leave_out(x, y, weight, lam, intercept) for lam in lams]
        found = [solved[0], predicted[0], *solved, *predicted, *left_out]
        return torch.cat([part.flatten() for part in found])

    assert_agrees(ours, oracle, [*problem(n, d), torch.tensor(LAMS)], device, dtype)


@forms
def test_an_intercept_alone_and_masked_rows_that_hold_nan(device, n, d):
    x, y, query, weight = problem(n, d)
    mask = torch.arange(n) != 2
    kept = x[:, mask].double(), y[:, mask].double()
    x[:, 2] = y[:, 2] = weight[:, 2] = torch.nan
    x, y = x.to(device).requires_grad_(), y.to(device)
    for given, meant in ((None, torch.ones(n)), (weight.to(device), weight)):
        options = {"mask": mask.to(device), "weight": given, "intercept": True}
        rest = meant[..., mask].double(), 0.5, True
        predicted = ops.ridge_predict(x, y, query.to(device), 0.5, **options)
        left_out = ops.ridge_loo(x, y, LAMS, **options)[1]
        assert_near(predicted, predict(*kept, query.double(), *rest))
        assert_near(left_out[:, mask], leave_out(*kept, *rest))
        (gradient,) = torch.autograd.grad(predicted.sum() + left_out.sum(), x)
        assert gradient.isfinite().all() and not gradient[:, 2].any() and not left_out[:, 2].any()


def test_a_whole_weight_repeats_its_row():
    x, y, counts = torch.randn(5, 8), torch.randn(5, 2), torch.tensor([1, 3, 0, 2, 1])
    repeated = (t.double().repeat_interleave(counts, 0) for t in (x, y))
    assert_near(ops.ridge_solve(x, y, weight=counts), ops.ridge_solve(*repeated))


def test_an_intercept_survives_a_large_offset_and_a_tiny_lam(device):
    x, y, ones = torch.randn(8, 40) + 100, torch.randn(8, 2), torch.ones(8).double()
    centred = x.double() - 100
    given = x.to(device), y.to(device)
    want = fit(centred, y.double(), ones, 1e-6, True)[:-1]
    assert_near(ops.ridge_solve(*given, 1e-6, intercept=True)[:-1], want)
    assert_near(
        ops.ridge_loo(*given, 1e-6, intercept=True),
        leave_out(centred, y.double(), ones, 1e-6, True),
    )


def test_an_intercept_needs_a_row_to_fit():
    x, y = torch.randn(1, 4), torch.tensor([[3.0]])
    assert ops.ridge_predict(x, y, torch.randn(2, 4), intercept=True).tolist() == [[3], [3]]
    assert ops.ridge_loo(x, y, intercept=True).isnan().all()
    assert ops.ridge_solve(x[:0], y[:0], intercept=True).tolist() == [[0]] * 5


@pytest.mark.parametrize("function", [ops.ridge_solve, ops.ridge_loo])
def test_bad_weights_are_named(function):
    x = torch.ones(3, 2)
    with pytest.raises(ValueError, match="weight must not be negative"):
        function(x, x, weight=torch.tensor([1.0, -1e-3, 1.0]))
    with pytest.raises(ValueError, match=r"weight must be \[..., 3\]"):
        function(x, x, weight=torch.ones(2))
