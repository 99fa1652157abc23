"""Distributions, and the series that the report draws."""

from math import ceil

import numpy as np

from harness.model.versioned import Column
from harness.results.figures import Spread
from harness.results.records import DAMAGED
from harness.results.summary import OverTime, SinceWrite
from harness.verify.arrays import pair
from harness.verify.history import History
from harness.verify.staleness import Verdicts

PERCENTILES = (10, 25, 50, 75, 90, 95, 99, 99.9, 100)
_NAMED = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9, "max": 100}
_SINCE_WRITE_MS = (1, 3, 10, 30, 100, 200, 300, 500, 1000, 2000, 3000, 5000, 10_000, 30_000, 100_000)
_CURVE_READS = 500_000  # of more, an even sample is drawn
_SHORTEST_STEP_NS = 250_000_000
_MOST_STEPS = 60
_MICROSECOND_BITS = 37  # 38 hours


def percentiles(nanoseconds: Column) -> list[float | None]:
    """One for each of PERCENTILES, in milliseconds, by nearest rank: each is a value that was observed.

    >>> percentiles(np.array([4, 1, 3, 2]) * 1_000_000)
    [1.0, 1.0, 2.0, 3.0, 4.0, 4.0, 4.0, 4.0, 4.0]
    """
    ordered = np.sort(nanoseconds)
    # In whole thousandths: 99.9 / 100 * 1000 is a little over 999, and would be rounded up to the maximum.
    ranks = [ceil(len(ordered) * round(each * 10) / 1000) for each in PERCENTILES]
    return [round(int(ordered[rank - 1]) / 1e6, 4) if rank else None for rank in ranks]


def named(curve: list[float | None]) -> Spread:
    return Spread(**{name: curve[PERCENTILES.index(each)] for name, each in _NAMED.items()})


def spread(nanoseconds: Column) -> Spread:
    return named(percentiles(nanoseconds))


def over_time(history: History, verdicts: Verdicts, window_ns: int, duration_ns: int) -> OverTime:
    buckets = int(np.clip(duration_ns // _SHORTEST_STEP_NS, 1, _MOST_STEPS))
    step = ceil(duration_ns / buckets)

    def count(times: Column) -> Column:
        return _histogram(times, window_ns, step, buckets)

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
    elapsed_us, written = _since_last_write_us(
        commits.subject, history.end_ns[commits.row], reads.subject, history.start_ns[reads.row]
    )
    bucket = np.searchsorted(_SINCE_WRITE_MS, elapsed_us / 1000)
    size = len(_SINCE_WRITE_MS)
    return SinceWrite(
        up_to_ms=list(_SINCE_WRITE_MS),
        reads=np.bincount(bucket, minlength=size)[:size].tolist(),
        stale=np.bincount(bucket[verdicts.stale[chosen][written]], minlength=size)[:size].tolist(),
    )


def _histogram(times: Column, first: int, step: int, buckets: int) -> Column:
    """How many times fall into each step from `first` on. The rest go to a bucket at either end, which is dropped.

    >>> _histogram(np.array([99, 100, 109, 110, 120]), first=100, step=10, buckets=2).tolist()
    [2, 1]
    """
    return np.bincount(np.clip((times - first) // step + 1, 0, buckets + 1), minlength=buckets + 2)[1:-1]


def _since_last_write_us(
    write_subject: Column, write_ns: Column, read_subject: Column, read_ns: Column
) -> tuple[Column, Column]:
    """The time since the last write, for the reads that came after one of their subject; and which reads those are.

    Subject and time are paired into one sorted number, so that one binary search serves all subjects.

    >>> writes = np.array([1, 1]), np.array([2000, 5000])
    >>> elapsed, written = _since_last_write_us(*writes, np.array([1, 1, 2]), np.array([1000, 9000, 9000]))
    >>> elapsed.tolist(), written.tolist()
    ([4], [False, True, False])
    """

    def paired(subject: Column, time_ns: Column) -> Column:
        return pair(subject, np.maximum(time_ns, 0) // 1000, _MICROSECOND_BITS)

    writes = np.sort(np.append(paired(write_subject, write_ns), -1))  # so that something lies before every read
    reads = paired(read_subject, read_ns)
    previous = writes[np.searchsorted(writes, reads) - 1]
    written = previous >> _MICROSECOND_BITS == read_subject
    return (reads - previous)[written], written
