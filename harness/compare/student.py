"""Student's t statistics for a few repeats."""

from collections.abc import Sequence
from math import log, sqrt
from statistics import fmean, stdev, variance

from scipy.special import stdtrit


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the mean of two or more values, which cannot be negative."""
    half = float(stdtrit(len(values) - 1, 0.975)) * sqrt(variance(values) / len(values))
    return max(0, fmean(values) - half), fmean(values) + half


def p_value(highs: Sequence[float], lows: Sequence[float], floor: float) -> float:
    """The one-sided t-test of `highs` above `lows`. `floor` is added to each value, since 0 has no logarithm.

    It is made on logarithms: noise grows with the figure, and on that scale the sides vary alike.

    >>> round(p_value([20, 22, 25], [10, 12, 11], floor=0), 5)
    0.00053

    Figures that never vary differ for certain, or not at all:

    >>> p_value([2, 2], [1, 1], floor=0), p_value([1, 1], [1, 1], floor=0)
    (0.0, 1.0)
    """
    high, low = ([log(value + floor) for value in side] for side in (highs, lows))
    if not stdev(high) and not stdev(low):
        return 0.0 if high[0] > low[0] else 1.0
    from scipy.stats import ttest_ind_from_stats  # slow to import, and most checks never get this far

    # From the moments, since ttest_ind warns if one side does not vary.
    sides = (fmean(high), stdev(high), len(high), fmean(low), stdev(low), len(low))
    return float(ttest_ind_from_stats(*sides, alternative="greater").pvalue)
