"""Figures as people read them. One that was not observed is a dash, never 0."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

UNOBSERVED = "-"


def _digits(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):.10f}".rstrip("0").rstrip(".")


def number(value: float | None) -> str:
    return UNOBSERVED if value is None else _digits(value)


def percent(share: float | None) -> str:
    if share is None:
        return UNOBSERVED
    return ">99.9%" if 0.999 < share < 1 else f"{_digits(share * 100)}%"


def milliseconds(value: float | None) -> str:
    if value is None:
        return UNOBSERVED
    return f"{_digits(value / 1000)} s" if value >= 1000 else f"{_digits(round(value, 3))} ms"


def size(value: float | None) -> str:
    if value is None:
        return UNOBSERVED
    scale, unit = next((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")) if value >= s or s == 1)
    return f"{_digits(value / scale)} {unit}"


def interval(bounds: list[float] | None) -> str:
    if bounds is None:
        return UNOBSERVED
    low = float(Context(2, ROUND_FLOOR).create_decimal(f"{bounds[0]:.9g}"))
    high = float(Context(2, ROUND_CEILING).create_decimal(f"{bounds[1]:.9g}"))
    return f"under {percent(high)}" if not low else f"{percent(low)[:-1]}-{percent(high)}"


def traffic(settings: dict[str, Any]) -> str:
    total = sum(settings["mix"].values())
    mix = ", ".join(f"{percent(weight / total)} {kind}" for kind, weight in settings["mix"].items() if weight)
    rate = "as fast as answered" if settings["rate"] == "max" else f"{number(settings['rate'])} ops/s"
    return (
        f"{settings['duration']}, {rate} ({mix}), {settings['users']:,} users, {settings['keys']:,} keys "
        f"(Zipf {settings['skew']:g}), TTL {settings['ttl']}"
    )


def options(summary: dict[str, Any]) -> str:
    return ", ".join(f"{k} {v}" for each in summary["options"].values() for k, v in each.items() if v is not None)


def fault(review: dict[str, Any]) -> str:
    if review["status"] != "fired":
        return f"{review['kind']}: {review['status']}"
    firings = review["firings"]
    times = ", ".join(f"{firing['start_s']:.1f}" for firing in firings[:6]) + (", ..." if len(firings) > 6 else "")
    hit = ", ".join(
        f"{count:,} {what.removesuffix('s') if count == 1 else what}" for what, count in review["hit"].items()
    )
    after = [firing["stale_after_ms"] for firing in firings if firing["stale_after_ms"] is not None]
    bound = "at least" if any(firing["stale_at_the_end"] for firing in firings) else "up to"
    outlasted = f"; its staleness lasted {bound} {milliseconds(max(after))} after it" if any(after) else ""
    return f"{review['kind']} at {times} s hit {hit}" + (outlasted or ("; nothing stale after it" if after else ""))
