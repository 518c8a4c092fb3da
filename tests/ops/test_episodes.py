import oracles
import pytest
import torch
from oracles import trials

import fastfs
from fastfs.ops.episodes.function import score_episodes


def oracle(features, sampler, count, head, lam):
    batch = sampler.sample(3, count)
    x, z = features.double()[batch.support], features.double()[batch.query]
    way, shot = sampler.way, sampler.shot
    if head == "ridge":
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("head", ["ridge", "prototype", "nearest"])
def test_scoring_class_by_class_gives_each_episode_the_same_accuracy(cpu_kernels, head, dtype):
    """Many episodes of rows that overflow the cache go by class, and a few go one by one."""
    labels = torch.randperm(3000) % 5
    features = torch.randn(3000, 200) + torch.randn(5, 200)[labels] / 5
    features[7, 3] = torch.nan
    sampler = fastfs.EpisodeSampler(labels, way=3, shot=2, query=21)

    def scored(start, count):
        return score_episodes(features.to(dtype), *sampler.draw_arguments(start, count), head, 9.0)

    together, apart = scored(5, 200), torch.cat([scored(start, 50) for start in (5, 55, 105, 155)])
    assert 0 < together.isnan().sum() < 20
    torch.testing.assert_close(together, apart, rtol=0, atol=0, equal_nan=True)
