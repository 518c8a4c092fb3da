"""Every function and module gives its eager values and gradients under PyTorch's transforms."""

import pytest
import torch
from integration.cases import CASES, case, loss, with_gradients
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.parametrize("name", CASES)


def floats(inputs):
    return tuple(i for i, t in enumerate(inputs) if t.is_floating_point())


def test_second_and_forward_derivatives(name):
    function, inputs = case(name, dtype=torch.float64)
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


def test_func_grad(name):
    function, inputs = case(name, dtype=torch.float64)
    found = torch.func.grad(lambda *given: loss(function(*given)), floats(inputs))(*inputs)
    assert_close(found, with_gradients(function, inputs)[1:])


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_over_every_argument(name):
    function, inputs = case(name, dtype=torch.float64)
    other = [(t * 1.5).detach().requires_grad_() if t.requires_grad else t for t in inputs]
    stacked = [torch.stack(pair) for pair in zip(inputs, other, strict=True)]
    assert_close(torch.vmap(function)(*stacked), torch.stack([function(*inputs), function(*other)]))
    each = torch.vmap(torch.func.grad(lambda *given: loss(function(*given))))(*stacked)
    assert_close(each[1], with_gradients(function, other)[1])


def test_vmap_over_one_argument(name):
    function, inputs = case(name, dtype=torch.float64)
    expected = function(*inputs)
    for i, tensor in enumerate(inputs):
        found = torch.vmap(lambda t, i=i: function(*inputs[:i], t, *inputs[i + 1 :]))(tensor[None])
        assert_close(found[0], expected)


def test_batched_backward(name):
    function, inputs = case(name, dtype=torch.float64)
    out = function(*inputs)
    grads = torch.randn(2, *out.shape, dtype=out.dtype)
    (found,) = torch.autograd.grad(out, inputs[0], grads, is_grads_batched=True, retain_graph=True)
    assert_close(found[1], torch.autograd.grad(out, inputs[0], grads[1])[0])


def test_inference_mode(name):
    function, inputs = case(name)
    with torch.inference_mode():
        found = function(*(t.clone() for t in inputs))
    assert_close(found, function(*inputs))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(name, reentrant):
    function, inputs = case(name)
    loss(checkpoint(function, *inputs, use_reentrant=reentrant)).backward()
    found = [torch.zeros_like(t) if t.grad is None else t.grad for t in inputs if t.requires_grad]
    assert_close(found, with_gradients(function, inputs)[1:])


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_computes_in_float32(name, half):
    function, inputs = case(name, dtype=half)
    wide = [t.detach().float().requires_grad_() if t.requires_grad else t for t in inputs]
    expected = with_gradients(function, wide)
    for given in (inputs, wide):
        out, *gradients = with_gradients(torch.autocast("cpu", half)(function), given)
        assert_close(out, expected[0])
        assert_close(gradients, [gradient.to(given[0].dtype) for gradient in expected[1:]])
    assert function(*inputs).dtype == half


def test_derivatives_taken_inside_autocast(name):
    function, inputs = case(name)

    def first(*given):
        return loss(function(*given))

    def derivatives():
        (gradient,) = torch.autograd.grad(first(*inputs), inputs[0], create_graph=True)
        (second,) = torch.autograd.grad(loss(gradient), inputs[0])
        return gradient, second, torch.func.grad(first)(*inputs)

    # Half precision anywhere is 1e-2 off; float64 inside against float32 is 1e-6.
    assert_close(torch.autocast("cpu")(derivatives)(), derivatives(), atol=1e-4, rtol=1e-4)


def test_any_strides(name):
    function, inputs = case(name, dtype=torch.float64)

    def scattered(t):  # dimensions reversed in memory, with gaps
        order = list(reversed(range(t.dim())))
        return torch.stack([t.permute(order)] * 2, -1)[..., 1].permute(order)

    found = with_gradients(lambda *given: function(*map(scattered, given)), inputs)
    assert_close(found, with_gradients(function, inputs))
