"""The C++ encoder's backward pass on every instruction set, multiplier and number of threads."""

import gc
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from sentence_toy import (
    TEXTS,
    add_modules,
    change_json,
    gradients,
    int8_isas,
    toy_loss,
    trained_encoder,
)

from fastfs.encoders.native.model import NativeModel
from fastfs.ops.encoder import cpu
from fastfs.ops.native import extension

ISAS = extension.available_isas()
FEW = [*TEXTS[:4], "a b c " * 26]  # the last has more tokens than a block has rows


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def arguments(model, texts=FEW):
    """Those of the operator."""
    updates = torch.cat(list(model.parameters()), 1).detach().requires_grad_()
    return *model.base.tokenize(texts), updates, model.base.model.engine.key


@pytest.fixture(scope="module")
def wanted(wide):
    return gradients(trained_encoder(wide).double(), FEW)


@pytest.mark.parametrize("isa", ISAS)
def test_float32_is_exact_and_int8_is_close(wide, wanted, isa):
    extension.set_isa(isa)
    exact, rough = (gradients(trained_encoder(wide, precision=p), FEW) for p in ("float32", "int8"))
    assert error(exact, wanted) < 2e-5
    assert error(rough, wanted) > 1e-4 and F.cosine_similarity(rough, wanted, dim=0) > 0.995


@pytest.mark.skipif(not int8_isas(), reason="needs AVX2 or Arm's dot product")
@pytest.mark.parametrize("isa", int8_isas())
def test_every_multiplier_gives_the_same_bits(bert, isa, monkeypatch):
    extension.set_isa(isa)
    found = []
    for multiplier in extension.int8_multipliers():
        monkeypatch.setattr(cpu, "int8_multiplier", lambda _, chosen=multiplier: chosen)
        found.append(gradients(trained_encoder(bert, precision="int8"), FEW))
    monkeypatch.undo()
    assert len(found) > 1 and all(torch.equal(each, found[0]) for each in found)


@pytest.mark.parametrize("rank", [1, 8, 11, 24])
def test_each_rank(bert, rank):
    model = trained_encoder(bert, rank=rank)
    assert error(gradients(model, FEW), gradients(model.double(), FEW)) < 2e-5


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "max_tokens"])
def test_each_pooling_with_a_prompt(folder, pooling, include_prompt):
    add_modules(folder, pooling, [(9, True, "Tanh"), "Normalize"], include_prompt=include_prompt)
    change_json(folder / "config_sentence_transformers.json", prompts={"ask": "ask: "})
    model = trained_encoder(folder, prompt="ask")
    assert error(gradients(model, FEW), gradients(model.double(), FEW)) < 2e-5


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[6:8], TEXTS[:1]], ids=["many", "two", "one"])
def test_neither_pass_depends_on_the_threads(bert, precision, texts):
    """With fewer groups of texts than threads, the threads share each step."""
    model, found = trained_encoder(bert, precision=precision), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found.append(torch.cat([model(texts).flatten(), gradients(model, texts)]))
    assert all(torch.equal(each, found[0]) for each in found)


def test_python_threads_at_once(bert):
    model = trained_encoder(bert, precision="int8")
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: gradients(model, FEW), range(8)))
    assert all(torch.equal(each, gradients(model, FEW)) for each in found)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_gradient_that_is_not_finite_is_not_hidden(bert, precision):
    """A gradient scaler relies on it."""
    model = trained_encoder(bert, precision=precision)
    (model(FEW)[1, 0] * torch.inf).backward()
    assert not any(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
def test_an_int8_gradient_does_not_depend_on_the_size_of_the_loss(bert, scale):
    model = trained_encoder(bert, precision="int8")
    (toy_loss(model(FEW)) * scale).backward()
    found = torch.cat([each.grad.flatten() for each in model.parameters()])
    assert torch.equal(found / scale, gradients(model, FEW))


def test_the_graph_holds_only_tokens_and_updates_and_outlives_the_model(bert):
    model, saved = trained_encoder(bert), []
    ids, offsets, _, updates, _ = given = arguments(model)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        out = torch.ops.fastfs.encoder(*given)
    assert [each.shape for each in saved] == [ids.shape, offsets.shape, updates.shape]
    del model
    gc.collect()
    out[:, 0].sum().backward()
    assert updates.grad.any()


def test_a_signal_ends_a_long_backward_pass(wide):
    model, count = trained_encoder(wide, precision="float32"), 100_000  # minutes of work
    ids, offsets = torch.full((count * 100,), 7), torch.arange(count + 1) * 100
    given = torch.ones(count, model.dim), ids, offsets, *arguments(model)[2:]
    torch.set_num_threads(2)
    previous, began = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt), torch.no_grad():
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            torch.ops.fastfs.encoder_backward(*given)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - began < 10
    assert gradients(model, ["a"]).isfinite().all()


def test_arrays_that_would_be_misread_are_refused(bert):
    model = trained_encoder(bert)
    ids, offsets, skipped, updates, _ = arguments(model)
    engine, grad = model.base.model.engine, torch.ones(len(FEW), model.dim)
    for wrong_grad, wrong_updates in [
        (grad[1:], updates),
        (grad.double(), updates),
        (grad, updates[:, 1:]),
        (grad, updates[:0]),
        (grad, updates.double()),
    ]:
        with pytest.raises(ValueError, match=r"wrong shape|needs updates"):
            engine.backward(wrong_grad, ids, offsets, skipped, wrong_updates)
    with pytest.raises(ValueError, match="an encoder that trains"):
        NativeModel(bert, "float32").engine.backward(grad, ids, offsets, skipped, updates)
