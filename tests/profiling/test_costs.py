"""The counts, against torch's own counter and against sums small enough to do by hand."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fastfs.profiling import costs
from fastfs.profiling.data import Shape

ONE_DOCUMENT_EACH = Shape(batch=2, way=1, shot=1, query=0, width=10)
IDS, OFFSETS = torch.tensor([7, 7, 3, 7, 5]), torch.tensor([0, 3, 5])


def test_ridge_reads_and_writes_each_tensor_once():
    cost = costs.ridge(Shape(batch=3), 4, backward=False)
    assert cost.bytes == cost.working_set == 3 * 4 * (25 * 300 + 25 * 5 + 125 * 300 + 125 * 5)


@pytest.mark.parametrize(("shot", "width"), [(5, 300), (60, 25)])
def test_ridge_counts_the_smaller_system(shot, width):
    cost = costs.ridge(Shape(batch=1, shot=shot, width=width), 4, backward=False)
    gram, factor, solves = 25 * 26 * 300, 25**3 // 3, 2 * 25 * 25 * 5
    assert cost.flops == gram + factor + solves + 2 * (5 * shot + 125) * width * 5


def test_a_row_counts_once_in_each_episode_that_uses_it():
    cost = costs.pool(ONE_DOCUMENT_EACH, 4, False, IDS, OFFSETS)
    assert cost.flops == 2 * 5 * 10
    assert cost.bytes - cost.working_set == 40  # both episodes read word 7
    assert costs.signal(ONE_DOCUMENT_EACH, 4, IDS, OFFSETS).flops == 2 * 4 * 10


@pytest.mark.parametrize("backward", [False, True])
def test_bilstm_counts_the_products_that_torch_counts(backward):
    h, x = 3, torch.ones(4, 2)
    w_ih, w_hh, v = (torch.ones(s, requires_grad=True) for s in [(4 * h, 2), (4 * h, h), (1, h)])
    with FlopCounterMode(display=False) as counter:
        total, state = 0, None
        for token in x:
            gates = token[None] @ w_ih.T + (0 if state is None else state @ w_hh.T)
            state = gates[:, :h].tanh()
            total = total + state @ v.T
        if backward:
            total.backward()
    shape = Shape(batch=1, way=1, shot=1, query=0, hidden=h)
    assert costs.bilstm(shape, 4, backward, x).flops == 2 * counter.get_total_flops()


@pytest.mark.parametrize("backward", [False, True])
def test_attention_counts_the_products_that_torch_counts(backward):
    q = torch.ones(2, 5, 3, requires_grad=True)  # two heads of one document
    with FlopCounterMode(display=False) as counter:
        total = ((q @ q.mT).softmax(-1) @ q).sum()
        if backward:
            total.backward()
    cost = costs.attention(q.transpose(0, 1), backward, torch.tensor([0, 5]))
    assert cost.flops == counter.get_total_flops()


def test_the_working_set_of_many_episodes_is_their_pool():
    row = 300 * 4 + 8
    assert costs.episodes(Shape(batch=1), 4).working_set == 150 * row
    assert costs.episodes(Shape(batch=4096), 4).working_set == 16 * 900 * row
