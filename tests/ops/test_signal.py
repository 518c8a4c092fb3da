from itertools import pairwise

import pytest
import torch
from oracles import TOLERANCE, assert_near, assert_refused, offsets_of, trials

from fastfs.ops.signal.function import token_signal


def oracle(table, ids, offsets, probes, entropy):
    spans = zip(probes.double(), pairwise(offsets.tolist()), strict=True)
    scores = torch.cat([table.double()[ids[a:b]] @ probe.T for probe, (a, b) in spans])
    if entropy:
        return 1 / (scores.softmax(1) * -scores.log_softmax(1)).sum(1).clamp(min=0.01)
    return scores.abs().amax(1)


def problem(lengths, width=9, classes=5, rows=30):
    probes = torch.randn(len(lengths), classes, width) / width**0.5
    return (
        torch.randn(rows, width),
        torch.randint(rows, (sum(lengths),)),
        offsets_of(lengths),
        probes,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("entropy", [False, True])
def test_any_shape_agrees_with_float64(device, entropy, dtype):
    for rng in trials(20):
        lengths = [rng.choice([0, 1, 17, 300]) for _ in range(rng.randint(1, 4))]
        sizes = rng.choice([1, 20, 300]), rng.choice([1, 2, 5, 6, 20, 50]), rng.choice([3, 900])
        table, ids, offsets, probes = given = problem(lengths, *sizes)
        moved = table.to(device, dtype), ids.to(device), offsets.to(device), probes.to(device)
        assert_near(
            token_signal(*moved, entropy=entropy), oracle(*given, entropy), TOLERANCE[dtype]
        )


def test_long_episodes_of_words_that_collide(cpu_kernels):
    given = problem([70_000, 5], width=2, rows=100_000)
    assert_near(token_signal(*given), oracle(*given, False))


def test_a_decisive_word_has_a_finite_signal(device):
    table, ids, offsets, probes = (t.to(device) for t in problem([8]))
    assert token_signal(table * 1e5, ids, offsets, probes, entropy=True).tolist() == [100] * 8


@pytest.mark.parametrize("entropy", [False, True])
def test_nan_stays_in_its_episode_and_spare_tokens_get_zero(device, entropy):
    table, ids, offsets, probes = (t.to(device) for t in problem([2, 3, 4]))
    probes[1, 2, 0], ids[5:] = torch.nan, -1
    signal = token_signal(table, ids, offsets[:-1], probes[:-1], entropy=entropy)
    assert signal.isnan().tolist() == [False] * 2 + [True] * 3 + [False] * 4
    assert not signal[5:].any()


def test_bad_ids_and_offsets_are_never_read(device):
    table, ids, offsets, probes = (t.to(device) for t in problem([3, 4]))
    assert_refused(lambda: token_signal(table, ids + 30, offsets, probes), device)
    assert_refused(lambda: token_signal(table, ids, offsets * 2, probes), device)
