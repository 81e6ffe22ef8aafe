"""Means of a few repeats, with Student's intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """One repeat gives a mean and no bounds."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def compute_interval(values: Sequence[float], comparisons: int = 1) -> Interval:
    """mean ± q·SD/√n, with the sample SD and Student's q for n − 1 degrees of freedom.

    Args:
        comparisons: widens the interval by Bonferroni's rule, so that this many all hold at once.
    """
    mean = float(np.mean(values))
    count = len(values)
    if count < 2:
        return Interval(mean, None, None)
    quantile = stdtrit(count - 1, 1 - (1 - CONFIDENCE) / (2 * comparisons))
    margin = float(quantile * np.std(values, ddof=1) / np.sqrt(count))
    return Interval(mean, mean - margin, mean + margin)
