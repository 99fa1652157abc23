"""Pooling repeats, and deciding whether two groups of runs differ."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median, variance
from typing import Any

from pydantic_core import to_jsonable_python
from scipy.special import stdtr, stdtrit

from harness.results import code, words
from harness.results.summary import PromiseVerdict, Summary, ThresholdVerdict
from harness.verify.interval import stale_rate_interval

ALPHA = 0.01  # one-sided
MAX_TIMEOUT_SHARE = 0.01
_WORST_FIRST = ["broken", "unproven", "not applicable", "held"]


@dataclass(frozen=True)
class Metric:
    label: str
    path: str
    show: words.Show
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
class Repeats:
    """The repeats of one strategy, with the same options, on one workload."""

    runs: list[Summary]
    label: str = ""
    unbeaten: bool = False

    @property
    def first(self) -> Summary:
        return self.runs[0]

    @cached_property
    def settings(self) -> str:
        return self.first.settings.model_dump_json()

    @cached_property
    def valid_runs(self) -> list[Summary]:
        return [run for run in self.runs if run.valid]

    def values(self, path: str) -> list[float]:
        return [value for run in self.valid_runs if (value := run.figure(path)) is not None]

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

    def interval(self, path: str) -> tuple[float, float] | None:
        """95%: for the stale rate from the pooled episodes, for the rest from two or more repeats."""
        values = self.values(path)
        if path == STALENESS.path and values:
            stale, squares, reads, writes = (
                int(sum(self.values(each)))
                for each in ("stale.reads", "stale.episode_squares", "ops.reads", "ops.writes")
            )
            # Runs on one seed meet the same operations and stalls, so together they count as one.
            copies = -(-len(self.valid_runs) // len({run.seed for run in self.valid_runs}))
            largest = int(max(self.values("stale.largest_episode")))
            return stale_rate_interval(stale, squares * copies, largest * copies, reads, writes // copies)
        if len(values) < 2:
            return None
        half = float(stdtrit(len(values) - 1, 0.975)) * math.sqrt(variance(values) / len(values))
        return max(0, fmean(values) - half), fmean(values) + half

    @property
    def oldest(self) -> str:
        """The greatest age of a stale read, in words."""
        age = self.most("stale.age_ms.max")
        runs = [run for run in self.valid_runs if run.figure("stale.age_ms.max") == age]
        return words.age(age, any(run.figure("stale.age_cut_short") for run in runs))

    @property
    def promises(self) -> dict[str, PromiseVerdict]:
        """Each promise, with its worst outcome over the valid repeats."""
        verdicts = [promise for run in self.valid_runs for promise in run.promises]
        worst_first = sorted(verdicts, key=lambda promise: _WORST_FIRST.index(promise.status))
        return {each.text: next(worst for worst in worst_first if worst.text == each.text) for each in verdicts}

    @property
    def thresholds(self) -> dict[str, list[ThresholdVerdict]]:
        found: dict[str, list[ThresholdVerdict]] = {}
        for threshold in (threshold for run in self.valid_runs for threshold in run.thresholds):
            found.setdefault(f"{threshold.figure} {threshold.rule}", []).append(threshold)
        return found

    @property
    def breaches(self) -> list[str]:
        return list(dict.fromkeys(breach for run in self.runs for breach in breaches(run)))

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for run in self.runs for problem in run.problems))


@dataclass(eq=False)
class Table:
    """Groups that met the same traffic and failures, and so can be compared."""

    title: str
    groups: list[Repeats] = field(default_factory=list)

    @property
    def measured(self) -> list[Repeats]:
        return [group for group in self.groups if group.valid_runs]


def raised(run: Summary) -> int:
    return sum(error.count for error in run.errors if not error.injected and not error.timeout)


def allows_timeouts(run: Summary) -> bool:
    """A workload that puts a limit of its own on them."""
    return any(each.figure in ("ops.timeouts", "ops.errors", "ops.error_rate") for each in run.thresholds)


def _timeout_share(run: Summary) -> float:
    ops = run.figures and run.figures.ops
    return ops.timeouts / max(1, ops.reads + ops.writes + ops.errors) if ops else 0


def breaches(run: Summary) -> list[str]:
    """What a run broke: promises, thresholds, and the unspoken promise to return the right value."""
    found = [f"broke its promise: {each.text}" for each in run.promises if each.status == "broken"]
    if run.promises and (count := raised(run)):
        found.append(f"raised {count:,} errors that nothing injected, so its promise is unproven")
    if (run.promises or run.thresholds) and _timeout_share(run) > MAX_TIMEOUT_SHARE and not allows_timeouts(run):
        found.append(f"let {words.percent(_timeout_share(run))} of the operations time out, so the rest prove little")
    if wrong := run.figure("violations.wrong_value"):
        found.append(f"returned {wrong:,} wrong values")
    for each in run.thresholds:
        if not each.held:
            found.append(f"broke a threshold: {each.figure} is {words.threshold_value(each)}, and must be {each.rule}")
    return found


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
    return _p_value(highs, lows, floor=metric.least_step * step_scale / 10 or 1e-9) < ALPHA


def _p_value(highs: Sequence[float], lows: Sequence[float], floor: float) -> float:
    """Student's t-test on logarithms: noise grows with the figure, and on that scale the sides vary alike."""
    high, low = ([math.log(value + floor) for value in side] for side in (highs, lows))
    freedom = len(high) + len(low) - 2
    pooled = ((len(high) - 1) * variance(high) + (len(low) - 1) * variance(low)) / freedom
    error = math.sqrt(pooled * (1 / len(high) + 1 / len(low)))
    return float(stdtr(freedom, -(fmean(high) - fmean(low)) / error)) if error else 0


