import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, assert_refused, lstm_weights, offsets_of, trials

import fastfs
from fastfs import ops
from fastfs.ops import backends


def problem(lengths, features=2, hidden=5):
    x = torch.randn(sum(lengths), features)
    return [x, offsets_of(lengths), *lstm_weights(features, hidden)]


def with_dropout(*given):
    return ops.bilstm_score(*given, dropout=0.3, seed=2**63 + 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_torchs_lstm(device, dtype):
    for rng in trials(20):
        lengths = [2] + [rng.choice([0, 1, 2, 3, 9]) for _ in range(rng.choice([0, 7, 31, 70]))]
        inputs = problem(lengths, rng.choice([1, 2, 12, 33]), rng.choice([1, 2, 7, 25, 40]))
        assert_agrees(ops.bilstm_score, oracles.bilstm, inputs, device, dtype)


def test_documents_longer_than_the_tape(cpu_kernels):
    inputs = problem([1, 1100, 512, 513, 3], hidden=3)
    inputs[4][:, 3:6] += 4  # forget slowly, so that gradients cross the segments
    assert_agrees(ops.bilstm_score, oracles.bilstm, inputs, cpu_kernels, torch.float64)


def test_gradcheck(device):
    x, offsets, *weights = (t.to(device) for t in problem([3, 0, 1], 2, 2))
    inputs = [t.double().requires_grad_() for t in (x, *weights)]
    assert torch.autograd.gradcheck(
        lambda x, *w: with_dropout(x, offsets, *w), inputs, fast_mode=True
    )


def test_weight_gradients_when_x_needs_none(device):
    x, offsets, *weights = problem([4, 1, 6])
    assert_agrees(
        lambda *w: ops.bilstm_score(x.to(device), offsets.to(device), *w),
        lambda *w: oracles.bilstm(x.double(), offsets, *w),
        weights,
        device,
    )


def test_dropout_has_one_mask_on_every_backend(device):
    inputs = problem([5, 1, 0, 8] * 9)
    got = oracles.values_and_gradients(with_dropout, inputs, device)
    with fastfs.backend("reference"):
        want = oracles.values_and_gradients(with_dropout, inputs, dtype=torch.float64)
    for pair in zip(got, want, strict=True):
        assert_near(*pair)


def test_dropout_drops_its_share_of_units_independently():
    x, offsets, w_ih, w_hh, bias, v = problem([10] * 2000)
    kept = []
    for unit in torch.eye(len(v)):
        plain = ops.bilstm_score(x, offsets, w_ih, w_hh, bias, unit)
        dropped = with_dropout(x, offsets, w_ih, w_hh, bias, unit)
        kept.append(dropped != 0)
        torch.testing.assert_close(dropped, kept[-1] * plain / 0.7)
    kept = torch.stack(kept).double()
    assert (kept.mean(1) - 0.7).abs().max() < 0.015
    assert (kept.corrcoef() - torch.eye(len(v))).abs().max() < 0.03


def test_dropout_without_a_seed_follows_torchs_generator():
    inputs, found = problem([9, 9]), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        found.append(ops.bilstm_score(*inputs, dropout=0.5))
    assert torch.equal(found[0], found[1])
    assert not torch.equal(found[0], found[2])


@pytest.mark.parametrize("scale", [1e-5, 1e4])
def test_tiny_and_saturating_inputs(device, scale):
    x, offsets, w_ih, w_hh, bias, v = problem([6, 3, 9])
    inputs = [x * scale, offsets, w_ih, w_hh, 0 * bias, v]
    want = oracles.bilstm(*(t.double() if t.is_floating_point() else t for t in inputs))
    assert_near(ops.bilstm_score(*(t.to(device) for t in inputs)), want)


def test_nan_stays_in_its_document(device):
    inputs = [t.to(device) for t in problem([3, 4, 2])]
    inputs[0][4, 0] = torch.nan
    assert ops.bilstm_score(*inputs).isnan().tolist() == [False] * 3 + [True] * 4 + [False] * 2


def test_tokens_outside_the_offsets_score_zero(device):
    x, offsets, *weights = problem([2, 4, 3, 5])
    want = oracles.values_and_gradients(
        lambda x, *rest: torch.nn.functional.pad(oracles.bilstm(x, *rest), (2, 5)),
        [x, offsets[1:-1], *weights],
        dtype=torch.float64,
    )
    x[:2], x[9:] = torch.nan, torch.nan
    got = oracles.values_and_gradients(ops.bilstm_score, [x, offsets[1:-1], *weights], device)
    for pair in zip(got, want, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize("offsets", [[0, 5, 3, 7], [0, 3, 8], [-1, 3, 7], [0, 2**62, 7]])
def test_bad_offsets_are_never_read(device, offsets):
    x, _, *weights = (t.to(device) for t in problem([7]))
    offsets = torch.tensor(offsets, device=device)
    assert_refused(lambda: ops.bilstm_score(x, offsets, *weights), device)


def test_lengths_one_and_five_hundred_in_one_batch(device):
    if backends.selected() == "triton" and device.type == "cpu":
        pytest.skip("too long for Triton's interpreter")
    assert_agrees(ops.bilstm_score, oracles.bilstm, problem([1] * 40 + [500, 1]), device)


def test_any_strides(device):
    inputs = [t.to(device) for t in problem([3, 4, 9])]
    want = ops.bilstm_score(*inputs).cpu().double()
    assert_near(ops.bilstm_score(*(torch.stack([t, t], -1)[..., 0] for t in inputs)), want)
    sliced = [torch.cat([t, t], -1)[..., : t.shape[-1]] for t in inputs]
    assert_near(ops.bilstm_score(*sliced), want)


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_no_tokens(device, lengths):
    out, *gradients = oracles.values_and_gradients(ops.bilstm_score, problem(lengths), device)
    assert out.shape == (0,)
    assert not any(gradient.any() for gradient in gradients)


def test_mistakes_are_named():
    x, offsets, w_ih, w_hh, bias, v = problem([3])
    with pytest.raises(ValueError, match=r"v must have shape \[10\]"):
        ops.bilstm_score(x, offsets, w_ih, w_hh, bias, v[1:])
    with pytest.raises(ValueError, match="dropout"):
        ops.bilstm_score(x, offsets, w_ih, w_hh, bias, v, dropout=1.0)
