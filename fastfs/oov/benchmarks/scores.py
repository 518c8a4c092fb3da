"""Scores with bootstrap intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 1000


@dataclass(frozen=True)
class Score:
    """A statistic, and its value on each resample of the items.

    Every method meets the same resamples, so the difference of two scores is a paired one.
    """

    value: float
    resampled: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, statistic: Callable[[np.ndarray], Any] = np.mean) -> "Score":
        """Bootstrap `statistic` over `items`, which has a row for each word, trial or sentence."""
        draws = np.random.default_rng(0).integers(0, len(items), (RESAMPLES, len(items)))
        resampled = np.array([statistic(items[draw]) for draw in draws], dtype=np.float64)
        return cls(float(statistic(items)), resampled)

    def __sub__(self, other: "Score") -> "Score":
        return Score(self.value - other.value, self.resampled - other.resampled)

    @property
    def interval(self) -> tuple[float, float]:
        """The central 95% of the resamples."""
        low, high = np.quantile(self.resampled, [0.025, 0.975])
        return float(low), float(high)

    def __str__(self) -> str:
        low, high = self.interval
        digits = 0 if abs(self.value) >= 2 else 3  # ranks, or fractions
        return f"{self.value:.{digits}f} ±{(high - low) / 2:.{digits}f}"


def spearman(pairs: np.ndarray) -> float:
    """The rank correlation of the two columns of `pairs`; 0 if either is constant."""
    from scipy.stats import rankdata

    ranks = rankdata(pairs, axis=0)
    ranks -= ranks.mean(0)
    scale = np.linalg.norm(ranks, axis=0).prod()
    return float(ranks[:, 0] @ ranks[:, 1] / scale) if scale else 0.0


def markdown_table(rows: Mapping[str, Mapping[str, Any]], heading: str = "Method") -> str:
    """`rows[method][column]` in aligned columns; a missing cell is a dash."""
    from fastfs.rendering import aligned

    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [[name, *(str(row.get(c, "-")) for c in columns)] for name, row in rows.items()]
    return aligned([heading, *columns], cells) + "\n"
