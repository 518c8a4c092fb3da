"""FlopCounterMode counts the ops, against sums small enough to do by hand."""

import subprocess
import sys

import pytest
import torch
from oracles import lstm_weights, offsets_of
from torch.utils.flop_counter import FlopCounterMode

import fastfs
from fastfs import ops
from fastfs.ops.heads import function as heads
from fastfs.ops.product import product
from fastfs.ops.signal.function import token_signal


def counted(function, *inputs):
    """Of the forward pass, and of the backward pass for the first input."""
    inputs = [inputs[0].clone().requires_grad_(), *inputs[1:]]
    with FlopCounterMode(display=False) as counter:
        out = function(*inputs)
        forward = counter.get_total_flops()
        if out.requires_grad:
            out.sum().backward()
    return forward, counter.get_total_flops() - forward


def test_a_product_counts_as_pytorchs_does():
    inputs = torch.ones(2, 3, 4), torch.ones(2, 4, 5)
    assert counted(product, *inputs) == counted(torch.bmm, *inputs) == (240, 240)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_ridge_counts_the_same_on_every_backend(backend):
    inputs = torch.randn(2, 3, 10), torch.ones(2, 3, 2), torch.ones(2, 4, 10)
    gram, factor, solves, by_row = 3 * 4 * 10, 9, 2 * 9 * 2, 2 * 10 * 2
    with fastfs.backend(backend):
        forward, backward = counted(ops.ridge_predict, *inputs)
    assert forward == 2 * (gram + factor + solves + (3 + 4) * by_row)
    assert backward == 2 * (solves + (4 + 4 * 3) * by_row)


def test_the_modules_count_their_ops():
    support, labels, query = torch.randn(2, 3, 10), torch.tensor([0, 1, 1]), torch.ones(2, 4, 10)
    ridge = counted(ops.ridge_predict, support, torch.ones(2, 3, 2), query)
    assert counted(fastfs.nn.RidgeHead(), support, labels, query) == ridge
    pair = 2 * 2 * 4 * 10  # one point of each episode, with every query
    assert counted(fastfs.nn.PrototypeHead(), support, labels, query) == (2 * pair + 60, 4 * pair)
    assert counted(fastfs.nn.NearestNeighborHead(), support, labels, query) == (3 * pair, 4 * pair)
    assert counted(fastfs.nn.AttentionPool(10), support) == (4 * 60, 8 * 60)
    gram, inverse, predictions = 3 * 4 * 10, 18, 2 * 9 * 2
    expected = gram + inverse + predictions, 2 * inverse + 3 * predictions + 2 * 9 * 10
    assert counted(ops.ridge_loo, support[0], torch.ones(3, 2)) == expected


def test_a_path_counts_each_penalty():
    loo = lambda kernel: ops.kernel_ridge_loo(kernel, torch.ones(3, 2), [1.0, 2.0, 3.0])  # noqa: E731
    assert counted(loo, torch.eye(3)) == (3 * (9 + 36 + 9), 6 * (9 + 36 + 9))


def test_ragged_ops_count_their_tokens():
    x, offsets = torch.ones(7, 10), offsets_of([3, 4])
    assert counted(ops.attention_pool, x, torch.ones(7), offsets) == (140, 140)
    assert counted(token_signal, x, torch.arange(7), offsets, torch.ones(2, 5, 10)) == (700, 0)
    heads, pairs = x.view(7, 2, 5), 9 + 16
    assert counted(ops.ragged_attention, heads, heads, heads, offsets) == (40 * pairs, 80 * pairs)
    direct, recurrent, scoring = 2 * 7 * 2 * 12 * 10, 2 * 5 * 2 * 12 * 3, 2 * 7 * 6
    forward = direct + recurrent + scoring
    assert counted(ops.bilstm_score, x, offsets, *lstm_weights(10, 3)) == (forward, 2 * forward)


def test_fused_evaluation_counts_its_episodes():
    sampler = fastfs.EpisodeSampler(torch.arange(40) % 4, way=3, shot=2, query=5)
    with FlopCounterMode(display=False) as counter:
        fastfs.evaluate(torch.randn(40, 8), sampler, episodes=7, head="nearest")
    assert counter.get_total_flops() == 7 * 2 * 15 * 6 * 8


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_the_fused_heads_count_their_steps(backend):
    members = torch.eye(3, dtype=torch.bool).repeat(2, 2, 1)  # 2 episodes, 6 rows, 3 classes
    episodes = torch.randn(2, 6, 10), members, torch.randn(2, 4, 10), torch.ones(2, 4).bool()

    def each(head, *settings):
        with fastfs.backend(backend), FlopCounterMode(display=False) as counter:
            head(*episodes, *settings)
        return counter.get_total_flops() / 2

    by_row = 2 * 3 * 10
    assert each(heads.logistic, 1.0, 7, 0.0) == 6 * 7 * 10 + 7 * 2 * 3 * 36 + 10 * by_row
    assert each(heads.soft_kmeans, True, True, 7, 1.0, 0.0) == (10 + 7 * 2 * 4) * by_row
    settings = None, True, True, False, 7, 1.0, 0.1, 1.0, 1.0, 1.0
    assert each(heads.tim, *settings) == (10 + 7 * 2 * 10) * by_row


@pytest.mark.slow
def test_the_counter_may_be_imported_later_and_is_not_loaded_before():
    program = """
import sys, torch, fastfs
assert "triton" not in sys.modules
from torch.utils.flop_counter import flop_registry
assert torch.ops.fastfs.ridge in flop_registry
"""
    subprocess.run([sys.executable, "-c", program], check=True)
