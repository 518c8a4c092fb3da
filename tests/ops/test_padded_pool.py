"""The operator behind nn.AttentionPool, on every backend."""

import oracles
import pytest
import torch
from oracles import assert_agrees, assert_near, trials

from fastfs.ops.padded_pool.function import padded_pool


def oracle(hidden, weight, scores, mask):
    texts = [
        (rows[real], extra[real]) for rows, extra, real in zip(hidden, scores, mask, strict=True)
    ]
    return torch.stack([(rows @ weight + extra).softmax(0) @ rows for rows, extra in texts])


def problem(texts, length, d, share=0.6):
    hidden, scores = torch.randn(texts, length, d), torch.randn(texts, length)
    mask = torch.rand(texts, length) < share
    mask[0, -2:] = True
    hidden[~mask], scores[~mask] = torch.nan, torch.nan
    return [hidden, torch.randn(d) / d**0.5, scores, mask]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_agrees_with_float64(device, dtype):
    for rng in trials(20):
        sizes = rng.choice([1, 3, 70]), rng.choice([2, 8, 9, 41]), rng.choice([1, 7, 32, 300])
        inputs = problem(*sizes, rng.choice([0.1, 0.6, 1.0]))
        assert_agrees(padded_pool, oracle, inputs, device, dtype)


@pytest.mark.parametrize("wanted", range(3))
def test_each_gradient_alone(device, wanted):
    inputs = problem(3, 11, 20)
    want = oracles.values_and_gradients(oracle, inputs, dtype=torch.float64)[1 + wanted]

    def frozen(*given):
        return padded_pool(*(t if i == wanted else t.detach() for i, t in enumerate(given)))

    assert_near(oracles.values_and_gradients(frozen, inputs, device)[1 + wanted], want)


def test_extreme_scores_and_texts_with_no_token(device):
    hidden, weight, scores, _ = problem(3, 20, 5, 1.0)
    scores[0] -= 1e4
    scores[0, 17], scores[1], scores[2] = 1e4, -torch.inf, -1e30
    hidden[1], hidden[2] = torch.nan, 1.0
    pool = lambda *given: padded_pool(*given, None)  # noqa: E731
    out, *gradients = oracles.values_and_gradients(pool, [hidden, weight, scores], device)
    torch.testing.assert_close(out, torch.stack([hidden[0, 17], torch.zeros(5), torch.ones(5)]))
    assert all(each.isfinite().all() for each in gradients)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_tokens_are_summed_in_float32(device, dtype):
    hidden, weight, scores, mask = problem(2, 300, 21)
    hidden = hidden.to(dtype)
    got = padded_pool(*(t.to(device) for t in (hidden, weight, scores, mask)))
    assert_near(got, oracle(hidden.double(), weight.double(), scores.double(), mask))


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_dimensions(device, shape):
    inputs = [torch.ones(shape), torch.ones(shape[2]), torch.ones(shape[:2])]
    found = oracles.values_and_gradients(lambda *given: padded_pool(*given, None), inputs, device)
    assert found[0].shape == shape[::2] and not any(each.any() for each in found)
