"""Ranks, threads, forked workers, Ctrl-C and the import."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from integration import ranks
from integration.cases import CASES, case, with_gradients
from safetensors.torch import load_file
from torch.testing import assert_close
from torch.utils.data import DataLoader

import fastfs

SAMPLER = fastfs.EpisodeSampler(torch.arange(600) % 10)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def jobs():
    """Every op with its gradients, and an evaluation that is large enough to use both threads."""
    features = torch.randn(600, 64)
    calls = [lambda given=case(name, 40): with_gradients(*given) for name in CASES]  # noqa: B008
    return [*calls, lambda: [fastfs.evaluate(features, SAMPLER, episodes=200).accuracies]]


def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    ranks.torchrun(ranks.__file__, tmp_path)
    expected = ranks.gradients(4, lambda model: model)
    assert all(gradient.any() for gradient in expected.values())
    for rank in range(2):
        assert_close(load_file(tmp_path / f"{rank}.safetensors"), expected, rtol=1e-10, atol=1e-12)


def test_python_threads_at_once(jobs, two_threads):
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda job: job(), [job for job in jobs for _ in range(8)]))
    assert_close(found, [job() for job in jobs for _ in range(8)])


def test_forked_workers_after_the_parent_has_used_the_ops(jobs, two_threads):
    expected = [job() for job in jobs]
    loader = DataLoader(
        jobs,
        batch_size=None,
        collate_fn=lambda job: [result.detach() for result in job()],
        num_workers=2,
        multiprocessing_context="fork",
        timeout=200,
    )
    assert_close(list(loader), expected)


def test_the_import_is_light_and_ctrl_c_stops_an_evaluation():
    code = """
import signal, sys, numpy, torch
before = set(sys.modules)
import fastfs
new = {name.partition(".")[0] for name in set(sys.modules) - before}
print(sorted(new - sys.stdlib_module_names), torch.cuda.is_initialized())
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit "ignore"
sampler = fastfs.EpisodeSampler(torch.arange(6000) % 100, way=50, shot=20)
fastfs.evaluate(torch.randn(6000, 999), sampler, episodes=10**7, progress=print)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as child:
        try:
            assert child.stdout.readline() == "['fastfs'] False\n"
            assert int(child.stdout.readline()) > 0
            child.send_signal(signal.SIGINT)
            _, errors = child.communicate(timeout=200)
        finally:
            child.kill()
    assert "KeyboardInterrupt" in errors