def beats(group: Repeats, other: Repeats) -> bool:
    """Shown to be better in something, and no worse by more than the least effect in anything."""

    def looks_worse(metric: Metric) -> bool:
        ours, theirs = group.typical(metric.path), other.typical(metric.path)
        if ours is None or theirs is None:
            return ours is None and theirs is not None
        high, low = (theirs, ours) if metric.higher_is_better else (ours, theirs)
        return high > low * metric.least_ratio and high - low > metric.least_step * _FINE_STEP

    return not any(map(looks_worse, METRICS)) and any(worse(other, group, metric, _FINE_STEP) for metric in METRICS)


def split(runs: Iterable[Summary], key: Callable[[Summary], object]) -> list[list[Summary]]:
    parts: dict[str, list[Summary]] = {}
    for run in runs:
        parts.setdefault(json.dumps(to_jsonable_python(key(run)), sort_keys=True), []).append(run)
    return list(parts.values())


def _by_code(runs: Sequence[Summary]) -> list[list[Summary]]:
    """A repeat may reach a module that another did not import, and is the same code for all that."""

    def same(run: Summary, other: Summary) -> bool:
        if run.code_files.keys() == other.code_files.keys() or not (run.code_files and other.code_files):
            return run.code == other.code
        return not code.differing(run.code_files, other.code_files)

    parts: list[list[Summary]] = []
    for run in runs:
        if part := next((part for part in parts if all(same(run, other) for other in part)), None):
            part.append(run)
        else:
            parts.append([run])
    return parts


def _numbered(things: Sequence[Any], attribute: str) -> None:
    """Tell apart things of one name, such as a workload before and after it was edited."""
    names = [getattr(thing, attribute) for thing in things]
    for place, (thing, name) in enumerate(zip(things, names, strict=True)):
        if names.count(name) > 1:
            setattr(thing, attribute, f"{name} ({names[: place + 1].count(name)})")


def tables(runs: Sequence[Summary]) -> list[Table]:
    result = []
    for same_traffic in split(sorted(runs, key=lambda run: run.repeat), lambda run: (run.workload, run.settings)):
        first = same_traffic[0]
        swept = [f"{key}={value}" for key, value in first.sweep.items() if not key.startswith(("strategies.", "seed"))]
        namesakes = split(same_traffic, lambda run: (run.strategy, run.options))
        groups = [Repeats(_distinct(part)) for alike in namesakes for part in _by_code(alike)]
        table = Table(" ".join([first.workload, *swept]), groups)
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
    return [copies[0] for copies in split(runs, lambda run: (run.started, run.seed, run.sweep, run.figures))]


def _label(group: Repeats, groups: Sequence[Repeats]) -> str:
    """The strategy, and the options in which it differs from its namesakes."""
    name = group.first.strategy
    namesakes = [other.first.options for other in groups if other.first.strategy == name]
    differing = [
        f"{key}={value}"
        for owner, options in group.first.options.items()
        for key, value in options.items()
        if any(other.get(owner, options).get(key) != value for other in namesakes)
    ]
    return " ".join([name, *differing])


def warnings(runs: Sequence[Summary]) -> list[str]:
    found = []
    if len(split(runs, lambda run: run.machine)) > 1:
        found.append("These runs come from different machines, so their latency and throughput do not compare.")
    if len(split([run for run in runs if run.valid], lambda run: run.versions)) > 1:
        found.append("These runs used different versions of the servers or libraries.")
    return found
