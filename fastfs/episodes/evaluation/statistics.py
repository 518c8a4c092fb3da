"""Means and 95% intervals over episodes, training seeds and class splits."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_EPISODES_A_CHUNK = 2**18  # keeps the float64 copies small


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A mean, how far to trust it, and where its variation comes from. NaN where unknown."""

    mean: float
    ci95: float  # half the width, for new episodes and, where there are several, seeds and splits
    ci95_episodes: float  # for new episodes alone, with these seeds and splits
    sd_episodes: float  # of one episode about its run's mean
    sd_seeds: float  # of one training seed's true mean about its split's
    sd_splits: float  # of one class split's true mean
    unsolved: int  # episodes left out because some seed's result is NaN
    ci95_rows: float = math.nan  # `ci95`, widened for new rows of the test classes


class _Split(NamedTuple):
    mean: float
    ci95: float
    ci95_episodes: float
    error: float  # the variance of `mean`
    episodes: float  # the variance of one episode
    seeds: float  # the variance of one seed, which chance can make negative
    unsolved: int


def ci95(values: Tensor) -> float:
    """Half the width of Student's 95% interval for the mean of independent values; NaN for one."""
    count = len(values)
    return _half_width(values.double().var().item(), count) if count > 1 else math.nan


def estimate(
    values: Tensor, row_gaps: Tensor | None = None, influences: Tensor | None = None
) -> Estimate:
    """Estimate the mean of accuracies, or of their differences, [splits, seeds, episodes].

    A split's seeds share its episodes, and splits are independent. The means of several splits
    hold every source of variation, so Student's interval over them is the whole interval.
    What new rows add comes from each run's `row_gaps` [splits, seeds, resamples], or else from
    each split's `influences` [splits, 2, rows].
    """
    splits = [_one_split(grid) for grid in values]
    count, means = len(splits), torch.tensor([split.mean for split in splits], dtype=torch.float64)
    between = means.var().item() if count > 1 else math.nan
    wide = _half_width(between, count) if count > 1 else splits[0].ci95
    narrow = math.hypot(*(split.ci95_episodes for split in splits)) / count
    return Estimate(
        mean=means.mean().item(),
        ci95=wide,
        ci95_episodes=narrow,
        ci95_rows=math.hypot(wide, of_rows(row_gaps, influences, narrow)),
        sd_episodes=_root(split.episodes for split in splits),
        sd_seeds=_root(split.seeds for split in splits),
        sd_splits=_root(between - split.error for split in splits),
        unsolved=sum(split.unsolved for split in splits),
    )


def _one_split(grid: Tensor) -> _Split:
    """Two-way analysis of variance, with seeds and episodes both random."""
    seeds, episodes = len(grid), 0
    # Sums of each seed's values and their squares, and of the squared means over seeds.
    sums, squares, shared = grid.new_zeros(seeds, dtype=torch.float64), 0.0, 0.0
    for chunk in grid.split(_EPISODES_A_CHUNK, 1):
        solved = chunk[:, ~chunk.isnan().any(0)].double()
        episodes += solved.shape[1]
        sums += solved.sum(1)
        squares += solved.square().sum().item()
        shared += solved.mean(0).square().sum().item()
    by_seed, unsolved = sums / episodes, grid.shape[1] - episodes
    mean = by_seed.mean().item()
    if episodes < 2:
        return _Split(mean, math.nan, math.nan, math.nan, math.nan, math.nan, unsolved)
    by_episode = max(shared - episodes * mean**2, 0) / (episodes - 1)  # of the means over seeds
    within = max(squares - episodes * by_seed.square().sum().item(), 0) / (seeds * (episodes - 1))
    narrow = _half_width(by_episode, episodes)
    if seeds == 1:
        return _Split(mean, narrow, narrow, by_episode / episodes, within, math.nan, unsolved)
    # How one seed differs from the others on one episode is in both means' variances.
    interaction = max(within - by_episode, 0) * seeds / (seeds - 1)
    common, across = max(by_episode - interaction / seeds, 0), by_seed.var().item()
    # Each part keeps its own degrees of freedom (Banerjee 1961), which errs on the wide side.
    wide = math.hypot(_half_width(across, seeds), _half_width(common, episodes))
    error, of_seed = across / seeds + common / episodes, across - interaction / episodes
    return _Split(mean, max(wide, narrow), narrow, error, within, of_seed, unsolved)


def of_rows(gaps: Tensor | None, influences: Tensor | None, of_episodes: float) -> float:
    """What the rows add to an interval's half width, in quadrature. NaN if that is unknown."""
    if gaps is not None:
        return _from_gaps(gaps, of_episodes)
    return math.nan if influences is None else _from_influences(influences)


def _from_influences(influences: Tensor) -> float:
    """The rows' variance is the sum of their squared influences, which two estimates' products
    give without bias. Splits share the rows, so their influences are averaged first.

    That sum is itself uncertain where rows or episodes are few, so its standard error is added.
    """
    products = influences.double().mean(0).prod(0)
    variance = products.sum().clamp(min=0) + products.norm()
    return statistics.NormalDist().inv_cdf(0.975) * variance.sqrt().item()


def _from_gaps(gaps: Tensor, of_episodes: float) -> float:
    """Two disjoint halves of the rows, with half the episodes each, have independent means of twice
    the whole's variance. Half their difference thus has the whole's variance, about a known mean
    of zero. Seeds and splits share the halves, so their gaps are averaged first.
    """
    count = gaps.shape[2]
    variance = gaps.double().mean((0, 1)).square().mean().item()
    both = _half_width(variance * (count + 1), count + 1)  # with `count` degrees of freedom
    return _root([both**2 - of_episodes**2])


def _half_width(variance: float, count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975) * math.sqrt(variance / count))


def _root(variances: Iterable[float]) -> float:
    variance = statistics.fmean(variances)
    return 0.0 if variance < 0 else math.sqrt(variance)
