import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, assert_refused, offsets_of, trials

from fastfs import ops


def problem(lengths, heads=2, width=5):
    return [*torch.randn(3, sum(lengths), heads, width), offsets_of(lengths)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_float64(device, dtype):
    for rng in trials(12):
        lengths = [3] + [rng.choice([0, 1, 2, 16, 17, 33]) for _ in range(rng.randint(0, 3))]
        inputs = problem(lengths, rng.choice([1, 3]), rng.choice([1, 10, 16, 33, 64]))
        assert_agrees(ops.ragged_attention, oracles.attention, inputs, device, dtype)


def test_a_long_document_among_short_ones(device):
    assert_agrees(ops.ragged_attention, oracles.attention, problem([1, 66], 1, 4), device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [7, 32, 48, 83])
def test_every_tile_and_several_blocks_of_queries_and_keys(cpu_kernels, dtype, width):
    inputs = problem([*range(1, 18), 48, 64, 65, 129, 270], 2, width)
    assert_agrees(ops.ragged_attention, oracles.attention, inputs, "cpu", dtype)


def test_a_document_gets_the_same_bits_after_a_longer_one_that_is_all_nan(cpu_kernels):
    *inputs, offsets = problem([70, 19], 1, 10)
    for each in inputs:
        each[:70] = torch.nan
    together = oracles.values_and_gradients(
        lambda *given: ops.ragged_attention(*given, offsets)[70:], inputs, "cpu"
    )
    alone = [*(each[70:] for each in inputs), offsets_of([19])]
    alone = oracles.values_and_gradients(ops.ragged_attention, alone, "cpu")
    assert all(torch.equal(got[-19:], want) for got, want in zip(together, alone, strict=True))


def test_gradcheck(device):
    *inputs, offsets = (t.to(device) for t in problem([2, 0, 3], 2, 2))
    inputs = [t.double().requires_grad_() for t in inputs]
    assert torch.autograd.gradcheck(lambda *given: ops.ragged_attention(*given, offsets), inputs)


def test_slices_of_one_projection_and_other_views(device):
    fused, offsets = torch.randn(9, 3, 2, 4), offsets_of([4, 5])
    for split in (
        lambda x: x.unbind(1),
        lambda x: x.mT.unbind(1),
        lambda x: (x[:, 0], x[:, 1, :1].expand(-1, 2, -1), x[:1, 2].expand(9, -1, -1)),
    ):
        assert_agrees(
            lambda x, offsets, split=split: ops.ragged_attention(*split(x), offsets),
            lambda x, offsets, split=split: oracles.attention(*split(x), offsets),
            [fused, offsets],
            device,
        )


def test_nan_stays_in_its_document_and_tokens_outside_get_zeros(device):
    q, k, v, _ = problem([12])
    want = oracles.values_and_gradients(
        oracles.attention, [q[5:9], k[5:9], v[5:9], offsets_of([4])]
    )
    k[3] = q[0] = v[11] = torch.nan
    inputs = [q, k, v, torch.tensor([2, 5, 9])]
    found = oracles.values_and_gradients(ops.ragged_attention, inputs, device)
    assert_near(found[0][5:9], want[0])
    assert found[0][2:5].isnan().all()
    for each in found:
        assert each[5:9].isfinite().all() and not each[:2].any() and not each[9:].any()


def test_large_scores_do_not_overflow(device):
    q, k, v, offsets = problem([40])
    found = ops.ragged_attention(*(t.to(device) for t in (1e3 * q, 1e3 * k, v, offsets)))
    assert_near(found, oracles.attention(1e6 * q.double(), k.double(), v.double(), offsets))


@pytest.mark.parametrize("shape", [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_empty_tensors(device, shape):
    for offsets in ([0], [0, 0, shape[0]]):
        inputs = [*torch.randn(3, *shape), torch.tensor(offsets)]
        found = oracles.values_and_gradients(ops.ragged_attention, inputs, device)
        assert [each.shape for each in found] == [shape] * 4


def test_half_precision_is_summed_in_float32(device):
    *inputs, offsets = problem([40, 3])
    inputs = [t.bfloat16() for t in inputs]
    found = ops.ragged_attention(*(t.to(device) for t in (*inputs, offsets)))
    assert found.dtype == torch.bfloat16
    assert_near(found, oracles.attention(*(t.double() for t in inputs), offsets), 3e-3)


@pytest.mark.parametrize("offsets", [[0, 7], [-1, 6], [0, 4, 2, 6]])
def test_bad_offsets_are_refused(device, offsets):
    inputs = [t.to(device) for t in (*problem([6])[:3], torch.tensor(offsets))]
    assert_refused(lambda: ops.ragged_attention(*inputs), device)


def test_other_shapes_are_refused():
    q, k, v, offsets = problem([6])
    with pytest.raises(ValueError, match=r"one shape .* got \[6, 2, 5\], \[5, 2, 5\]"):
        ops.ragged_attention(q, k[1:], v, offsets)
