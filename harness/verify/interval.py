"""The stale rate's 95% interval."""

from scipy.special import gammaincinv


def stale_rate_interval(stale: int, squares: int, largest: int, reads: int, writes: int) -> tuple[float, float]:
    """Episodes are the independent events, so the stale reads are a sum of Poisson counts weighted by episode size.

    This is the gamma interval for such a sum; `squares` is the sum of the squared sizes. Its upper end allows for one
    more episode. Sizes have a long tail, so that one is twice the largest seen, or twice what lasts until the next
    write if that is more. The second rule also keeps the upper end from falling when the first stale read is added.
    """
    unseen = 2 * max(largest, 1 + reads / max(1, writes))

    def quantile(share: float, mean: float, variance: float) -> float:
        return float(gammaincinv(mean**2 / variance, share)) * variance / mean / reads

    lower = quantile(0.025, stale, squares) if stale else 0.0
    return lower, min(1.0, quantile(0.975, stale + unseen, squares + unseen**2))
