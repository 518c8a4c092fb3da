from threading import Thread

import pytest
import torch

from fastfs import ops
from fastfs.ops.native import extension
from fastfs.profiling import stages

pytestmark = pytest.mark.skipif(extension is None, reason="the clock is in the extension")


def solve():
    return ops.ridge_solve(torch.ones(64, 25, 300), torch.ones(25, 5))


def test_the_clock_times_only_its_own_thread_while_it_runs():
    solve()
    extension.start_stage_clock()
    other = Thread(target=solve)
    other.start()
    other.join()
    assert extension.stop_stage_clock() == []
    solve()
    assert extension.stop_stage_clock() == []


def test_a_call_with_no_kernel_is_python_and_pytorch():
    parts = stages.of_op(lambda: torch.ones(9).sum(), torch.device("cpu"), 2)
    assert [part.name for part in parts] == [stages.PYTHON, stages.TORCH]
    assert all(0 < part.share < 1 for part in parts)
