import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, trials

import fastfs
from fastfs import ops
from fastfs.ops import backends

DTYPES = [torch.float32, torch.float64]


def problem(batch, n, d, c, q):
    scale = max(n, d) ** -0.5
    x, query = torch.randn(batch, n, d) * scale, torch.randn(batch, q, d) * scale
    return [x, torch.randn(batch, n, c), query, torch.rand(batch) + 0.1]


def skip_if_interpreted(device):
    if backends.selected() == "triton" and device.type == "cpu":
        pytest.skip("too large for Triton's interpreter")


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_shape_agrees_with_float64(device, dtype):
    for rng in trials(40):
        n, d = rng.choice([1, 2, 5, 17, 25, 48, 70]), rng.choice([1, 3, 16, 33, 64, 130, 300])
        c, q = rng.choice([1, 2, 5, 6, 7, 18, 45]), rng.choice([1, 4, 41, 125])
        x, y, query, lam = problem(rng.randint(1, 3), n, d, c, q)
        assert_agrees(ops.ridge_predict, oracles.ridge, [x, y, query, lam], device, dtype)
        solve = lambda x, y, lam: oracles.ridge(x, y, None, lam)  # noqa: E731
        assert_agrees(ops.ridge_solve, solve, [x, y, lam], device, dtype)


@pytest.mark.parametrize(("n", "d"), [(3, 5), (5, 3)])
def test_gradcheck(device, n, d):
    inputs = [t.to(device, torch.float64).requires_grad_() for t in problem(2, n, d, 2, 2)]
    mask = torch.arange(2 * n, device=device).view(2, n) != 1
    assert torch.autograd.gradcheck(lambda *given: ops.ridge_predict(*given, mask=mask), inputs)


@pytest.mark.parametrize(("n", "d"), [(9, 20), (20, 6)])
def test_masked_rows_may_hold_nan_and_get_no_gradient(device, n, d):
    x, y, query, lam = problem(3, n, d, 4, 5)
    mask = torch.rand(3, n) < 0.6
    mask[2] = False
    want = oracles.values_and_gradients(
        lambda x, y, *rest: oracles.ridge(x * mask[..., None], y * mask[..., None], *rest),
        [x, y, query, lam],
        dtype=torch.float64,
    )
    x[~mask], y[~mask] = torch.nan, torch.inf
    got = oracles.values_and_gradients(
        lambda *given: ops.ridge_predict(*given, mask=mask.to(device)), [x, y, query, lam], device
    )
    for pair in zip(got, want, strict=True):
        assert_near(*pair)


def test_an_unsolvable_episode_is_nan_and_its_neighbours_are_intact(device):
    x, y, query, _ = problem(5, 6, 40, 3, 4)
    x[1] *= 1e8
    x[1, 3] = x[1, 0]
    x[3, 2, 7] = torch.nan
    out = ops.ridge_predict(x.to(device), y.to(device), query.to(device), 1e-6)
    assert out[[1, 3]].isnan().all()
    good = [t[[0, 2, 4]].double() for t in (x, y, query)]
    assert_near(out[[0, 2, 4]], good[2] @ torch.linalg.pinv(good[0]) @ good[1])


@pytest.mark.parametrize(("n", "d"), [(6, 20), (9, 4)], ids=["dual", "primal"])
@pytest.mark.parametrize("predict", [True, False])
def test_what_float32_cannot_solve_is_solved_in_float64(device, n, d, predict):
    x, y, query, lam = problem(3, n, d, 2, 4)
    mask = (torch.arange(n) != 2).expand(3, n)
    alone = ops.ridge_solve(x[::2].to(device), y[::2].to(device))
    x[1] *= 300
    x[1, 1], lam[1] = x[1, 0], 1e-4
    x[1, :, 1] = x[1, :, 0]
    assert torch.equal(ops.ridge_solve(x.to(device), y.to(device))[::2], alone)

    def ours(x, y, lam, query=None):
        given = (x, y, query, lam) if predict else (x, y, lam)
        return (ops.ridge_predict if predict else ops.ridge_solve)(*given, mask=mask.to(device))

    def exact(x, y, lam, query=None):
        return oracles.ridge(x * mask[..., None], y * mask[..., None], query, lam)

    inputs = [x, y, lam, query][: 3 + predict]
    want = oracles.values_and_gradients(exact, inputs, dtype=torch.float64)
    for got, wanted in zip(oracles.values_and_gradients(ours, inputs, device), want, strict=True):
        assert_near(got, wanted)
        if got.dim() > 1:  # lam's gradient is next to nothing in that episode
            assert_near(got[1], wanted[1])


