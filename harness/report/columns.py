"""The figures in the HTML report's tables, and how each is pooled over repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from harness.report import compare, words
from harness.report.compare import Group
from harness.report.words import milliseconds, number, percent, size


@dataclass(frozen=True)
class Column:
    label: str
    path: str
    show: words.Show
    pool: Callable[[Group, str], float | None] = Group.typical

    @classmethod
    def of(cls, metric: compare.Metric) -> Self:
        return cls(metric.label, metric.path, metric.show)

    def value(self, group: Group) -> float | None:
        return self.pool(group, self.path)

    def text(self, group: Group) -> str:
        if self.path == "stale.age_ms.max":
            return group.oldest
        cut_short = self.path.startswith("feed.lag_ms") and group.total("feed.waiting")
        return f"at least {self.show(self.value(group))}" if cut_short else self.show(self.value(group))

    def interval(self, group: Group) -> str:
        bounds = group.interval(self.path) if self.pool is Group.typical else None
        if not bounds:
            return ""
        if self.path == compare.STALENESS.path:
            return words.interval(bounds)
        low, high = (self.show(min(bound, 1) if self.show is percent else bound) for bound in bounds)
        unit = high.lstrip("0123456789.,")
        return "" if low == high else f"{low.removesuffix(unit) if low.lstrip('0123456789.,') == unit else low}-{high}"


OLDEST = Column("oldest stale read", "stale.age_ms.max", milliseconds, Group.most)
MAIN = (
    Column.of(compare.STALENESS),
    OLDEST,
    *(Column.of(metric) for metric in compare.METRICS if metric is not compare.STALENESS),
)
MORE = (
    Column("reads", "ops.reads", number, Group.total),
    Column("stale reads", "stale.reads", number, Group.total),
    Column("episodes", "stale.episodes", number, Group.total),
    Column("median age", "stale.age_ms.p50", milliseconds),
    Column("behind", "behind.rate", percent),
    Column("missed own write", "violations.read_your_writes", number, Group.total),
    Column("went back in time", "violations.monotonic_reads", number, Group.total),
    Column("wrong values", "violations.wrong_value", number, Group.total),
    Column("hit ratio", "hit_ratio", percent),
    Column("Redis commands/op", "load.cache_commands_per_op", number),
    Column("memory overhead", "memory.overhead_bytes", size),
    Column("pending timers", "memory.pending_timers", number),
    Column("queued rows", "memory.table_rows", number),
    Column("retained WAL", "memory.retained_wal_bytes", size),
    Column("feed lag p99", "feed.lag_ms.p99", milliseconds),
)
