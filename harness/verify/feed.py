"""What became of each write's event: it was handled, it still waited when the run ended, or it was lost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.versioned import Column
from harness.results import records
from harness.results.facts import Facts
from harness.results.figures import FeedFigures
from harness.verify import curves
from harness.verify.history import History
from harness.verify.staleness import NEVER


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


def follow(facts: Facts, history: History, calls: pd.DataFrame) -> Events | None:
    if not facts.has_feed or not facts.observed:
        return None
    deliveries, queued = calls[calls.call == records.DELIVER], calls[calls.call == records.WAITING]
    rows = np.unique(history.commits.row)
    handled = deliveries.groupby("write_id").done_ns.min().reindex(history.write_id[rows], fill_value=NEVER).to_numpy()
    waiting = np.isin(history.write_id[rows], queued.write_id) & (handled == NEVER)
    heard, is_external = waiting | (handled != NEVER), history.op[rows] == kinds.EXTERNAL_WRITE
    if not all(worker.feed_heard_all for worker in facts.observed.workers):
        # The feed itself was behind, so what lies beyond the last event that it reported was yet to come.
        committed = history.commit_ns[rows]
        waiting |= ~heard & (committed >= committed[heard].max(initial=0))
    sees_external = facts.feed_sees_external_writes
    expected = ~is_external | (heard[is_external].any() if sees_external is None else sees_external)
    until = max(history.end_ns.max(initial=0), calls.done_ns.to_numpy().max(initial=0))
    return Events(rows[expected], handled[expected], waiting[expected], int(until))


def figures(events: Events, history: History) -> FeedFigures:
    """An event that still waits counts with the lag that it had come to."""
    measured, kept = history.measured[events.row], ~events.lost
    committed, handled = history.commit_ns[events.row][kept], events.handled_ns[kept]
    backlog = np.arange(1, len(committed) + 1) - np.searchsorted(np.sort(handled), np.sort(committed), "right")
    lag = np.maximum(np.minimum(handled, events.watched_until_ns) - committed, 0)  # it can overtake the commit's reply
    return FeedFigures(
        events=int((measured & (events.handled_ns != NEVER)).sum()),
        waiting=int((measured & events.waiting).sum()),
        lost=int((measured & events.lost).sum()),
        lag_ms=curves.spread(lag[measured[kept]]),
        backlog_max=int(backlog.max(initial=0)),
    )
