"""Work for a write that died with its node: a timer, a task, or a place in a queue in memory.

Dead work made no call, so only what the same work did for other writes shows whether it would have invalidated.
"""

from enum import IntEnum

import numpy as np
import pandas as pd

from harness.model.kinds import WRITE
from harness.model.versioned import Column
from harness.results import records
from harness.results.facts import Observed
from harness.verify.arrays import NEVER, first_time_from
from harness.verify.history import History
from harness.verify.traces import with_their_writes
from harness.workload.faults import Damage
from harness.workload.schema import Workload

_DELAY_MARGIN = 2  # the longest delay that was seen is not the longest that there can be


class Loss(IntEnum):
    """Whether an invalidation was lost with the work."""

    NONE_IN_REDIS = 0
    POSSIBLE = 1
    CERTAIN = 2


def find(workload: Workload, observed: Observed, history: History, calls: pd.DataFrame) -> pd.DataFrame:
    """The columns are `write`, a row of the history; `died_ns`; `missed_ns`, from when it was missed; and `loss`."""
    if not workload.faults_doing(Damage.DEAD_WRITERS):
        return nothing()
    return pd.concat([_timers(observed, history, calls), _queued(observed, history, calls)])


def nothing() -> pd.DataFrame:
    return _table(*np.empty((4, 0), np.int64))


def _table(write: Column, died_ns: Column, missed_ns: Column, loss: Column | Loss) -> pd.DataFrame:
    return pd.DataFrame({"write": write, "died_ns": died_ns, "missed_ns": missed_ns, "loss": loss})


def _timers(observed: Observed, history: History, calls: pd.DataFrame) -> pd.DataFrame:
    lost = with_their_writes(calls[calls.call == records.LOST_TIMER], history)
    died_ns = lost.done_ns.to_numpy()
    return _table(lost.write.to_numpy(), died_ns, died_ns, _loss_with_a_timer(observed, history, calls, lost.write))


def _loss_with_a_timer(observed: Observed, history: History, calls: pd.DataFrame, bereft: Column) -> Loss:
    """A command that was answered after its write had returned came from a timer or task. One is proof enough."""
    returned = ~np.isin(history.outcome, [records.CRASHED, records.TIMEOUT])
    commands = with_their_writes(calls[(calls.call == records.CACHE) & (calls.actor == records.WRITER)], history)
    if (returned[commands.write] & (commands.done_ns > history.end_ns[commands.write])).any():
        return Loss.CERTAIN
    # Seeing none means something only if some write's work ran to its end, and in plain sight.
    spared = np.setdiff1d(history.commits.row, bereft)
    any_spared = ((history.op[spared] == WRITE) & (history.outcome[spared] == records.OK)).any()
    in_plain_sight = not observed.own_connection and all(worker.drained for worker in observed.workers)
    return Loss.NONE_IN_REDIS if any_spared and in_plain_sight else Loss.POSSIBLE


def _queued(observed: Observed, history: History, calls: pd.DataFrame) -> pd.DataFrame:
    """Writes that wait for a background command, and whose node died before one came for their subject."""
    landed = calls[(calls.call == records.CACHE) & (calls.result != records.FAILED)]
    background = landed[landed.actor == records.BACKGROUND]
    if background.empty:
        return nothing()
    write, subject = _left_to_the_background(history, landed)
    commit_ns, died_ns = history.commit_ns[write], _next_crash_ns(observed, history, write)
    came_ns = first_time_from(background.subject, background.sent_ns, subject, commit_ns)
    if not len(delays := (came_ns - commit_ns)[came_ns < died_ns]):
        return nothing()  # background commands invalidate no other write
    longest_ns = _DELAY_MARGIN * int(delays.max())
    # A write that was overdue long before the crash had been forgotten anyway.
    orphaned = (came_ns >= died_ns) & (died_ns - commit_ns <= longest_ns)

    # A command does not say which write it is for, so one that follows another write of the subject proves nothing.
    other_write_ns = first_time_from(subject[~orphaned], commit_ns[~orphaned], subject, came_ns - longest_ns)
    survived = orphaned & (came_ns != NEVER) & (other_write_ns > came_ns)
    none_in_time = np.minimum(came_ns, history.end_ns.max()) - commit_ns > longest_ns
    vanished = orphaned & ~survived & none_in_time

    # The clear cases decide the rest: a queue in a table outlives its node, and one in memory does not.
    votes = int((vanished & (history.outcome[write] == records.OK)).sum() - survived.sum())
    lost = vanished if votes < 0 else orphaned & ~survived
    loss = np.where(vanished | (votes > 0), Loss.CERTAIN, Loss.POSSIBLE)
    missed_ns = np.maximum(died_ns, commit_ns + int(np.median(delays)))
    return _table(write[lost], died_ns[lost], missed_ns[lost], loss[lost])


def _left_to_the_background(history: History, landed: pd.DataFrame) -> tuple[Column, Column]:
    """The users' writes for which no command of their own came after the commit, each with its first subject."""
    own = with_their_writes(landed, history)
    write, first = np.unique(history.commits.row, return_index=True)
    left = (history.op[write] == WRITE) & ~np.isin(write, own.write[own.done_ns >= own.commit_ns])
    return write[left], history.commits.subject[first[left]]


def _next_crash_ns(observed: Observed, history: History, write: Column) -> Column:
    """When the node of each write next died, or NEVER."""
    crashes = [firing for worker in observed.workers for firing in worker.firings if firing.node is not None]
    node = np.array([crash.node for crash in crashes], np.int64)
    at_ns = np.array([crash.start_ns for crash in crashes], np.int64)
    return first_time_from(node, at_ns, history.node[write], history.start_ns[write])
