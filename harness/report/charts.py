"""What the report's charts show. A chart that would say nothing is left out."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness.compare import metrics
from harness.compare.metrics import STALENESS, Metric
from harness.compare.pooling import Repeats
from harness.compare.repeats import Table
from harness.report import scales
from harness.report.canvas import Canvas, Pen
from harness.report.columns import OLDEST, TableColumn
from harness.report.sweeps import Sweep
from harness.results import words

FEW_READS = 30
_COSTS = (metrics.READ_P50, metrics.READ_P99, metrics.WRITE_P50, metrics.WRITE_P99, metrics.DB_LOAD, metrics.MEMORY)
_SWEPT = (OLDEST, *map(TableColumn.of, (metrics.DB_LOAD, metrics.READ_P99, metrics.THROUGHPUT, metrics.MEMORY)))
_FAULT_COLOURS = ("#cf222e", "#57606a", "#8250df", "#9a6700", "#0969da", "#1a7f37")

Drawn = dict[Pen, Repeats]
Points = Sequence[tuple[float, float | None]]


@dataclass
class Panel:
    """Charts that share a legend."""

    pens: list[Pen]
    charts: list[Canvas]
    shades: dict[str, str] = field(default_factory=dict)  # kind of fault: colour


class Pens(dict[str, Pen]):
    """A label keeps its pen through the whole page."""

    def __missing__(self, label: str) -> Pen:
        return self.setdefault(label, Pen(len(self), label))


def drawable(group: Repeats) -> bool:
    """A wrong value is not a stale one, so a strategy that returns them would look fresh."""
    return bool(group.valid_runs) and not group.total("violations.wrong_value")


def of_table(table: Table, pens: Pens) -> dict[str, Panel]:
    drawn = {pens[group.label]: group for group in table.groups if drawable(group)}
    if not drawn:
        return {}
    faults = _fault_spans(drawn.values())
    shades = {kind: _FAULT_COLOURS[place % len(_FAULT_COLOURS)] for place, kind in enumerate(faults)}
    timelines = list(_over_time(drawn))
    for canvas in timelines:
        for kind, spans in faults.items():
            canvas.shade(spans, shades[kind])
    panels = {
        "costs": Panel(list(drawn), [canvas for metric in _COSTS for canvas in _against(drawn, metric)]),
        "distributions": Panel(list(drawn), [*_since_write(drawn), *_percentiles(drawn)]),
        "over_time": Panel(list(drawn), timelines, shades),
    }
    return {name: panel for name, panel in panels.items() if panel.charts}


def _stale_scale(groups: Iterable[Repeats]) -> scales.Scale:
    """It spans the rates and the tops of their intervals. A bottom may lie decades lower; it runs off the axis."""
    values = [
        value
        for group in groups
        if (interval := group.interval(STALENESS.path))
        for value in (group.typical(STALENESS.path), interval[1])
    ]
    return scales.fit(STALENESS.label, values, words.percent)


def _whisker(canvas: Canvas, pen: Pen, x: float, group: Repeats, lane: float = 0.5) -> None:
    if interval := group.interval(STALENESS.path):
        low, high = (canvas.y.place(bound, lane) for bound in interval)
        if canvas.y.zero_band and interval[0]:
            low = max(low, canvas.y.zero_band[1])
        canvas.draw(pen, [x, x], [low, high], _stale_tip(group), marker="", linewidth=1.2, alpha=0.5, zorder=1)


def _stale_tip(group: Repeats) -> str:
    return f"{words.percent(group.typical(STALENESS.path))} stale ({words.interval(group.interval(STALENESS.path))})"


def _against(drawn: Drawn, metric: Metric) -> Iterator[Canvas]:
    costs = {
        pen: cost
        for pen, group in drawn.items()
        if (cost := group.typical(metric.path)) is not None and group.values(STALENESS.path)
    }
    if len(costs) < 2:
        return
    canvas = Canvas(scales.fit(metric.label, costs.values(), metric.show), _stale_scale(drawn.values()))
    fresh = sorted((pen for pen in costs if not drawn[pen].typical(STALENESS.path)), key=costs.__getitem__)
    for pen, cost in costs.items():
        group, x = drawn[pen], canvas.x.place(cost)
        lane = fresh.index(pen) % 3 / 2 if pen in fresh and len(fresh) > 1 else 0.5
        _whisker(canvas, pen, x, group, lane)
        y = canvas.y.place(group.typical(STALENESS.path), lane)
        tip = f"{_stale_tip(group)}, {metric.label} {metric.show(cost)}"
        canvas.draw(pen, [x], [y], tip, markersize=9, markeredgewidth=0.6, markeredgecolor="white")
    yield canvas


def _since_write(drawn: Drawn) -> Iterator[Canvas]:
    bins = {pen: _pooled_bins(group) for pen, group in drawn.items()}
    every = [each for found in bins.values() for each in found]
    if not any(rate for _, rate, _ in every):
        return
    canvas = Canvas(
        scales.logarithmic("time since the key's last write", [ms for ms, _, _ in every], words.milliseconds),
        scales.fit_lines(
            "chance of a stale read", [[each[1] for each in line] for line in bins.values()], words.percent
        ),
    )
    for pen, found in bins.items():
        places = [(canvas.x.place(ms), canvas.y.place(rate), reads >= FEW_READS) for ms, rate, reads in found]
        canvas.draw(pen, [x for x, _, _ in places], [y if enough else math.nan for _, y, enough in places])
        if few := [(x, y) for x, y, enough in places if not enough]:
            hollow = {"linestyle": "", "markerfacecolor": "none", "markeredgewidth": 0.8}
            canvas.draw(pen, [x for x, _ in few], [y for _, y in few], f"under {FEW_READS} reads", **hollow)
    yield canvas


def _pooled_bins(group: Repeats) -> list[tuple[float, float, int]]:
    """The middle in ms, the stale rate and the reads of each bin that had reads, over all repeats."""
    counts: dict[float, tuple[int, int]] = {}
    for curve in (run.curves.since_write for run in group.valid_runs if run.curves):
        ends = curve.up_to_ms
        for start, end, reads, stale in zip([ends[0] / 3, *ends], ends, curve.reads, curve.stale, strict=False):
            before = counts.get(middle := math.sqrt(start * end), (0, 0))
            counts[middle] = (before[0] + reads, before[1] + stale)
    return [(ms, stale / reads, reads) for ms, (reads, stale) in sorted(counts.items()) if reads]


def _percentiles(drawn: Drawn) -> Iterator[Canvas]:
    names = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9", "max": "max"}
    for kind in ("read", "write"):
        lines = {
            pen: [(place, group.typical(f"latency_ms.{kind}.{name}")) for place, name in enumerate(names)]
            for pen, group in drawn.items()
        }
        if any(values := [value for points in lines.values() for _, value in points]):
            x = scales.ordinal("percentile", list(names.values()))
            yield _lines(Canvas(x, scales.fit(f"{kind} latency", values, words.milliseconds)), lines)


def _over_time(drawn: Drawn) -> Iterator[Canvas]:
    curves = {pen: found for pen, group in drawn.items() if (found := group.valid_runs[0].curves)}
    seconds = next(iter(drawn.values())).first.settings.duration.total_seconds()
    x = scales.linear("time in the measured window", seconds, lambda value: f"{words.number(value)} s")

    def series(name: str) -> dict[Pen, Points]:
        over_time = {pen: each.over_time for pen, each in curves.items()}
        return {pen: list(zip(each.seconds, getattr(each, name), strict=True)) for pen, each in over_time.items()}

    # The series counts keys under the run's prefix, so it is a false 0 where the run's total is not observed.
    memory = {pen: each.memory for pen, each in curves.items() if drawn[pen].values(metrics.MEMORY.path)}
    for title, show, lines in (
        (STALENESS.label, words.percent, series("stale_rate")),
        ("operations/s", words.number, series("ops_per_second")),
        ("errors/s", words.number, series("errors_per_second")),
        (metrics.MEMORY.label, words.size, memory),
    ):
        values = [[value for _, value in points] for points in lines.values()]
        if any(map(any, values)):
            yield _lines(Canvas(x, scales.fit_lines(title, values, show)), lines)


def _lines(canvas: Canvas, lines: Mapping[Pen, Points]) -> Canvas:
    for pen, points in lines.items():
        ys = [canvas.y.place(value) for _, value in points]
        # A few marks name the line; a point between two gaps has no line and needs its own.
        every, beside = len(ys) // 6 + 1, [math.nan, *ys, math.nan]
        marked = [
            place
            for place in range(len(ys))
            if place % every == pen.number % every or (math.isnan(beside[place]) and math.isnan(beside[place + 2]))
        ]
        canvas.draw(pen, [at for at, _ in points], ys, markevery=marked)
    return canvas


def _fault_spans(groups: Iterable[Repeats]) -> dict[str, list[tuple[float, float]]]:
    """When each kind of fault was on in any of the runs that are drawn over time."""
    found: dict[str, list[tuple[float, float]]] = {}
    for kind, start, end in sorted(
        (review.kind, firing.start_s, firing.end_s)
        for group in groups
        for review in group.valid_runs[0].faults
        for firing in review.firings
    ):
        spans = found.setdefault(kind, [])
        if spans and start <= spans[-1][1] + 0.01:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return found


def of_sweep(sweep: Sweep, pens: Pens) -> Panel:
    values = sweep.values
    x = scales.ordinal(sweep.key.rpartition(".")[2] if len(sweep.key) > 40 else sweep.key, values)
    curves = [
        (
            pens[curve.label],
            [group if (group := curve.points.get(value)) and drawable(group) else None for value in values],
        )
        for curve in sweep.curves.values()
    ]
    levels = [(pens[group.label], group) for group in sweep.unaffected if drawable(group)]
    groups = [group for _, points in curves for group in points if group] + [group for _, group in levels]
    # Strategies stand a little apart at each value, or their intervals would hide each other.
    shifts = [((place + 0.5) / len(curves) - 0.5) * min(0.3, 0.06 * len(curves)) for place in range(len(curves))]

    def chart(y: scales.Scale, read: Callable[[Repeats], float | None]) -> Canvas:
        canvas = Canvas(x, y)
        for (pen, points), shift in zip(curves, shifts, strict=True):
            ys = [y.place(read(group) if group else None) for group in points]
            canvas.draw(pen, [place + shift for place in range(len(values))], ys, markersize=7)
        for pen, group in levels:
            ends = [x.limits[0] + 0.1, x.limits[1] - 0.1]
            canvas.draw(pen, ends, [y.place(read(group))] * 2, "does not have this option", linestyle="--")
        return canvas

    charts = []
    if any(group.values(STALENESS.path) for group in groups):
        charts.append(stale := chart(_stale_scale(groups), lambda group: group.typical(STALENESS.path)))
        for (pen, points), shift in zip(curves, shifts, strict=True):
            for place, group in enumerate(points):
                if group:
                    _whisker(stale, pen, place + shift, group)
        for pen, group in levels:
            _whisker(stale, pen, x.limits[1] - 0.1, group)
    for column in _SWEPT:
        if any(figures := [column.value(group) for group in groups]):
            charts.append(chart(scales.fit(column.label, figures, column.show), column.value))
    return Panel([pen for pen, _ in (*curves, *levels)], charts)
