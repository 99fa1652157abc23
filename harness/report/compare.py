"""Pooling repeats, and deciding whether two groups of runs differ."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median, variance
from typing import Any

from scipy.special import stdtr, stdtrit

from harness.report import words
from harness.store.folder import Summary
from harness.thresholds import figure
from harness.verify.interval import stale_rate_interval

ALPHA = 0.01  # one-sided


@dataclass(frozen=True)
class Metric:
    label: str
    path: str
    show: Callable[[float | None], str]
    least_ratio: float  # a smaller change is no difference, however certain
    least_step: float  # nor is one below this, in the figure's unit
    gross_ratio: float  # with a single run a side there is no test, and only this much counts
    higher_is_better: bool = False


STALENESS = Metric("stale rate", "stale.rate", words.percent, 1.2, 0, 1.2)
ERRORS = Metric("errors", "ops.error_rate", words.percent, 1.2, 0.001, 1.5)
READ_P50 = Metric("read p50", "latency_ms.read.p50", words.milliseconds, 1.3, 0.25, 3)
READ_P99 = Metric("read p99", "latency_ms.read.p99", words.milliseconds, 1.5, 10, 3)
WRITE_P50 = Metric("write p50", "latency_ms.write.p50", words.milliseconds, 1.3, 0.6, 3)
WRITE_P99 = Metric("write p99", "latency_ms.write.p99", words.milliseconds, 1.5, 15, 3)
THROUGHPUT = Metric("operations/s", "ops.per_second", words.number, 1.1, 0, 1.6, higher_is_better=True)
DB_LOAD = Metric("database queries/op", "load.db_queries_per_op", words.number, 1.1, 0.01, 1.25)
MEMORY = Metric("Redis memory", "memory.cache_bytes", words.size, 1.15, 10_000, 1.4)
METRICS = (STALENESS, ERRORS, READ_P50, READ_P99, WRITE_P50, WRITE_P99, THROUGHPUT, DB_LOAD, MEMORY)
# The gate's least steps allow for a noisy runner. Side by side, a second round trip should show.
_FINE_STEP = 0.1


@dataclass(eq=False)
class Group:
    """The repeats of one strategy, with the same options, on one workload."""

    runs: list[Summary]
    label: str = ""
    unbeaten: bool = False

    @property
    def first(self) -> Summary:
        return self.runs[0]

    @cached_property
    def valid_runs(self) -> list[Summary]:
        return [run for run in self.runs if run["valid"]]

    def values(self, path: str) -> list[float]:
        return [value for run in self.valid_runs if (value := figure(run, path)) is not None]

    def total(self, path: str) -> float | None:
        return sum(values) if (values := self.values(path)) else None

    def most(self, path: str) -> float | None:
        return max(self.values(path), default=None)

    def typical(self, path: str) -> float | None:
        """The median of the repeats; for the stale rate, the rate over all their reads."""
        if not (values := self.values(path)):
            return None
        if path == STALENESS.path:
            return sum(self.values("stale.reads")) / sum(self.values("ops.reads"))
        return median(values)

    def interval(self, path: str) -> list[float] | None:
        """95%: for the stale rate from the pooled episodes, for the rest from two or more repeats."""
        values = self.values(path)
        if path == STALENESS.path and values:
            stale, squares, reads, writes = (
                int(sum(self.values(each)))
                for each in ("stale.reads", "stale.episode_squares", "ops.reads", "ops.writes")
            )
            # Runs on one seed meet the same operations and stalls, so together they count as one.
            copies = -(-len(self.valid_runs) // len({run["seed"] for run in self.valid_runs}))
            largest = int(max(self.values("stale.largest_episode")))
            return stale_rate_interval(stale, squares * copies, largest * copies, reads, writes // copies)
        if len(values) < 2:
            return None
        half = float(stdtrit(len(values) - 1, 0.975)) * math.sqrt(variance(values) / len(values))
        return [max(0, fmean(values) - half), fmean(values) + half]

    @property
    def breaches(self) -> list[str]:
        return list(dict.fromkeys(breach for run in self.runs for breach in breaches(run)))

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for run in self.runs for problem in run["problems"]))


@dataclass(eq=False)
class Table:
    """Groups that met the same traffic and failures, and so can be compared."""

    title: str
    groups: list[Group] = field(default_factory=list)

    @property
    def measured(self) -> list[Group]:
        return [group for group in self.groups if group.valid_runs]


def raised(run: Summary) -> int:
    return sum(error["count"] for error in run["errors"] if not error["injected"] and not error["timeout"])


def breaches(run: Summary) -> list[str]:
    """What a run broke: promises, thresholds, and the unspoken promise to return the right value."""
    found = [f"broke its promise: {each['text']}" for each in run["promises"] if each["status"] == "broken"]
    if run["promises"] and (count := raised(run)):
        found.append(f"raised {count:,} errors that nothing injected, so its promise is unproven")
    if wrong := run["violations"]["wrong_value"]:
        found.append(f"returned {wrong:,} wrong values")
    for each in run["thresholds"]:
        if not each["held"]:
            value = "was not observed" if each["value"] is None else f"is {each['value']:.6g}"
            found.append(f"broke a threshold: {each['figure']} {value}, and must be {each['rule']}")
    return found


def worse(group: Group, other: Group, metric: Metric, step_scale: float = 1) -> bool:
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
    return _p_value(highs, lows, floor=metric.least_step * step_scale / 10 or 1e-9) < ALPHA


def _p_value(highs: Sequence[float], lows: Sequence[float], floor: float) -> float:
    """Student's t-test on logarithms: noise grows with the figure, and on that scale the sides vary alike."""
    high, low = ([math.log(value + floor) for value in side] for side in (highs, lows))
    freedom = len(high) + len(low) - 2
    pooled = ((len(high) - 1) * variance(high) + (len(low) - 1) * variance(low)) / freedom
    error = math.sqrt(pooled * (1 / len(high) + 1 / len(low)))
    return float(stdtr(freedom, -(fmean(high) - fmean(low)) / error)) if error else 0


