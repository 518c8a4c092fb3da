"""A call skips PyTorch's dispatcher only where nothing could tell."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from fastfs import nn, ops
from fastfs.ops import library
from fastfs.ops.product import product

A, B = torch.arange(24.0).view(2, 3, 4), torch.arange(40.0).view(2, 4, 5)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, torch.autocast("cpu")])
def test_ordinary_calls_go_straight_to_the_kernel(mode):
    with mode if isinstance(mode, torch.autocast) else mode():
        assert library._unobserved((A.clone(), torch.nn.Parameter(B), None, 1, 2.0, True, "ridge"))


def test_modes_and_subclasses_see_the_operator():
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Marked(torch.Tensor):
        pass

    with Mode():
        product(A, B)
    assert seen == [torch.ops.fastfs.product.default]
    assert type(product(A, B.as_subclass(Marked))) is Marked


def test_tensors_whose_memory_does_not_hold_their_values():
    assert_close(product(torch._neg_view(A), B), -A @ B)
    assert_close(product(torch._efficientzerotensor(A.shape), B), 0 * A @ B)
    assert product(A.to("meta"), B.to("meta")).shape == (2, 3, 5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_records_the_operator():
    assert_close(torch.jit.trace(product, (A, B))(A + 1, B), (A + 1) @ B)


@pytest.mark.parametrize("function", [ops.ridge_loo, ops.kernel_ridge_loo, ops.ridge_solve])
@pytest.mark.parametrize("shape", [(), (3, 1)], ids=["one penalty", "several"])
def test_a_penalty_is_learned_on_tensors_from_inference_mode(function, shape):
    given, lam = (A @ A.mT / 100, A / 10), torch.ones(shape, requires_grad=True)
    with torch.inference_mode():
        frozen = [each.clone() for each in given]
    assert_close(
        *(torch.autograd.grad(function(*each, lam).sum(), lam) for each in (frozen, given))
    )


def test_pooling_is_learned_with_a_mask_from_inference_mode():
    pool, given = nn.AttentionPool(4), (A, A[..., 0] > 0)
    with torch.inference_mode():
        frozen = [each.clone() for each in given]
    assert_close(*(torch.autograd.grad(pool(*each).sum(), pool.weight) for each in (frozen, given)))
