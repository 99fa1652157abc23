"""Where a figure lies on an axis. Charts draw on plain axes and place values themselves, so that 0 has a place too."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

Show = Callable[[float], str]
_STEPS = 5
_LOG_ABOVE = 25  # greatest value over least


@dataclass(frozen=True)
class Scale:
    title: str
    ticks: dict[float, str]
    limits: tuple[float, float]
    log: bool = False
    zero_band: tuple[float, float] | None = None  # a strip beside a log scale, for the values that are exactly 0

    def place(self, value: float | None, lane: float = 0.5) -> float:
        """A value that was not observed leaves a gap. `lane`, from 0 to 1, keeps marks in the zero band apart."""
        if value is None:
            return math.nan
        if self.zero_band and not value:
            low, high = self.zero_band
            return low + (high - low) * (0.2 + 0.6 * lane)
        return math.log10(value) if self.log else value


def fit(title: str, values: Iterable[float | None], show: Show) -> Scale:
    """Linear from 0, so that small differences look small, unless that would flatten the lesser values."""
    seen = [value for value in values if value is not None]
    positive = [value for value in seen if value > 0]
    if positive and max(positive) > _LOG_ABOVE * min(positive):
        return logarithmic(title, seen, show)
    return linear(title, max(positive, default=0), show)


def fit_lines(title: str, lines: Sequence[Sequence[float | None]], show: Show) -> Scale:
    """The peaks decide: a log scale is for telling lines apart, and would blow up the dips of a single one."""
    seen = [[value for value in line if value is not None] for line in lines]
    by_peaks = fit(title, [max(line, default=0) for line in seen], show)
    return logarithmic(title, [value for line in seen for value in line], show) if by_peaks.log else by_peaks


def linear(title: str, top: float, show: Show) -> Scale:
    if not top:
        return Scale(title, {0: show(0)}, (-0.05, 1))
    ticks = [float(tick) for tick in MaxNLocator(_STEPS, steps=[1, 2, 5, 10]).tick_values(0, top)]
    end = top * 1.08
    return Scale(title, {tick: show(tick) for tick in ticks if 0 <= tick <= end}, (-0.04 * end, end))


def logarithmic(title: str, values: Sequence[float], show: Show) -> Scale:
    powers = [math.log10(value) for value in values if value > 0]
    low, high = math.floor(min(powers)), max(*powers, math.floor(min(powers)) + 1)
    margin = (high - low) * 0.05
    decades = range(low, math.floor(high + margin) + 1)
    ticks: dict[float, str] = {power: show(10.0**power) for power in decades[:: math.ceil(len(decades) / (_STEPS + 1))]}
    title = f"{title} (log scale)"
    if len(powers) == len(values):
        return Scale(title, ticks, (low - margin, high + margin), log=True)
    band = (low - 6 * margin, low - 1.5 * margin)
    return Scale(title, ticks | {sum(band) / 2: "0"}, (band[0], high + margin), log=True, zero_band=band)


def ordinal(title: str, labels: Sequence[str]) -> Scale:
    """Labels at 0, 1, 2 and so on; as many of them as fit."""
    labels = [label if len(label) <= 14 else f"{label[:6]}…{label[-7:]}" for label in labels]
    every = math.ceil(sum(len(label) + 1 for label in labels) / 44)
    return Scale(title, dict(list(enumerate(labels))[::every]), (-0.4, len(labels) - 0.6))
