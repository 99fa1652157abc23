"""The stale rate's 95% interval."""

from scipy.special import gammaincinv


def stale_rate_interval(stale: int, squares: int, largest: int, reads: int, writes: int) -> list[float]:
    """Episodes are the independent events, so the stale reads are a sum of Poisson counts weighted by episode size.

    This is the gamma interval for such a sum; `squares` is the sum of the squared sizes. With no episode, each write
    was a chance for one that would have spoilt its share of the reads, and the rule of three gives the bound.
    """
    if not stale:
        return [0.0, min(1.0, 3 / max(1, min(reads, writes)))]

    def quantile(share: float, mean: int, variance: int) -> float:
        return float(gammaincinv(mean**2 / variance, share)) * variance / mean / reads

    return [quantile(0.025, stale, squares), min(1.0, quantile(0.975, stale + largest, squares + largest**2))]
