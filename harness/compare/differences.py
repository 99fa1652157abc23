"""Whether two groups of runs differ."""

from harness.compare.metrics import METRICS, STALENESS, Metric
from harness.compare.pooling import Repeats
from harness.compare.student import p_value

ALPHA = 0.01  # one-sided
# The gate's least steps allow for a noisy runner. Side by side, a second round trip should show.
_FINE_STEP = 0.1


def worse(group: Repeats, other: Repeats, metric: Metric, step_scale: float = 1) -> bool:
    """Whether the data shows that `group` does worse than `other`, by enough to matter."""
    if metric.higher_is_better:
        group, other = other, group
    high, low = group.typical(metric.path), other.typical(metric.path)
    if high is None or low is None or high <= low * metric.least_ratio or high - low <= metric.least_step * step_scale:
        return False
    if metric is STALENESS:
        above, below = group.interval(metric.path), other.interval(metric.path)
        return bool(above and below and above[0] > below[1])
    highs, lows = group.values(metric.path), other.values(metric.path)
    if min(len(highs), len(lows)) < 2:
        return min(highs) > max(lows) * metric.gross_ratio and high - low > metric.least_step
    return p_value(highs, lows, floor=metric.least_step * step_scale / 10 or 1e-9) < ALPHA


def may_be_staler(group: Repeats, other: Repeats) -> bool:
    """Its whole interval lies well above the other's rate, though the other's own interval may reach it."""
    interval, rate = group.interval(STALENESS.path), other.typical(STALENESS.path)
    return bool(interval and rate is not None and interval[0] > rate * STALENESS.least_ratio)


def beats(group: Repeats, other: Repeats) -> bool:
    """Shown to be better in something, and no worse by more than the least effect in anything."""

    def looks_worse(metric: Metric) -> bool:
        ours, theirs = group.typical(metric.path), other.typical(metric.path)
        if ours is None or theirs is None:
            return ours is None and theirs is not None
        high, low = (theirs, ours) if metric.higher_is_better else (ours, theirs)
        return high > low * metric.least_ratio and high - low > metric.least_step * _FINE_STEP

    return not any(map(looks_worse, METRICS)) and any(worse(other, group, metric, _FINE_STEP) for metric in METRICS)