def beats(group: Group, other: Group) -> bool:
    """Shown to be better in something, and no worse by more than the least effect in anything."""

    def looks_worse(metric: Metric) -> bool:
        ours, theirs = group.typical(metric.path), other.typical(metric.path)
        if ours is None or theirs is None:
            return ours is None and theirs is not None
        high, low = (theirs, ours) if metric.higher_is_better else (ours, theirs)
        return high > low * metric.least_ratio and high - low > metric.least_step * _FINE_STEP

    return not any(map(looks_worse, METRICS)) and any(worse(other, group, metric, _FINE_STEP) for metric in METRICS)


def _split(runs: Iterable[Summary], *keys: str) -> list[list[Summary]]:
    parts: dict[str, list[Summary]] = {}
    for run in runs:
        parts.setdefault(json.dumps([run[key] for key in keys], sort_keys=True), []).append(run)
    return list(parts.values())


def _numbered(things: Sequence[Any], attribute: str) -> None:
    """Tell apart things of one name, such as a workload before and after it was edited."""
    names = [getattr(thing, attribute) for thing in things]
    for place, (thing, name) in enumerate(zip(things, names, strict=True)):
        if names.count(name) > 1:
            setattr(thing, attribute, f"{name} ({names[: place + 1].count(name)})")


def tables(runs: Sequence[Summary]) -> list[Table]:
    result = []
    for same_traffic in _split(sorted(runs, key=lambda run: run["repeat"]), "workload", "settings"):
        first = same_traffic[0]
        swept = [
            f"{key}={value}" for key, value in first["sweep"].items() if not key.startswith(("strategies.", "seed"))
        ]
        groups = [Group(_distinct(part)) for part in _split(same_traffic, "strategy", "code", "options")]
        table = Table(" ".join([first["workload"], *swept]), groups)
        for group in groups:
            group.label = _label(group, groups)
        _numbered(groups, "label")
        right = [group for group in table.measured if not group.total("violations.wrong_value")]
        for group in right:
            group.unbeaten = not any(beats(other, group) for other in right)
        result.append(table)
    _numbered(result, "title")
    return result


def _distinct(runs: list[Summary]) -> list[Summary]:
    """A copy of a run is not a repeat."""
    return [copies[0] for copies in _split(runs, "started", "seed", "sweep", "ops", "latency_ms")]


def _label(group: Group, groups: Sequence[Group]) -> str:
    """The strategy, and the options in which it differs from its namesakes."""
    name = group.first["strategy"]
    namesakes = [other.first["options"] for other in groups if other.first["strategy"] == name]
    differing = [
        f"{key}={value}"
        for owner, options in group.first["options"].items()
        for key, value in options.items()
        if any(other.get(owner, options).get(key) != value for other in namesakes)
    ]
    return " ".join([name, *differing])


def warnings(runs: Sequence[Summary]) -> list[str]:
    found = []
    if len(_split(runs, "machine")) > 1:
        found.append("These runs come from different machines, so their latency and throughput do not compare.")
    if len(_split([run for run in runs if run["valid"]], "versions")) > 1:
        found.append("These runs used different versions of the servers or libraries.")
    return found
