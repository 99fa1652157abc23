"""The figures in the HTML report's tables, and how each is pooled over repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from harness.compare import metrics
from harness.compare.pooling import Repeats
from harness.results import words
from harness.results.words import milliseconds, number, percent, size


@dataclass(frozen=True)
class TableColumn:
    label: str
    path: str
    show: words.Show
    pool: Callable[[Repeats, str], float | None] = Repeats.typical

    @classmethod
    def of(cls, metric: metrics.Metric) -> Self:
        return cls(metric.label, metric.path, metric.show)

    def value(self, group: Repeats) -> float | None:
        return self.pool(group, self.path)

    def text(self, group: Repeats) -> str:
        if self.path == "stale.age_ms.max":
            return group.oldest
        cut_short = self.path.startswith("feed.lag_ms") and group.total("feed.waiting")
        return f"at least {self.show(self.value(group))}" if cut_short else self.show(self.value(group))

    def interval(self, group: Repeats) -> str:
        bounds = group.interval(self.path) if self.pool is Repeats.typical else None
        if not bounds:
            return ""
        if self.path == metrics.STALENESS.path:
            return words.interval(bounds)
        low, high = (self.show(min(bound, 1) if self.show is percent else bound) for bound in bounds)
        unit = high.lstrip("0123456789.,")
        return "" if low == high else f"{low.removesuffix(unit) if low.lstrip('0123456789.,') == unit else low}-{high}"


OLDEST = TableColumn("oldest stale read", "stale.age_ms.max", milliseconds, Repeats.most)
MAIN = (
    TableColumn.of(metrics.STALENESS),
    OLDEST,
    *(TableColumn.of(metric) for metric in metrics.METRICS if metric is not metrics.STALENESS),
)
MORE = (
    TableColumn("reads", "ops.reads", number, Repeats.total),
    TableColumn("stale reads", "stale.reads", number, Repeats.total),
    TableColumn("episodes", "stale.episodes", number, Repeats.total),
    TableColumn("median age", "stale.age_ms.p50", milliseconds),
    TableColumn("behind", "behind.rate", percent),
    TableColumn("missed own write", "violations.read_your_writes", number, Repeats.total),
    TableColumn("went back in time", "violations.monotonic_reads", number, Repeats.total),
    TableColumn("wrong values", "violations.wrong_value", number, Repeats.total),
    TableColumn("hit ratio", "hit_ratio", percent),
    TableColumn("Redis commands/op", "load.cache_commands_per_op", number),
    TableColumn("memory overhead", "memory.overhead_bytes", size),
    TableColumn("pending timers", "memory.pending_timers", number),
    TableColumn("queued rows", "memory.table_rows", number),
    TableColumn("retained WAL", "memory.retained_wal_bytes", size),
    TableColumn("feed lag p99", "feed.lag_ms.p99", milliseconds),
)
