import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fastfs
from fastfs.ops import backends, native, selftest


def ridge_kernel():
    return backends.describe("ridge", torch.device("cpu"), torch.float32, 25, 300, 5, 125)


def test_the_choice_nests_and_is_restored_after_an_error():
    default = ridge_kernel()
    assert default.startswith("cpu")
    with pytest.raises(KeyError), fastfs.backend("reference"):
        with fastfs.backend("native"):
            assert ridge_kernel() == default
        assert ridge_kernel() == "reference"
        raise KeyError
    assert ridge_kernel() == default


def test_an_unknown_or_unavailable_backend_raises(monkeypatch):
    with pytest.raises(ValueError, match="choose from auto"), fastfs.backend("fast"):
        pass
    monkeypatch.setattr(native, "extension", None)
    with pytest.raises(RuntimeError, match="unavailable"), fastfs.backend("native"):
        pass


def test_an_unknown_instruction_set_raises():
    with pytest.raises(ValueError, match="this machine has baseline"):
        native.extension.set_isa("avx9000")


def test_the_self_test_passes(device):
    errors = selftest.errors(backends.selected(), device)
    assert set(errors) == set(backends.OPS)
    assert all(error < selftest.TOLERANCE for error in errors.values()), errors


def test_a_block_that_ends_in_one_thread_leaves_another_threads_choice():
    began, ended = threading.Event(), threading.Event()

    def other():
        with fastfs.backend("native"):
            began.set()
            ended.wait()

    with ThreadPoolExecutor(1) as pool:
        with fastfs.backend("reference"):
            pool.submit(other)
            began.wait()
        meanwhile = backends.selected()
        ended.set()
    assert (meanwhile, backends.selected()) == ("native", "auto")


def test_a_result_names_the_kernels_that_ran():
    sampler, compiled = fastfs.EpisodeSampler(torch.arange(200) % 5), ridge_kernel()
    features = torch.randn(200, 8)
    assert fastfs.evaluate(features.half(), sampler, episodes=2).backend == compiled
    with fastfs.backend("reference"):
        assert fastfs.evaluate(features, sampler, episodes=2).backend == "reference"

    def too_large_for_the_kernel(batch):
        return fastfs.ops.kernel_ridge_solve(
            torch.eye(125), features[batch.query][..., :5], [1.0] * 40
        )[0]

    mixed = fastfs.evaluate(too_large_for_the_kernel, sampler, episodes=2)
    assert mixed.backend == f"{compiled} and reference"
