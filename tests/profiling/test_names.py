"""Traces and dashboards depend on these names."""

import pytest
import torch

import fastfs
from fastfs.profiling import measure
from fastfs.profiling.data import RandomData, Shape
from fastfs.profiling.workloads import WORKLOADS

SMALL = Shape(batch=2, query=2, width=8, length=3, hidden=4, words=30, classes=6, rows=10)
NAMES = {
    "ridge": {"fastfs::ridge", "fastfs::ridge_backward"},
    "path": {"fastfs::path", "fastfs::path_backward"},
    "pool": {"fastfs::pool", "fastfs::pool_backward"},
    "attention": {"fastfs::attention", "fastfs::attention_backward"},
    "bilstm": {"fastfs::bilstm", "fastfs::bilstm_backward"},
    "signal": {"fastfs::signal"},
    "draw": {"fastfs::draw"},
    "gather": {"fastfs::gather"},
    "episodes": {"fastfs::episodes"},
}


def call_of(op, device):
    work = WORKLOADS[op](RandomData(SMALL, torch.float32, device, 0))
    return work.call(bool(work.learned))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("op", NAMES)
def test_the_profiler_names_every_op(op, backend):
    device = torch.device("cpu")
    with fastfs.backend(backend):
        events = measure.record(call_of(op, device), device, 1).events()
    assert NAMES[op] <= {event.name for event in events}
