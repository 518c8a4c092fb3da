"""A workload makes the user's own call, and its plain PyTorch forms give the same answers."""

from dataclasses import replace

import pytest
import torch

import fastfs
from fastfs.profiling.data import TARGETS, RandomData, Shape, target_named
from fastfs.profiling.ops import relative_error
from fastfs.profiling.workloads import WORKLOADS

SMALL = Shape(batch=2, way=3, shot=5, query=4, width=32, length=3, hidden=4, words=30, rows=10)
DRAWING = ("draw", "episodes")  # their forms draw other episodes; the benchmarks check those


def workload(target, **sizes):
    return WORKLOADS[target](
        RandomData(replace(SMALL, **sizes), torch.float32, torch.device("cpu"), 0)
    )


@pytest.mark.parametrize("name", fastfs.ops.__all__)
def test_an_op_is_called_by_its_public_name(name, monkeypatch):
    calls, function = [], getattr(fastfs.ops, name)
    monkeypatch.setattr(fastfs.ops, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    workload(target_named(name)).call(False)()
    assert len(calls) == 1


@pytest.mark.parametrize("name", fastfs.nn.__all__)
def test_a_module_is_called_as_a_module(name):
    work, calls = workload(target_named(name)), []
    assert type(work.inputs[0]) is getattr(fastfs.nn, name)
    work.inputs[0].register_forward_hook(lambda *_: calls.append(name))
    work.call(False)()
    assert calls == [name]


def test_every_workload_has_a_shape():
    assert set(TARGETS) - set(WORKLOADS) == {"signatures", "encoder", "hice"}


@pytest.mark.parametrize("width", [32, 8])  # ridge's dual system, and its primal
@pytest.mark.parametrize("target", [name for name in WORKLOADS if name not in DRAWING])
def test_the_plain_forms_give_the_same_answers(target, width):
    work = workload(target, width=width)
    for backward in [False, True][: 1 + bool(work.learned and work.forms)]:
        wanted, forms = work.call(backward)(), work.plain_calls(backward)
        assert forms
        for name, form in forms.items():
            if work.forms:
                assert relative_error(form(), wanted) < 1e-4, name
            else:  # an iterative head's logits may differ by a constant for each query
                chances = [(logits.softmax(2),) for (logits,) in (form(), wanted)]
                limit = 0.05 if "logistic" in target.lower() else 1e-3  # which stops by other rules
                assert relative_error(*chances) < limit, name
