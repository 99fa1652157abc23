"""Figures as people read them. One that was not observed is a dash, never 0."""

from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from harness.base.units import format_duration
from harness.results.summary import FaultReview, Summary, ThresholdVerdict
from harness.workload.schema import Settings

UNOBSERVED = "-"
Show = Callable[[float | None], str]


def _digits(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):.10f}".rstrip("0").rstrip(".")


def number(value: float | None) -> str:
    return UNOBSERVED if value is None else _digits(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    if share is None:
        return UNOBSERVED
    return ">99.9%" if 0.999 < share < 1 else f"{_digits(share * 100)}%"


def milliseconds(value: float | None) -> str:
    if value is None:
        return UNOBSERVED
    return f"{_digits(value / 1000)} s" if value >= 1000 else f"{_digits(round(value, 3))} ms"


def age(value: float | None, cut_short: bool | None) -> str:
    return f"at least {milliseconds(value)}" if cut_short else milliseconds(value)


def threshold_value(threshold: ThresholdVerdict) -> str:
    if threshold.value is None:
        return "not observed"
    return f"at least {threshold.value:.6g}" if threshold.cut_short else f"{threshold.value:.6g}"


def size(value: float | None) -> str:
    if value is None:
        return UNOBSERVED
    scale, unit = next((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")) if value >= s or s == 1)
    return f"{_digits(value / scale)} {unit}"


def interval(bounds: Sequence[float] | None) -> str:
    if bounds is None:
        return UNOBSERVED
    low = float(Context(2, ROUND_FLOOR).create_decimal(f"{bounds[0]:.9g}"))
    high = float(Context(2, ROUND_CEILING).create_decimal(f"{bounds[1]:.9g}"))
    return f"under {percent(high)}" if not low else f"{percent(low)[:-1]}-{percent(high)}"


def traffic(settings: Settings) -> str:
    weights = settings.mix.model_dump()
    mix = ", ".join(f"{percent(weight / sum(weights.values()))} {kind}" for kind, weight in weights.items() if weight)
    rate = "as fast as answered" if settings.rate == "max" else f"{number(settings.rate)} ops/s"
    return (
        f"{format_duration(settings.duration)}, {rate} ({mix}), {settings.users:,} users, {settings.keys:,} keys "
        f"(Zipf {settings.skew:g}), TTL {format_duration(settings.ttl)}"
    )


def options(run: Summary) -> str:
    return ", ".join(f"{k} {v}" for each in run.options.values() for k, v in each.items() if v is not None)


def fault(review: FaultReview) -> str:
    if review.status != "fired":
        return f"{review.kind}: {review.status}"
    firings = review.firings
    times = ", ".join(f"{firing.start_s:.1f}" for firing in firings[:6]) + (", ..." if len(firings) > 6 else "")
    hit = ", ".join(f"{count:,} {what.removesuffix('s') if count == 1 else what}" for what, count in review.hit.items())
    parts = [f"{review.kind} at {times} s hit {hit}"]
    unknown = any(firing.stale_reads is None for firing in firings)
    if caused := sum(firing.stale_reads or 0 for firing in firings):
        parts.append(f"it caused {'at least ' if unknown else ''}{counted(caused, 'stale read')}")
    elif unknown:
        parts.append("how many stale reads it caused is not known")
    after = [firing.stale_after_ms for firing in firings if firing.stale_after_ms is not None]
    if any(after):
        bound = "at least" if unknown or any(firing.stale_at_the_end for firing in firings) else "up to"
        parts.append(f"its staleness lasted {bound} {milliseconds(max(after))} after it")
    elif after and not unknown:
        parts.append("it left nothing stale after it")
    return "; ".join(parts)
