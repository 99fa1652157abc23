"""How long each operation took, as a user of its own would have seen it.

A user makes one operation at a time, so one may have to wait for the one before. That queue comes from the number of
users and is not counted. But when the whole system stands still, most operations are queued ones, and leaving their
wait out would hide the stall. So the wait does count for as long as nobody else was served either.
"""

import numpy as np

from harness.model.kinds import WRITE
from harness.model.versioned import Column
from harness.results.records import NEVER_STARTED, NO_LOAD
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
    for alike in (history.is_read & ~loaded, history.is_read & loaded, history.op == WRITE):
        if len(rows := np.flatnonzero(alike & (queued > 0))):
            due = history.due_ns[rows]
            served = _next_served(history.start_ns[alike & started], history.end_ns[alike & started], due)
            latency[rows] = np.maximum(latency[rows], served - due)
    return latency


def _next_served(start: Column, end: Column, moments: Column) -> Column:
    """For each moment, the earliest end among the last few operations to start before it and all that start later."""
    order = np.argsort(start)
    earliest_end_from = np.minimum.accumulate(end[order][::-1])[::-1]
    return earliest_end_from[np.maximum(np.searchsorted(start[order], moments) - _WITNESSES, 0)]
