import pytest
import torch

from fastfs.ops.encoder import cpu
from fastfs.ops.native import extension


@pytest.fixture(autouse=True)
def restored():
    isa, threads = extension.current_isa(), torch.get_num_threads()
    yield
    extension.set_isa(isa)
    torch.set_num_threads(threads)
    cpu.int8_multiplier.cache_clear()
