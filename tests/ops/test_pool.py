import itertools

import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, assert_refused, offsets_of, trials

from fastfs import ops


def pool(values, scores, offsets, ids=None):
    return ops.attention_pool(values, scores, offsets, ids=ids)


def problem(lengths, width=7, rows=11):
    tokens = sum(lengths)
    ids = torch.randint(rows, (tokens,))
    return [torch.randn(rows, width), 2 * torch.randn(tokens), offsets_of(lengths), ids]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_float64(device, dtype):
    for rng in trials(30):
        lengths = [3] + [rng.choice([0, 1, 2, 8, 16, 17, 70]) for _ in range(rng.randint(0, 40))]
        table, scores, offsets, ids = problem(lengths, rng.choice([1, 5, 16, 50, 300, 385, 900]))
        assert_agrees(pool, oracles.pool, [table, scores, offsets, ids], device, dtype)
        assert_agrees(pool, oracles.pool, [table[ids], scores, offsets], device, dtype)


def test_gradcheck(device):
    table, scores, offsets, ids = (t.to(device) for t in problem([2, 0, 4], 3, 4))
    inputs = [table.double().requires_grad_(), scores.double().requires_grad_()]
    assert torch.autograd.gradcheck(lambda *given: pool(*given, offsets, ids), inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("learned", [(True, False), (False, True), (True, True)])
def test_each_mix_of_requires_grad(device, learned, dtype):
    table, scores, offsets, ids = problem([600, 3], rows=2)  # bfloat16 cannot count to 300
    table, scores = table.to(dtype), (scores / 8).to(dtype)
    found = []
    for function, place, kind in ((pool, device, dtype), (oracles.pool, "cpu", torch.float64)):
        leaves = [t.to(place, kind, copy=True) for t in (table, scores)]
        for leaf, need in zip(leaves, learned, strict=True):
            leaf.requires_grad_(need)
        function(*leaves, offsets.to(place), ids.to(place)).sum().backward()
        assert [leaf.grad is not None for leaf in leaves] == list(learned)
        found.append([leaf.grad for leaf in itertools.compress(leaves, learned)])
    for got, want in zip(*found, strict=True):
        assert got.dtype == dtype
        assert_near(got, want, max(1e-4, torch.finfo(dtype).eps))  # one rounding, at the end


def test_a_few_rows_of_a_large_half_table(device):
    table, scores, offsets, ids = problem([3, 5], rows=500)
    table = table.half()
    assert_agrees(
        lambda scores: pool(table.to(device), scores, offsets.to(device), ids.to(device)),
        lambda scores: oracles.pool(table.double(), scores, offsets, ids),
        [scores],
        device,
    )


def test_extreme_scores(device):
    values = torch.arange(14.0, device=device).view(7, 2)
    values[6] = torch.nan
    inf = torch.inf
    scores = torch.tensor([1e4, -1e4, 1e4, -inf, -inf, 0, -inf], device=device, requires_grad=True)
    out = pool(values, scores, offsets_of([3, 0, 2, 2]).to(device))
    assert out.tolist() == [[2, 3], [0, 0], [0, 0], [10, 11]]
    out.sum().backward()
    assert scores.grad.tolist() == [-2, 0, 2, 0, 0, 0, 0]


def test_nan_stays_in_its_document(device):
    table, scores, offsets, ids = (t.to(device) for t in problem([3, 20, 2]))
    scores[9] = torch.nan
    assert pool(table, scores, offsets, ids).isnan().all(1).tolist() == [False, True, False]


def test_tokens_outside_the_offsets_are_ignored(device):
    table, scores, offsets, ids = problem([2, 4, 3, 5])
    want = oracles.values_and_gradients(
        oracles.pool, [table, scores, offsets[1:-1], ids], dtype=torch.float64
    )
    ids[9:], scores[9:], ids[:2] = 10**12, torch.nan, -5
    got = oracles.values_and_gradients(pool, [table, scores, offsets[1:-1], ids], device)
    for pair in zip(got, want, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("bad", [11, -1, 2**40, -(2**63)])
def test_a_bad_id_is_never_read(device, bad):
    table, scores, offsets, ids = (t.to(device) for t in problem([3, 4]))
    ids[5] = bad
    assert_refused(lambda: pool(table, scores, offsets, ids), device)


@pytest.mark.parametrize("offsets", [[0, 5, 3, 7], [0, 3, 8], [-1, 3, 7], [0, 2**62, 7]])
def test_bad_offsets_are_never_read(device, offsets):
    table, scores, _, ids = (t.to(device) for t in problem([7]))
    assert_refused(lambda: pool(table, scores, torch.tensor(offsets, device=device), ids), device)


def test_any_strides(device):
    table, scores, offsets, ids = (t.to(device) for t in problem([3, 4, 9], 20))
    spread = [torch.stack([t, t], -1)[..., 0] for t in (table, scores, offsets.int(), ids)]
    want = pool(table, scores, offsets, ids).cpu().double()
    assert_near(pool(*spread), want)
    assert_near(pool(table.repeat(1, 2)[:, 20:], scores, offsets, ids), want)
    assert_near(pool(table[:1].expand(11, 20), scores, offsets, ids), table[[0] * 3].cpu().double())


@pytest.mark.parametrize(("lengths", "width"), [([], 3), ([0, 0], 3), ([2, 1], 0)])
def test_empty_inputs(device, lengths, width):
    out, *gradients = oracles.values_and_gradients(pool, problem(lengths, width), device)
    assert out.shape == (len(lengths), width)
    assert not any(t.any() for t in (out, *gradients))


def test_mistakes_are_named():
    table, scores, offsets, ids = problem([3, 4])
    with pytest.raises(ValueError, match="one entry per token"):
        pool(table, scores, offsets)
    with pytest.raises(TypeError, match="ids must be an int64"):
        pool(table, scores, offsets, ids.float())
    with pytest.raises(ValueError, match="offsets must have shape"):
        pool(table, scores, offsets[:0], ids)
