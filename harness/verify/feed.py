"""What became of each write's event: it was handled, it still waited when the run ended, or it was lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.versioned import Column
from harness.results import records
from harness.results.facts import Facts
from harness.results.figures import FeedFigures
from harness.verify import curves
from harness.verify.arrays import NEVER
from harness.verify.history import History

RECONNECTING_NS = 100_000_000


@dataclass(frozen=True)
class Events:
    """One entry for each committed write that the feed should report."""

    row: Column  # in the history
    handled_ns: Column  # NEVER if it was not
    waiting: Column
    watched_until_ns: int

    @property
    def lost(self) -> Column:
        return (self.handled_ns == NEVER) & ~self.waiting

    def under_way(self, commit_ns: Column, began: int, ended: int) -> Column:
        """Which were on their way at some time in this span."""
        return ~self.lost & (commit_ns <= ended) & (self.handled_ns >= began)


class OrdinaryLag(NamedTuple):
    typical_ns: int
    longest_ns: int  # but for one event in a hundred


def follow(facts: Facts, history: History, calls: pd.DataFrame) -> Events | None:
    if not facts.has_feed or not facts.observed:
        return None
    rows = np.unique(history.commits.row)
    write_id = history.write_id[rows]
    first_delivery_ns = calls[calls.call == records.DELIVER].groupby("write_id").done_ns.min()
    handled_ns = first_delivery_ns.reindex(write_id, fill_value=NEVER).to_numpy()
    waiting = np.isin(write_id, calls.write_id[calls.call == records.WAITING]) & (handled_ns == NEVER)
    heard = waiting | (handled_ns != NEVER)
    if not all(worker.feed_heard_all for worker in facts.observed.workers):
        waiting |= _yet_to_come(history.commit_ns[rows], heard)

    is_external, sees_external = history.op[rows] == kinds.EXTERNAL_WRITE, facts.feed_sees_external_writes
    if sees_external is None:  # the feed does not say
        sees_external = bool(heard[is_external].any())
    expected = ~is_external | sees_external
    watched_until_ns = max(history.end_ns.max(initial=0), calls.done_ns.to_numpy().max(initial=0))
    return Events(rows[expected], handled_ns[expected], waiting[expected], int(watched_until_ns))


def figures(events: Events, history: History) -> FeedFigures:
    """An event that still waits counts with the lag that it had come to."""
    measured, kept = history.measured[events.row], ~events.lost
    committed, handled = history.commit_ns[events.row][kept], events.handled_ns[kept]
    lag = np.maximum(np.minimum(handled, events.watched_until_ns) - committed, 0)  # it can overtake the commit's reply
    return FeedFigures(
        events=int((measured & (events.handled_ns != NEVER)).sum()),
        waiting=int((measured & events.waiting).sum()),
        lost=int((measured & events.lost).sum()),
        lag_ms=curves.spread(lag[measured[kept]]),
        backlog_max=_greatest_backlog(committed, handled),
    )


def ordinary_lag(events: Events, commit_ns: Column, disturbances: Sequence[tuple[int, int]]) -> OrdinaryLag:
    """The lag of the events that met neither a disturbance nor its backlog. If all did, the least lag stands in.

    The event of 205 ms came after the outage, but had to wait behind that of 110:

    >>> commit_ns, handled_ns = np.array([[0, 110, 205, 400], [10, 250, 251, 410]]) * 10**6
    >>> events = Events(np.arange(4), handled_ns, waiting=np.zeros(4, bool), watched_until_ns=10**9)
    >>> ordinary_lag(events, commit_ns, disturbances=[(100 * 10**6, 200 * 10**6)])
    OrdinaryLag(typical_ns=10000000, longest_ns=10000000)
    """
    handled, lag_ns = events.handled_ns != NEVER, np.maximum(events.handled_ns - commit_ns, 0)
    if not handled.any():  # not even after the last fault, so the lag is longer than any wait that was seen
        waited_ns = int((events.watched_until_ns - commit_ns[events.waiting]).max(initial=0))
        return OrdinaryLag(waited_ns, waited_ns)
    undisturbed = handled.copy()
    for began, ended in disturbances:
        caught_up_ns = events.handled_ns[events.under_way(commit_ns, began, ended)].max(initial=ended)
        undisturbed &= ~events.under_way(commit_ns, began, max(caught_up_ns, ended + RECONNECTING_NS))
    sample = lag_ns[undisturbed] if undisturbed.any() else [lag_ns[handled].min()]
    return OrdinaryLag(*map(int, np.percentile(sample, [50, 99])))


def _yet_to_come(commit_ns: Column, heard: Column) -> Column:
    """For a feed that was itself behind: the events beyond the last that it reported. An earlier gap is a loss.

    >>> _yet_to_come(np.array([10, 20, 30]), heard=np.array([False, True, False])).tolist()
    [False, False, True]
    """
    return ~heard & (commit_ns >= commit_ns[heard].max(initial=0))


def _greatest_backlog(commit_ns: Column, handled_ns: Column) -> int:
    """The backlog peaks at a commit. An event that is handled at that very moment no longer waits.

    >>> _greatest_backlog(np.array([10, 20, 30]), handled_ns=np.array([30, 35, 40]))
    2
    """
    committed_so_far = np.arange(1, len(commit_ns) + 1)
    handled_so_far = np.searchsorted(np.sort(handled_ns), np.sort(commit_ns), "right")
    return int((committed_so_far - handled_so_far).max(initial=0))
