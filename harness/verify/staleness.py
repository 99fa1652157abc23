"""The exact check of every read. PostgreSQL has ordered the writes, so it takes a look-up, not a search."""

from dataclasses import dataclass

import numpy as np

from harness.model.kinds import NONE
from harness.model.layout import FIRST_VERSION, FIRST_WRITE_ID
from harness.model.versioned import Column
from harness.results.records import DAMAGED, UNSETTLED
from harness.verify import sessions
from harness.verify.history import History
from harness.verify.slots import Slots


@dataclass(frozen=True)
class Verdicts:
    """`slot` and the flags have one entry for each of `history.reads`, warm-up included."""

    slots: Slots
    slot: Column
    superseded_by: Column  # for each slot, the one of `history.commits` that first ended with a higher version
    stale: Column
    behind: Column
    uncommitted: Column
    breaks_read_your_writes: Column
    breaks_monotonic_reads: Column


def check(history: History, doubt_ns: int = 0) -> Verdicts:
    """`doubt_ns` is how far two workers' clocks may disagree. Within it, operations overlap.

    A write must end strictly before a read starts. If both are stamped 10, the read may have come first within that
    tick, and a correct strategy would be called stale:

    >>> from harness.model.kinds import READ, WRITE
    >>> write = {"op": WRITE, "version": 2, "start_ns": 0, "commit_ns": 5, "end_ns": 10}
    >>> reads = [{"op": READ, "version": 1, "start_ns": at, "end_ns": at + 1} for at in (5, 10, 11)]
    >>> verdicts = check(History.of([write, *reads]))
    >>> verdicts.stale.tolist(), verdicts.behind.tolist()
    ([False, False, True], [False, True, True])
    """
    reads, commits = history.reads, history.commits
    subjects = max(reads.subject.max(initial=0), commits.subject.max(initial=0)) + 1
    slots = Slots(commits.subject, commits.version, subjects)
    slot, commit_slot = slots.of(reads.subject, reads.version), slots.of(commits.subject, commits.version)

    def newer_write_before(write_times: Column, read_times: Column) -> Column:
        outdated_ns = slots.first_time_above(commit_slot, write_times[commits.row]) + doubt_ns
        return outdated_ns[slot] < read_times

    start_ns = history.start_ns[reads.row]
    stale, behind = newer_write_before(history.end_ns, start_ns), newer_write_before(history.commit_ns, start_ns)
    del start_ns
    uncommitted = _uncommitted(history, len(slots), slot, commit_slot)
    # Only a read that a newer write may have preceded can go back on its session. Here doubt and ties count against
    # the read: one doubt cancels that of `newer_write_before`, and the other widens the net.
    suspect = newer_write_before(history.start_ns, history.end_ns[reads.row] + 2 * doubt_ns + 1)
    superseded_by = slots.first_above(commit_slot, history.end_ns[commits.row])
    misses_own_write, goes_back = sessions.violations(history, suspect, uncommitted)
    return Verdicts(slots, slot, superseded_by, stale, behind, uncommitted, misses_own_write, goes_back)


def wrong_values(history: History, verdicts: Verdicts) -> int:
    """In the whole run: a wrong value during the warm-up is no less wrong."""
    return int((history.outcome == DAMAGED).sum() + verdicts.uncommitted.sum())


def _uncommitted(history: History, slot_count: int, slot: Column, commit_slot: Column) -> Column:
    """Which reads name another write than the one that committed their version.

    The version alone would not do: after a write of version 2 is rolled back, the next write makes version 2 again.
    """
    committed_by = np.full(slot_count, NONE)
    committed_by[commit_slot] = history.commits.write_id
    claimed = history.reads.write_id
    wrong = np.where(history.reads.version == FIRST_VERSION, claimed != FIRST_WRITE_ID, claimed != committed_by[slot])
    may_have_committed = history.write_id[history.outcome == UNSETTLED]
    wrong[wrong] = ~np.isin(claimed[wrong], may_have_committed)
    return wrong
