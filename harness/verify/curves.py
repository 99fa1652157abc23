"""Distributions, and the series that the report draws."""

from typing import Any

import numpy as np

from harness.records import DAMAGED
from harness.verify.history import Column, History
from harness.verify.staleness import Verdicts

PERCENTILES = (10, 25, 50, 75, 90, 95, 99, 99.9, 100)
_NAMED = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9, "max": 100}
_SINCE_WRITE_MS = (1, 3, 10, 30, 100, 200, 300, 500, 1000, 2000, 3000, 5000, 10_000, 30_000, 100_000)
_CURVE_READS = 500_000


def percentiles(nanoseconds: Column) -> dict[float, float | None]:
    """In milliseconds, by nearest rank: each is a value that was observed."""
    ordered = np.sort(nanoseconds)
    ranks = {each: -(-len(ordered) * round(each * 10) // 1000) for each in PERCENTILES}
    return {each: round(int(ordered[rank - 1]) / 1e6, 4) if rank else None for each, rank in ranks.items()}


def named(curve: dict[float, float | None]) -> dict[str, float | None]:
    return {name: curve[each] for name, each in _NAMED.items()}


def spread(nanoseconds: Column) -> dict[str, float | None]:
    return named(percentiles(nanoseconds))


def over_time(history: History, verdicts: Verdicts, window_ns: int, duration_ns: int) -> dict[str, Any]:
    buckets = int(np.clip(duration_ns // 250_000_000, 1, 60))
    step = -(-duration_ns // buckets)

    def count(times: Column) -> Column:
        return np.bincount(np.clip((times - window_ns) // step + 1, 0, buckets + 1), minlength=buckets + 2)[1:-1]

    ok, rows = history.outcome <= DAMAGED, history.reads.row
    reads, stale = count(history.start_ns[rows]), count(history.start_ns[rows[verdicts.stale]])
    return {
        "seconds": [round((bucket + 0.5) * step / 1e9, 3) for bucket in range(buckets)],
        "ops_per_second": (count(history.end_ns[ok]) * 1e9 / step).round().tolist(),
        "errors_per_second": (count(history.end_ns[~ok]) * 1e9 / step).round(1).tolist(),
        "stale_rate": [
            round(int(old) / int(all_), 6) if all_ else None for old, all_ in zip(stale, reads, strict=True)
        ],
    }


def since_write(history: History, verdicts: Verdicts) -> dict[str, list[int]]:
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
    return {
        "up_to_ms": list(_SINCE_WRITE_MS),
        "reads": np.bincount(bucket, minlength=size)[:size].tolist(),
        "stale": np.bincount(bucket[verdicts.stale[chosen][written]], minlength=size)[:size].tolist(),
    }
