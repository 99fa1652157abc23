"""How long each operation took, as a user of its own would have seen it.

A user makes one operation at a time, so one may have to wait for the one before. That queue comes from the number of
users and is not counted. But when the whole system stands still, most operations are queued ones, and leaving their
wait out would hide the stall. So the wait does count for as long as nobody else was served either.
"""

import numpy as np

from harness.model.kinds import WRITE
from harness.model.versioned import Column
from harness.results.records import NEVER_STARTED, NO_LOAD
from harness.verify.arrays import min_from_here_on
from harness.verify.history import History

# Others that were under way when an operation fell due. So many do not all stall by chance.
_WITNESSES = 5


def queued_ns(history: History) -> Column:
    """The wait behind the user's previous operation."""
    waited = history.start_ns - history.due_ns - history.lag_ns
    waited[history.outcome == NEVER_STARTED] = 0
    return waited


def latency_ns(history: History) -> Column:
    queued = queued_ns(history)
    latency = history.end_ns - history.due_ns - queued
    loaded, started = history.source != NO_LOAD, history.outcome != NEVER_STARTED
    # A database that stands still holds up misses and writes, while hits go on.
    hits, misses, writes = history.is_read & ~loaded, history.is_read & loaded, history.op == WRITE
    for alike in (hits, misses, writes):
        if len(rows := np.flatnonzero(alike & (queued > 0))):
            due = history.due_ns[rows]
            served = _next_served(history.start_ns[alike & started], history.end_ns[alike & started], due)
            latency[rows] = np.maximum(latency[rows], served - due)
    return latency


def _next_served(start: Column, end: Column, moments: Column) -> Column:
    """For each moment, the earliest end among the last few operations to start before it and all that start later.

    Ten operations start at 0 to 9. If only the last stalls, others are served at once; if all do, nobody is until 500.

    >>> start, moment = np.arange(10), np.array([10])
    >>> _next_served(start, np.append(start[:-1] + 1, 500), moment).tolist()
    [6]
    >>> _next_served(start, np.full(10, 500), moment).tolist()
    [500]
    """
    by_start = np.argsort(start)
    earliest_end = min_from_here_on(end[by_start])
    first_witness = np.maximum(np.searchsorted(start[by_start], moments) - _WITNESSES, 0)
    return earliest_end[first_witness]
