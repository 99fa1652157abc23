"""Which stale reads a fault caused. Staleness that merely came at the time of a fault is not the fault's."""

from functools import cached_property

import numpy as np
import pandas as pd

from harness.model.versioned import Column
from harness.results import records
from harness.verify import feed
from harness.verify.analysis import Analysis
from harness.verify.arrays import NEVER, earliest
from harness.verify.causes import code_of
from harness.verify.dead_work import Loss
from harness.workload.faults import Damage


class Blame:
    """A *spell* is the stale reads of one episode that have one cause.

    Each way of doing damage gives, for each spell, the time from which its reads are the fault's, or NEVER.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._history = analysis, analysis.history
        stale, calls = analysis.stale, analysis.calls
        by_spell = stale.groupby(["episode", "write", "subject", "cause"])
        self._spells, self._spell_of_read = by_spell.size().reset_index(), by_spell.ngroup().to_numpy()
        self._read_ns = self._history.start_ns[stale.row]
        self._write = self._spells.write.to_numpy()
        self._failed_calls = calls[(calls.result == records.FAILED) & (calls.call == records.CACHE)]
        self._lost_messages = calls[(calls.result == records.FAILED) & (calls.call == records.MESSAGE)]

    def caused(self, damage: Damage, began: int, ended: int) -> pd.DataFrame | None:
        """The stale reads of a firing, as `episode` and `start_ns`. None if the calls do not show which they are."""
        ways = [np.full(len(self._spells), NEVER)]
        if damage is Damage.DEAD_WRITERS:
            ways += [self._cut_off(records.CRASHED, began, ended), self._work_died(Loss.CERTAIN, began, ended)]
        elif damage is Damage.LATE_EVENTS:
            ways += [self._event_held_up(began, ended)]
        elif damage is Damage.FAILED_COMMANDS:
            ways += [self._cut_off(records.FAULT, began, ended), *self._commands_failed(began, ended)]
        charged = self._reads_from(np.minimum.reduce(ways))
        stale = self._analysis.stale
        if damage is Damage.FAILED_COMMANDS:
            charged |= self._message_lost(began, ended)
        # A node that copied a stale value goes on serving what the fault had left.
        charged |= np.isin(stale.bringer, stale.row[charged])
        if damage is Damage.DEAD_WRITERS and (self._reads_from(self._in_doubt(began, ended)) & ~charged).any():
            return None
        if damage is Damage.FAILED_COMMANDS and (self._own_copy_in_doubt(began, ended) & ~charged).any():
            return None
        episode = stale.episode.to_numpy()
        return pd.DataFrame({"episode": episode[charged], "start_ns": self._read_ns[charged]})

    def _reads_from(self, since_ns: Column) -> Column:
        return self._read_ns >= since_ns[self._spell_of_read]

    def _has_cause(self, *names: str) -> Column:
        return np.isin(self._spells.cause, [code_of(name) for name in names])

    def _if_curable(self, since_ns: Column) -> Column:
        """Only where one more invalidation would have ended the staleness."""
        incurable = self._has_cause("lagging_replica", "guard_evicted", "wrong_key", "local_memory", "shared_load")
        return np.where(incurable, NEVER, since_ns)

    def _message_lost(self, began: int, ended: int) -> Column:
        """For each read."""
        stale, lost = self._analysis.stale, self._lost_messages
        struck = np.isin(stale.message, lost.index[lost.done_ns.between(began, ended)])
        return struck & (stale.cause.to_numpy() == code_of("invalidation_lost"))

    def _own_copy_in_doubt(self, began: int, ended: int) -> Column:
        """For each read. A write that an error ended may have been about to clear the memory of its own node."""
        history, stale = self._history, self._analysis.stale
        row, write = stale.row.to_numpy(), stale.write.to_numpy()
        during = (history.start_ns[write] <= ended) & (history.end_ns[write] >= began)
        on_its_node = (history.node[row] == history.node[write]) & (stale.cause.to_numpy() == code_of("local_memory"))
        return during & on_its_node & (history.outcome[write] == records.FAULT)

    def _cut_off(self, outcome: int, began: int, ended: int) -> Column:
        """The write ended this way during the fault, before it had invalidated."""
        history, write = self._history, self._write
        during = (history.start_ns[write] <= ended) & (history.end_ns[write] >= began)
        struck = during & (history.outcome[write] == outcome) & self._has_cause("invalidation_lost", "unknown")
        return np.where(struck, began, NEVER)

    def _work_died(self, loss: Loss, began: int, ended: int) -> Column:
        dead = self._analysis.dead_work
        dead = dead[(dead.loss == loss) & dead.died_ns.between(began, ended)]
        return self._if_curable(earliest(dead.missed_ns, dead.write, self._write))

    def _in_doubt(self, began: int, ended: int) -> Column:
        """Work that does nothing in Redis may still have been meant for a copy inside a node."""
        elsewhere = np.where(self._has_cause("unknown"), self._work_died(Loss.NONE_IN_REDIS, began, ended), NEVER)
        return np.minimum(self._work_died(Loss.POSSIBLE, began, ended), elsewhere)

    def _commands_failed(self, began: int, ended: int) -> list[Column]:
        """A read that came before the failed command would have been stale anyway."""
        failed = self._failed_calls[self._failed_calls.done_ns.between(began, ended)]
        ways = [self._if_curable(earliest(failed.sent_ns, failed.write_id, self._history.write_id[self._write]))]
        jobs = failed[failed.actor == records.BACKGROUND]
        job_failed_ns = earliest(jobs.sent_ns, jobs.subject, self._spells.subject.to_numpy())
        ways.append(np.where(self._history.end_ns[self._write] <= ended, job_failed_ns, NEVER))
        if (failed.actor == records.CONSUMER).any():
            ways.append(self._event_held_up(began, ended))
        return ways

    def _event_held_up(self, began: int, ended: int) -> Column:
        """From when the event would ordinarily have been handled. With a lag of 1 s, 10 ms of outage change nothing."""
        if (events := self._analysis.events) is None:
            return np.full(len(self._write), NEVER)
        commit_ns, ordinary = self._history.commit_ns[events.row], self._ordinary_lag
        overdue = events.handled_ns > commit_ns + ordinary.longest_ns
        late = overdue & events.under_way(commit_ns, began, ended)
        lost = events.lost & (commit_ns >= began - feed.RECONNECTING_NS) & (commit_ns <= ended + feed.RECONNECTING_NS)
        struck = np.isin(self._write, events.row[late | lost])
        struck &= self._has_cause("invalidation_pending", "invalidation_lost", "unknown")
        due_ns = self._history.commit_ns[self._write] + ordinary.typical_ns
        return np.where(struck, np.maximum(due_ns, began), NEVER)

    @cached_property
    def _ordinary_lag(self) -> feed.OrdinaryLag:
        analysis, holds_up_events = self._analysis, (Damage.LATE_EVENTS, Damage.FAILED_COMMANDS)
        assert analysis.events
        disturbances = [
            (firing.start_ns, firing.end_ns)
            for worker in analysis.observed.workers
            for firing in worker.firings
            if firing.hit and analysis.workload.faults[firing.fault].behaviour.damage in holds_up_events
        ]
        return feed.ordinary_lag(analysis.events, self._history.commit_ns[analysis.events.row], disturbances)
