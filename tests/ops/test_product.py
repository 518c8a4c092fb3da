import itertools

import pytest
import torch
from oracles import assert_agrees, assert_near, trials

from fastfs.ops.product import product

LAYOUTS = [
    lambda t: t,
    lambda t: t.mT.contiguous().mT,
    lambda t: torch.stack([t, t], -1)[..., 0],
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_shape_and_layout_agrees_with_float64(cpu_kernels, dtype):
    for rng, (left, right) in zip(trials(45), itertools.cycle(itertools.product(LAYOUTS, LAYOUTS))):
        n, k, m = (rng.choice([0, 1, 5, 6, 25, 47, 170]) for _ in range(3))
        inputs = [torch.randn(3, n, k), torch.randn(3, k, m)]
        ours = lambda a, b: product(left(a), right(b))  # noqa: B023, E731
        assert_agrees(ours, torch.matmul, inputs, cpu_kernels, dtype)


@pytest.mark.parametrize("n", [1, 5, 6, 13, 50])
def test_a_gram_matrix_is_whole(cpu_kernels, n):
    x = torch.randn(4, n, 33)
    assert_near(product(x, x.mT), x.double() @ x.double().mT)
    assert_near(product(x, x[:, :1].mT), x.double() @ x[:, :1].double().mT)
