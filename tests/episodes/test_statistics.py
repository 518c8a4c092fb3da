import math

import pytest
import torch
from scipy import stats

from fastfs.episodes.evaluation.statistics import ci95, estimate

TRUTH = 0.6


def simulate(generator, splits, seeds, episodes, sd_splits, sd_seeds):
    """Accuracies on 25 queries, from a chance that varies by split, seed and episode."""

    def noise(*shape):
        return torch.randn(shape, generator=generator)

    chance = TRUTH + sd_splits * noise(splits, 1, 1) + sd_seeds * noise(splits, seeds, 1)
    chance = (chance + 0.07 * noise(splits, 1, episodes)).expand(splits, seeds, episodes)
    return torch.binomial(torch.full_like(chance, 25), chance.clamp(0, 1), generator=generator) / 25


# 1,000 trials measure a coverage to within 2 points, at three standard errors.
@pytest.mark.parametrize(
    ("design", "most"),
    [
        ((1, 1, 10, 0, 0), 0.97),
        ((1, 1, 300, 0, 0), 0.97),
        ((1, 3, 300, 0, 0.04), 0.98),
        ((1, 5, 100, 0, 0.01), 0.99),  # with equal parts from seeds and episodes it is wide
        ((4, 2, 50, 0.04, 0.01), 0.97),
    ],
)
def test_intervals_cover_the_truth_about_95_times_in_100(design, most):
    generator = torch.Generator().manual_seed(0)
    found = [estimate(simulate(generator, *design)) for _ in range(1000)]
    assert 0.93 <= sum(abs(each.mean - TRUTH) <= each.ci95 for each in found) / 1000 <= most
    if design[3] or design[4] > 0.02:  # the interval over episodes alone would mislead
        assert sum(abs(each.mean - TRUTH) <= each.ci95_episodes for each in found) / 1000 < 0.6


def test_the_sources_of_variation_are_told_apart():
    found = estimate(simulate(torch.Generator().manual_seed(0), 200, 4, 200, 0.04, 0.02))
    assert found.sd_splits == pytest.approx(0.04, rel=0.15)
    assert found.sd_seeds == pytest.approx(0.02, rel=0.15)
    assert found.sd_episodes == pytest.approx(math.sqrt(0.07**2 + 0.233 / 25), rel=0.02)


def test_a_million_episodes_shrink_only_their_own_part():
    noise = 0.1 * torch.randn(10**6, generator=torch.Generator().manual_seed(0))
    values = torch.tensor([0.58, 0.6, 0.62])[None, :, None] + noise
    few, many = estimate(values[..., :10_000]), estimate(values)
    assert many.ci95_episodes == pytest.approx(few.ci95_episodes / 10, rel=0.05)
    assert many.ci95 == pytest.approx(stats.t.ppf(0.975, 2) * 0.02 / 3**0.5, rel=1e-3)


def test_one_run_has_students_interval_and_identical_seeds_add_nothing():
    values = torch.rand(40, generator=torch.Generator().manual_seed(0))
    low, high = stats.ttest_1samp(values.double(), 0).confidence_interval()
    one, three = estimate(values[None, None]), estimate(values.expand(1, 3, 40))
    assert [ci95(values), one.ci95, three.ci95] == pytest.approx([(high - low) / 2] * 3)
    assert math.isnan(one.sd_seeds) and math.isnan(one.sd_splits) and three.sd_seeds == 0


def test_an_episode_unsolved_under_one_seed_is_left_out_for_all():
    found = estimate(torch.tensor([[[0.2, 0.4, math.nan], [0.4, 0.6, 1.0]]]))
    assert (found.mean, found.unsolved) == (pytest.approx(0.4), 1)
    nothing = estimate(torch.full((2, 2, 3), math.nan))
    assert math.isnan(nothing.mean) and math.isnan(nothing.ci95) and nothing.unsolved == 6
