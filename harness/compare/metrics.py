"""The figures in which runs are compared, and how much of a change matters in each."""

from dataclasses import dataclass

from harness.results import words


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
