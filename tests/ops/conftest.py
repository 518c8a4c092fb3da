import pytest
import torch

import fastfs
from fastfs.ops import backends, native

ISAS = [f"cpu-{isa}" for isa in native.extension.available_isas()] if native.extension else []


def use(name):
    """Run under the kernels `name`, and yield the device that their tensors belong on."""
    if name.startswith("cpu-"):
        before = native.extension.current_isa()
        native.extension.set_isa(name.removeprefix("cpu-"))
        with fastfs.backend("native"):
            yield torch.device("cpu")
        native.extension.set_isa(before)
        return
    if reason := backends.why_unavailable(name):
        pytest.skip(reason)
    with fastfs.backend(name):
        yield torch.device("cuda" if name == "triton" and not backends._interpreting() else "cpu")


@pytest.fixture(params=["reference", *ISAS, "triton"])
def device(request):
    """Every backend in turn: the op tests are one suite."""
    torch.manual_seed(0)
    yield from use(request.param)


@pytest.fixture(params=[*ISAS, "triton"])
def kernels(request):
    """Every backend but the reference."""
    yield from use(request.param)


@pytest.fixture(params=ISAS)
def cpu_kernels(request):
    torch.manual_seed(0)
    yield from use(request.param)
