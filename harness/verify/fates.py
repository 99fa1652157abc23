"""What became of each write's invalidation: it came or was on its way, or it was lost."""

import numpy as np
import pandas as pd

from harness.model.versioned import Column
from harness.results.records import CACHE, OK, WRITER
from harness.verify.arrays import earliest
from harness.verify.dead_work import Loss
from harness.verify.feed import Events
from harness.verify.history import History
from harness.verify.traces import Traces, with_their_writes

_ENOUGH_TO_SHOW_A_HABIT = 100_000  # commands


class Fates:
    """Each question is about writes, given as rows of the history."""

    def __init__(
        self, history: History, calls: pd.DataFrame, traces: Traces, events: Events | None, dead_work: pd.DataFrame
    ) -> None:
        self._history, self._traces = history, traces
        self._reported = events.row[~events.lost] if events else np.empty(0, int)
        self._unreported = events.row[events.lost] if events else np.empty(0, int)
        self._dead_work = dead_work
        self._writers_invalidate = _writers_invalidate(history, calls)

    def came_in_the_end(self, write: Column) -> Column:
        """A command landed for it after its commit, or the feed reported it."""
        # Nearly every write is among them, and pandas hashes them where NumPy would sort.
        landed = pd.Index(self._history.write_id[write]).isin(self._traces.invalidated_after_commit)
        return landed | np.isin(write, self._reported)

    def cut_off(self, write: Column) -> Column:
        # A write that died has lost nothing if writers never invalidate after their commit, or if a feed does it.
        cut_off = (self._history.outcome[write] != OK) & self._writers_invalidate
        cut_off[cut_off] = ~self.came_in_the_end(write[cut_off])
        return cut_off

    def missed_from_ns(self, write: Column) -> Column:
        """For an invalidation that failed or died with its node, when it ceased to be on its way. Otherwise NEVER."""
        dead = self._dead_work[self._dead_work.loss == Loss.CERTAIN]
        return np.minimum(earliest(dead.missed_ns, dead.write, write), self._traces.first_failure_ns(write))

    def may_have_died(self, write: Column) -> Column:
        return np.isin(write, self._dead_work.write[self._dead_work.loss == Loss.POSSIBLE])

    def passed_over_by_the_feed(self, write: Column) -> Column:
        return np.isin(write, self._unreported)


def _writers_invalidate(history: History, calls: pd.DataFrame) -> bool:
    """Whether any writer sent a command after its commit."""
    first = np.flatnonzero((calls.actor == WRITER) & (calls.call == CACHE))[:_ENOUGH_TO_SHOW_A_HABIT]
    commands = with_their_writes(calls.iloc[first], history)
    return bool((commands.sent_ns >= commands.commit_ns).any())
