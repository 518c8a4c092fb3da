import warnings

import oracles
import pytest
import torch
from oracles import trials

import fastfs
from fastfs.ops.episodes.function import HEADS


def oracle(features, sampler, count, head, lam):
    batch = sampler.sample(3, count)
    x, z = features.double()[batch.support], features.double()[batch.query]
    way, shot = sampler.way, sampler.shot
    if head == "ridge":
        if x.shape[2] > 1000:  # the oracle's system is as wide as x, so keep only x's own span
            basis = torch.linalg.qr(x.mT).Q
            x, z = x @ basis, z @ basis
        logits = oracles.ridge(x, torch.eye(way).double().repeat_interleave(shot, 0), z, lam or 1.0)
    elif head == "prototype":
        logits = -torch.cdist(z, x.unflatten(1, (way, shot)).mean(2))
    else:
        logits = -torch.cdist(z, x).unflatten(2, (way, shot)).amin(3)
    truth = torch.arange(way).repeat_interleave(sampler.query)
    return (logits.argmax(2) == truth).float().mean(1)


def clusters(classes, size, width):
    labels = torch.randperm(classes * size) % classes
    return (torch.randn(len(labels), width) + torch.randn(classes, width)[labels] / 3), labels


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("head", ["ridge", "prototype", "nearest"])
def test_any_shape_scores_as_the_separate_steps_do(device, head, dtype):
    for rng in trials(12):
        way, shot, query = rng.choice([2, 5, 6, 21]), rng.choice([1, 5]), rng.choice([1, 7, 25])
        features, labels = clusters(way + 2, 32, rng.choice([4, 30, 130]))
        features, lam = features.to(dtype), 3.0 if head == "ridge" else None
        sampler = fastfs.EpisodeSampler(labels, way=way, shot=shot, query=query, seed=way)
        got = fastfs.evaluate(features.to(device), sampler, episodes=3, start=3, head=head, lam=lam)
        torch.testing.assert_close(got.accuracies.cpu(), oracle(features, sampler, 3, head, lam))


@pytest.mark.parametrize("head", ["ridge", "prototype", "nearest"])
def test_tied_logits_give_chance(device, head):
    sampler = fastfs.EpisodeSampler(torch.arange(60) % 6, way=4, shot=2, query=3)
    result = fastfs.evaluate(torch.zeros(60, 9, device=device), sampler, episodes=4, head=head)
    assert result.accuracies.tolist() == [0.25] * 4


@pytest.mark.parametrize("head", ["prototype", "nearest"])
def test_distances_survive_an_offset_that_all_features_share(device, head):
    features, labels = clusters(6, 12, 20)
    features, sampler = features + 300, fastfs.EpisodeSampler(labels, query=6)
    got = fastfs.evaluate(features.to(device), sampler, episodes=4, start=3, head=head)
    torch.testing.assert_close(got.accuracies.cpu(), oracle(features, sampler, 4, head, None))


@pytest.mark.parametrize("head", ["ridge", "prototype", "nearest"])
def test_only_episodes_that_meet_a_nan_are_unsolved(device, head):
    features, labels = clusters(4, 6, 10)
    features[5, 2] = torch.nan
    sampler = fastfs.EpisodeSampler(labels, way=3, shot=2, query=2)
    met = (torch.cat(sampler.sample(0, 12)[1:], 1) == 5).any(1)
    with pytest.warns(RuntimeWarning, match=f"{met.sum()} of 12 episodes could not be solved"):
        result = fastfs.evaluate(features.to(device), sampler, episodes=12, head=head)
    assert result.accuracies.isnan().tolist() == met.tolist()
    assert result.mean == pytest.approx(result.accuracies.nanmean().item())


def test_any_strides(device):
    features, labels = clusters(6, 12, 20)
    sampler = fastfs.EpisodeSampler(labels, query=6)
    want = oracle(features, sampler, 2, "ridge", None)
    features = features.to(device)
    for view in (features.T.contiguous().T, features.repeat(1, 2)[:, 20:]):
        got = fastfs.evaluate(view, sampler, episodes=2, start=3)
        torch.testing.assert_close(got.accuracies.cpu(), want)


