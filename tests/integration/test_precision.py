"""Settings that lower PyTorch's precision do not lower the ops'."""

import pytest
import torch
from integration.cases import with_gradients
from torch.testing import assert_close

import fastfs
from fastfs import ops


@pytest.mark.parametrize(
    "function", [ops.ridge_solve, ops.ridge_loo, lambda x, y: ops.ridge_path(x, y, [1.0, 2.0, 3.0])]
)
def test_a_lower_matmul_precision(function):
    torch.manual_seed(0)
    x, y = torch.randn(2, 70, 200).requires_grad_(), torch.randn(70, 3)
    expected = with_gradients(function, (x, y))
    torch.set_float32_matmul_precision("medium")
    try:
        with fastfs.backend("reference"):
            found = with_gradients(function, (x, y))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(found, expected)


def test_a_half_table_sums_its_gradient_in_float32_under_transforms():
    table, ids = torch.ones(1, 2).bfloat16(), torch.zeros(2000, dtype=torch.int64)

    def total(table):
        return ops.attention_pool(table, ids.bfloat16(), torch.tensor([0, 2000]), ids=ids).sum()

    assert_close(torch.func.grad(total)(table), table)


def test_a_program_exported_in_float32_runs_under_autocast():
    class Model(torch.nn.Module):
        def forward(self, x):
            pooled = ops.attention_pool(x, (x @ x.T)[0], torch.arange(5) * 2)
            return ops.ridge_solve(pooled, pooled @ pooled.T)

    x = torch.randn(8, 3)
    program = torch.export.export(Model(), (x,)).module()
    with torch.autocast("cpu"):
        assert_close(program(x), Model()(x))
