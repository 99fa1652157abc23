"""Distributions, and the series that the report draws."""

import numpy as np

from harness.model.versioned import Column
from harness.results.figures import Spread
from harness.results.records import DAMAGED
from harness.results.summary import OverTime, SinceWrite
from harness.verify.history import History
from harness.verify.staleness import Verdicts

PERCENTILES = (10, 25, 50, 75, 90, 95, 99, 99.9, 100)
_NAMED = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9, "max": 100}
_SINCE_WRITE_MS = (1, 3, 10, 30, 100, 200, 300, 500, 1000, 2000, 3000, 5000, 10_000, 30_000, 100_000)
_CURVE_READS = 500_000


def percentiles(nanoseconds: Column) -> list[float | None]:
    """One for each of PERCENTILES, in milliseconds, by nearest rank: each is a value that was observed."""
    ordered = np.sort(nanoseconds)
    ranks = [-(-len(ordered) * round(each * 10) // 1000) for each in PERCENTILES]
    return [round(int(ordered[rank - 1]) / 1e6, 4) if rank else None for rank in ranks]


def named(curve: list[float | None]) -> Spread:
    return Spread(**{name: curve[PERCENTILES.index(each)] for name, each in _NAMED.items()})


def spread(nanoseconds: Column) -> Spread:
    return named(percentiles(nanoseconds))


def over_time(history: History, verdicts: Verdicts, window_ns: int, duration_ns: int) -> OverTime:
    buckets = int(np.clip(duration_ns // 250_000_000, 1, 60))
    step = -(-duration_ns // buckets)

    def count(times: Column) -> Column:
        return np.bincount(np.clip((times - window_ns) // step + 1, 0, buckets + 1), minlength=buckets + 2)[1:-1]

    ok, rows = history.outcome <= DAMAGED, history.reads.row
    reads, stale = count(history.start_ns[rows]), count(history.start_ns[rows[verdicts.stale]])
    return OverTime(
        seconds=[round((bucket + 0.5) * step / 1e9, 3) for bucket in range(buckets)],
        ops_per_second=(count(history.end_ns[ok]) * 1e9 / step).round().tolist(),
        errors_per_second=(count(history.end_ns[~ok]) * 1e9 / step).round(1).tolist(),
        stale_rate=[round(int(old) / int(all_), 6) if all_ else None for old, all_ in zip(stale, reads, strict=True)],
    )


def since_write(history: History, verdicts: Verdicts) -> SinceWrite:
    """Measured reads and how many were stale, by the time since the last write to their key ended."""
    chosen = np.flatnonzero(history.measured[history.reads.row])
    chosen = chosen[:: len(chosen) // _CURVE_READS + 1]
    reads, commits = history.reads[chosen], history.commits

    def packed(subject: Column, times: Column) -> Column:
        return subject.astype(np.int64) << 37 | np.maximum(times, 0) // 1000

    ends = np.sort(np.append(packed(commits.subject, history.end_ns[commits.row]), -1))
    starts = packed(reads.subject, history.start_ns[reads.row])
    last_end = ends[np.searchsorted(ends, starts) - 1]
    written = last_end >> 37 == reads.subject
    bucket = np.searchsorted(_SINCE_WRITE_MS, (starts - last_end)[written] / 1000)
    size = len(_SINCE_WRITE_MS)
    return SinceWrite(
        up_to_ms=list(_SINCE_WRITE_MS),
        reads=np.bincount(bucket, minlength=size)[:size].tolist(),
        stale=np.bincount(bucket[verdicts.stale[chosen][written]], minlength=size)[:size].tolist(),
    )