def assert_as_one_by_one(features, sampler, count, head, lam=1.0):
    """Episodes together may be screened and fitted in lanes. Given ones are never either."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* could not be solved")
        options = {"episodes": count, "head": head, "lam": lam if head == "ridge" else None}
        want = fastfs.evaluate(features, sampler, predictions=True, **options).accuracies
        for size in (count, 3, 1):
            got = fastfs.evaluate(features, sampler, batch_size=size, **options).accuracies
            torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    return want


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("head", HEADS)
def test_no_accuracy_depends_on_how_episodes_are_grouped(cpu_kernels, head, dtype):
    for rng in trials(6):
        way, shot = rng.choice([(1, 4), (2, 8), (4, 1), (5, 5), (8, 5), (14, 3), (30, 1)])
        features, labels = clusters(way + 1, 30, rng.choice([1, 17, 64, 100]))
        sampler = fastfs.EpisodeSampler(labels, way=way, shot=shot, query=rng.choice([1, 9, 20]))
        assert_as_one_by_one(features.to(dtype), sampler, 19, head)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("way", [2, 5, 21])
def test_rows_that_overflow_the_cache_score_the_same(cpu_kernels, way, dtype):
    features, labels = clusters(22, 40, 700)
    sampler = fastfs.EpisodeSampler(labels, way=way, shot=2, query=35)
    assert_as_one_by_one(
        (features + 3 * torch.randn(880, 700)).to(dtype), sampler, 200 // way, "ridge"
    )


@pytest.mark.parametrize("way", [5, 14])
@pytest.mark.parametrize("head", HEADS)
def test_leads_that_16_bits_cannot_resolve_are_decided_in_float32(cpu_kernels, head, way):
    """Without classes to find, some of so many leads are tiny; more so beside a shared offset."""
    labels = torch.arange(way * 100) % way
    sampler = fastfs.EpisodeSampler(labels, way=way, shot=2, query=60)
    assert_as_one_by_one(torch.randn(len(labels), 50) + 6, sampler, 150, head)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("scale", [0, 1e-30, 1e-12, 1e12, 1e30, torch.inf, torch.nan])
def test_rows_of_extreme_sizes_score_the_same(cpu_kernels, head, scale):
    features, labels = clusters(6, 30, 40)
    sampler = fastfs.EpisodeSampler(labels, way=5, shot=1, query=6)
    assert_as_one_by_one(features * scale, sampler, 20, head)
    features[::45] *= scale
    assert not assert_as_one_by_one(features, sampler, 20, head).isnan().all()


def test_a_shared_offset_that_defeats_screening_changes_nothing(cpu_kernels):
    features, labels = clusters(6, 30, 40)
    assert_as_one_by_one(features + 1e4, fastfs.EpisodeSampler(labels, query=20), 40, "prototype")


def test_a_system_in_a_lane_is_solved_again_in_float64_if_it_must_be(cpu_kernels):
    features, labels = clusters(6, 12, 40)
    for label in range(3):  # twins make a system singular but for lam
        first, second = (labels == label).nonzero()[:2, 0]
        features[second] = features[first]
    sampler = fastfs.EpisodeSampler(labels, way=4, shot=5, query=5)
    got = assert_as_one_by_one(features, sampler, 23, "ridge", 1e-7)
    torch.testing.assert_close(got[3:], oracle(features, sampler, 20, "ridge", 1e-7))


@pytest.mark.parametrize(
    ("way", "shot", "width"),
    [
        (3, 43, 140),
        pytest.param(7, 9, 3000, marks=pytest.mark.slow),
        pytest.param(3, 11, 7000, marks=pytest.mark.slow),
        (7, 9, 33),
    ],
)
def test_supports_of_many_rows(cpu_kernels, way, shot, width):
    features, labels = clusters(way + 1, 60, width)
    sampler = fastfs.EpisodeSampler(labels, way=way, shot=shot, query=10)
    got = fastfs.evaluate(features, sampler, episodes=3, start=3, lam=30.0)
    torch.testing.assert_close(got.accuracies, oracle(features, sampler, 3, "ridge", 30.0))