def test_the_head_and_fused_episodes_solve_rows_with_a_large_shared_mean(device):
    labels = torch.arange(200) % 5
    features = 300 + (torch.randn(200, 16) + torch.randn(5, 16)[labels]) / 10
    features, labels = features.to(device), labels.to(device)
    sampler = fastfs.EpisodeSampler(labels.cpu(), way=5, shot=5, query=5)
    got, want = (fastfs.evaluate(f, sampler, episodes=3) for f in (features, features.double()))
    assert got.unsolved == 0 and got.mean == pytest.approx(want.mean, abs=0.02)
    logits = fastfs.nn.RidgeHead()(features[:100], labels[:100], features[100:])
    rows, targets = features.cpu().double(), torch.eye(5).double()[labels[:100].cpu()]
    assert_near(logits, oracles.ridge(rows[:100], targets, rows[100:], 0.1), 1e-3)


@pytest.mark.parametrize("offset", [3, 10, 30, 100])
def test_no_conditioning_leaves_a_poor_answer(device, offset):
    x, y, query = torch.randn(40, 24) / 5 + offset, torch.randn(40, 3), torch.randn(9, 24) / 5
    got = ops.ridge_predict(x.to(device), y.to(device), query.to(device), 0.4)
    assert_near(got, oracles.ridge(x.double(), y.double(), query.double(), 0.4), 5e-3)


def test_large_norms_are_solved_without_jitter(device):
    x, y, _, _ = problem(2, 8, 50, 3, 1)
    x = x.to(device) * 1e4
    assert_near(ops.ridge_predict(x, y.to(device), x, 1e-8), y.double())


def test_a_tensor_lam_that_is_not_positive_gives_nan(device):
    x, y, _, _ = (t.to(device) for t in problem(3, 4, 9, 2, 1))
    out = ops.ridge_solve(x, y, torch.tensor([1.0, -0.01, 0.0], device=device))
    assert out.isnan().flatten(1).all(1).tolist() == [False, True, True]


def test_many_rows_take_the_primal_form(device):
    skip_if_interpreted(device)
    x, y = torch.randn(40_000, 300), torch.randn(40_000, 3)
    want = oracles.ridge(x.double(), y.double(), None, 1.0)
    assert_near(ops.ridge_solve(x.to(device), y.to(device)), want)


@pytest.mark.parametrize(
    "shape", [(600_000, 2, 2, 1, 1), (2, 9, 12, 4096, 3), (1, 150, 200, 50, 70)]
)
def test_extreme_shapes(device, shape):
    skip_if_interpreted(device)
    inputs = problem(*shape)
    want = oracles.ridge(*(t.double() for t in inputs))
    assert_near(ops.ridge_predict(*(t.to(device) for t in inputs)), want)


def test_any_strides_and_inputs_are_never_written(device):
    x = torch.randn(40, 3, 14, device=device).permute(1, 2, 0)[:, ::2]
    y = torch.randn(7, 2, device=device).expand(3, 7, 2)
    query = torch.randn(3, 9, 50, device=device)[:, 2:, 5:45]
    before = [t.clone() for t in (x, y, query)]
    lam = torch.tensor(5.0)
    assert_agrees(ops.ridge_predict, oracles.ridge, [*(t.cpu() for t in before), lam], device)
    out = ops.ridge_predict(x.requires_grad_(), y, query, 5.0)
    out.sum().backward()  # an expanded gradient
    dense = before[0].contiguous().requires_grad_()
    want = oracles.ridge(dense.cpu().double(), y.cpu().double(), query.cpu().double(), 5.0)
    want.sum().backward()
    assert_near(out, want.detach())
    assert_near(x.grad, dense.grad.cpu().double())
    assert all(torch.equal(*pair) for pair in zip((x, y, query), before, strict=True))


@pytest.mark.parametrize("empty", range(5))
def test_empty_dimensions(device, empty):
    sizes = [0 if i == empty else size for i, size in enumerate((2, 3, 4, 2, 5))]
    assert_agrees(ops.ridge_predict, oracles.ridge, problem(*sizes), device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_inputs_are_computed_in_float32(device, dtype):
    x, y, query, _ = problem(2, 10, 70, 3, 6)
    x, query = x.to(dtype), query.to(dtype)
    out = ops.ridge_predict(x.to(device), y.to(device), query.to(device), 0.1)
    assert out.dtype == torch.float32
    assert_near(out, oracles.ridge(x.double(), y.double(), query.double(), 0.1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.ones(5, 2)}, r"x must be \[..., n, d\]"),
        ({"query": torch.ones(2, 9)}, r"query must be \[..., q, 3\]"),
        ({"mask": torch.ones(3, dtype=torch.bool)}, r"mask must be \[..., 4\]"),
        ({"mask": torch.ones(4)}, "bool"),
        ({"x": torch.ones(4, 3, dtype=torch.int64)}, "floating-point"),
        ({"x": torch.ones(2, 4, 3), "y": torch.ones(3, 4, 2)}, "broadcast"),
        ({"lam": 0.0}, "positive"),
        ({"lam": float("nan")}, "positive"),
    ],
)
def test_mistakes_are_named(change, message):
    given = {"x": torch.ones(4, 3), "y": torch.ones(4, 2), "query": torch.ones(2, 3)} | change
    with pytest.raises((ValueError, TypeError), match=message):
        ops.ridge_predict(**given)
