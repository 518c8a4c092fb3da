import pytest
import torch
from torch.testing import assert_close

from fastfs.nn import AttentionPool

MASK = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]])  # right, left and all padding


def test_it_starts_as_the_mean_of_real_tokens():
    hidden = torch.randn(3, 4, 5)
    expected = torch.stack([hidden[0, :2].mean(0), hidden[1, 1:].mean(0), torch.zeros(5)])
    assert_close(AttentionPool(5)(hidden, MASK), expected)
    assert_close(AttentionPool(5)(hidden[0]), hidden[0].mean(0))


def test_values_and_gradients_with_nan_in_the_padding():
    torch.manual_seed(0)
    pool, mask = AttentionPool(5), MASK[:2].bool()
    torch.nn.init.normal_(pool.weight)
    hidden, scores = torch.randn(2, 4, 5, requires_grad=True), torch.randn(2, 4, requires_grad=True)
    weights = (hidden @ pool.weight + scores).masked_fill(~mask, -torch.inf).softmax(1)
    expected = (weights[..., None] * hidden).sum(1)
    found = pool(hidden.masked_fill(~mask[..., None], torch.nan), mask, scores=scores)
    assert_close(found, expected)
    inputs = (hidden, scores, pool.weight)
    assert_close(*(torch.autograd.grad(out.square().sum(), inputs) for out in (found, expected)))


def test_shapes_are_checked():
    with pytest.raises(ValueError, match=r"mask must be \[3, 2\]"):
        AttentionPool(5)(torch.ones(3, 2, 5), MASK)
    with pytest.raises(ValueError, match=r"hidden must be \[..., length, 5\]"):
        AttentionPool(5)(torch.ones(3, 4, 6))
