"""Means and intervals over episodes."""

import math

from torch import Tensor


def ci95(values: Tensor) -> float:
    """Half the width of Student's 95% interval for the mean of independent values; NaN for one."""
    from scipy.special import stdtrit

    count = len(values)
    if count < 2:
        return math.nan
    return float(stdtrit(count - 1, 0.975) * values.double().std().item() / math.sqrt(count))
