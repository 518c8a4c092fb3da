"""Whole graphs with dynamic shapes, compiled and exported."""

import io

import pytest
import torch
from integration.cases import CASES, case, loss, with_gradients
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.testing import assert_close

import fastfs
from fastfs import nn, ops

pytestmark = pytest.mark.compiler

# Compiled code cannot look at a first result in float32, so it solves these in float64 at once.
SOLVED_IN_FLOAT64 = ("ridge_path", "ridge_loo", "weighted_loo", "kernel_ridge_loo")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


@pytest.mark.parametrize("name", CASES)
def test_one_graph_serves_every_size_and_stays_float32_under_autocast(name):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CASES[name][0], backend=counter, fullgraph=True, dynamic=True)
    for size in (4, 5, 7):
        function, inputs = case(name, size)
        found = with_gradients(torch.autocast("cpu")(compiled), inputs)
        if name in SOLVED_IN_FLOAT64:
            inputs = tuple(t.double() if t.requires_grad else t for t in inputs)
        assert_close(found, tuple(t.float() for t in with_gradients(function, inputs)))
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", CASES)
def test_an_exported_program_takes_other_sizes_and_trains(name):
    function, inputs = case(name, 4, torch.float64)
    inputs = tuple(t.detach() for t in inputs)
    shapes = tuple([torch.export.Dim.AUTO] * t.dim() for t in inputs)
    program = torch.export.export(Call(function), (inputs,), dynamic_shapes=(shapes,)).module()
    _, inputs = case(name, 5, torch.float64)
    found = with_gradients(lambda *given: program(given), inputs)
    assert_close(found, with_gradients(function, inputs))


@pytest.mark.parametrize("name", ["ridge_predict", "attention_pool", "bilstm_score"])
def test_compiled_func_grad(name):
    function, inputs = case(name, dtype=torch.float64)
    gradient = torch.func.grad(lambda *given: loss(function(*given)))
    whole = name != "bilstm_score"  # its PyTorch form reads the lengths
    found = torch.compile(gradient, backend="aot_eager", fullgraph=whole)(
        *(t.detach() for t in inputs)
    )
    assert_close(found, with_gradients(function, inputs)[1])


def test_a_new_lam_or_start_does_not_compile_again():
    sampler = fastfs.EpisodeSampler(torch.arange(60) % 6, way=3, shot=2, query=1)
    features = torch.randn(60, 8)

    def step(start, lam):
        x = features[sampler.sample(start, 2).support]
        return ops.ridge_solve(x, x, lam)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, backend=counter, fullgraph=True, dynamic=True)
    for start, lam in ((2, 0.5), (4, 0.7), (9, 3.0)):
        assert_close(compiled(start, lam), step(start, lam))
    assert counter.frame_count == 1


class Model(torch.nn.Module):
    """Every kernel in one graph: 12 documents of 3 tokens, as one episode."""

    def __init__(self):
        super().__init__()
        self.scorer, self.head = nn.BiLSTMScorer(4, 3), nn.RidgeHead()

    def forward(self, x, offsets, labels):
        documents = ops.attention_pool(x, self.scorer(x, offsets), offsets)
        return self.head(documents[: labels.shape[0]], labels, documents, way=3)


def episode():
    return torch.randn(36, 4), torch.arange(13) * 3, torch.arange(6) % 3


def test_a_saved_program_loads():
    model, inputs, file = Model(), episode(), io.BytesIO()
    torch.export.save(torch.export.export(model, inputs, strict=True).run_decompositions(), file)
    assert_close(torch.export.load(file).module()(*inputs), model(*inputs))


def test_an_exported_program_refuses_forward_mode():
    x, *rest = episode()
    program = torch.export.export(Model(), (x, *rest)).module()
    with pytest.raises(RuntimeError, match="no forward-mode derivatives"), forward_ad.dual_level():
        program(forward_ad.make_dual(x, torch.ones_like(x)), *rest)


def test_a_list_of_penalties_compiles():
    x, y = torch.randn(4, 6), torch.randn(4, 2)
    compiled = torch.compile(ops.ridge_path, backend="eager", fullgraph=True)
    assert_close(compiled(x, y, [0.1, 1.0, 2.0]), ops.ridge_path(x, y, [0.1, 1.0, 2.0]))


def test_inductor():
    model, inputs = Model().double(), episode()
    inputs = (inputs[0].double().requires_grad_(), *inputs[1:])
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    wanted = [inputs[0], *model.parameters()]
    found, expected = (
        (out, torch.autograd.grad(loss(out), wanted)) for out in (compiled(*inputs), model(*inputs))
    )
    assert_close(found, expected)
