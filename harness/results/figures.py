"""The figures of a run. Their paths here are the names of thresholds, of CSV columns and of summary.json's entries."""

from collections.abc import Iterator
from math import inf
from types import NoneType, UnionType
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, create_model

from harness.results.records import CAUSES


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, serialize_by_alias=True)


class Spread(Record):
    p50: float | None
    p90: float | None
    p99: float | None
    p999: float | None
    max: float | None


class Ops(Record):
    reads: int
    writes: int
    errors: int
    timeouts: int
    error_rate: float | None
    per_second: float
    queued: float | None  # the share that found their user still busy


_counts: dict[str, Any] = dict.fromkeys(CAUSES, (int, ...))
CauseCounts = create_model("CauseCounts", __base__=Record, **_counts)


class Stale(Record):
    reads: int
    rate: float | None
    rate_ci: tuple[float, float] | None
    episodes: int
    largest_episode: int
    episode_squares: int
    age_ms: Spread
    age_cut_short: bool | None  # the greatest age was still growing when the run ended
    age_bound_ms: float | None  # then, how far it could have grown
    outlived_ttl: int
    causes: CauseCounts


class Behind(Record):
    reads: int
    rate: float | None


class Violations(Record):
    read_your_writes: int
    monotonic_reads: int
    wrong_value: int


class Sampled(Record):
    samples: int
    cached: int | None
    behind: int | None
    stuck: int | None


class Times(Record):
    read: Spread
    write: Spread


class ServerLoad(Record):
    db_queries_per_second: float | None
    db_queries_per_op: float | None
    cache_commands_per_second: float | None
    cache_commands_per_op: float | None


class Memory(Record):
    keys: int | None
    cache_bytes: int | None
    overhead_bytes: int | None
    table_rows: int | None
    retained_wal_bytes: int | None
    evictions: int | None
    pending_timers: int | None


class FeedFigures(Record):
    events: int
    waiting: int | None
    lost: int | None
    lag_ms: Spread
    backlog_max: int


class Calls(Record):
    commands: int | None
    queries: int | None


class Serial(Record):
    miss: Calls
    hit: Calls
    write: Calls
    entry_bytes: int | None
    late_fill_sticks: int | None
    early_refill_sticks: int | None = None


class GeneratorHealth(Record):
    lag_ms: Spread
    busy: float
    loop_lag_p99_ms: float
    loop_lag_max_ms: float
    clock_doubt_ms: float


class Figures(Record):
    ops: Ops
    hit_ratio: float | None
    stale: Stale
    behind: Behind
    violations: Violations
    sampled: Sampled
    latency_ms: Times
    service_ms: Times
    load: ServerLoad
    memory: Memory
    feed: FeedFigures | None
    serial: Serial | None
    generator: GeneratorHealth

    def at(self, path: str) -> float | None:
        """The figure at a dotted path, or None if the run did not observe it."""
        found: Any = self
        for part in path.split("."):
            if found is not None:
                found = found[int(part)] if isinstance(found, tuple) else getattr(found, part)
        return found

    def ceiling(self, path: str) -> float | None:
        """The most that a figure may have come to, had the run gone on."""
        if path == "stale.age_ms.max" and self.stale.age_cut_short:
            return self.stale.age_bound_ms or inf
        if path.startswith("feed.lag_ms.") and self.feed and self.feed.waiting:
            return inf
        return self.at(path)


def _parts(record: type[BaseModel]) -> Iterator[tuple[str, Any]]:
    """Each field with its type, leaving aside that it may be null."""
    for name, field in record.model_fields.items():
        kinds = get_args(field.annotation) if isinstance(field.annotation, UnionType) else (field.annotation,)
        yield name, next(kind for kind in kinds if kind is not NoneType)


def _paths(kind: Any, path: str) -> Iterator[str]:
    if hasattr(kind, "model_fields"):
        for name, part in _parts(kind):
            yield from _paths(part, f"{path}.{name}" if path else name)
    else:
        yield from [f"{path}.{place}" for place in range(len(get_args(kind)))] or [path]


def all_null(record: type[BaseModel] = Figures) -> dict[str, Any]:
    """The shape of the figures, for a run that has none."""
    return {name: all_null(kind) if hasattr(kind, "model_fields") else None for name, kind in _parts(record)}


FIGURES = sorted(_paths(Figures, ""))
