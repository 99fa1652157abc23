"""Reads that go back on what their user had written or read. A session is one user's operations on one subject."""

import numpy as np

from harness.model.kinds import WRITE
from harness.model.versioned import Column, Versioned
from harness.verify.arrays import RoughSet, below_an_earlier, lift_groups, pair
from harness.verify.history import History


def violations(history: History, suspect: Column, uncommitted: Column) -> tuple[Column, Column]:
    """For each read: whether it breaks read-your-writes, and whether it breaks monotonic reads.

    Only the sessions that have a `suspect` read are looked at. An `uncommitted` value sets no standard: a user who
    reads a version 5 that was rolled back, and then the true version 4, has not gone back in time.
    """
    misses_own_write, goes_back = np.zeros((2, len(suspect)), bool)
    if not suspect.any():
        return misses_own_write, goes_back
    kept, writes = _in_suspect_sessions(history, suspect)
    reads, first_read = history.reads[kept], len(writes.row)

    # From here on, arrays have the writes and the reads together, by session and then by time.
    order, lift = _by_session_and_time(history, writes, reads)
    version = np.concatenate([writes.version, reads.version])[order] + lift
    is_read = order >= first_read
    is_committed_read = np.concatenate([np.zeros(first_read, bool), ~uncommitted[kept]])[order]

    place = kept[order[is_read] - first_read]
    misses_own_write[place] = below_an_earlier(version, ~is_read, lift)[is_read]
    goes_back[place] = below_an_earlier(version, is_committed_read, lift)[is_read]
    return misses_own_write, goes_back


def session_of(history: History, rows: Versioned) -> Column:
    return pair(history.user[rows.row], rows.subject)


def _in_suspect_sessions(history: History, suspect: Column) -> tuple[Column, Versioned]:
    """Places among the reads, and users' writes. Sorting is the cost, so most other sessions are dropped first."""
    reads, commits = history.reads, history.commits
    suspects = RoughSet(session_of(history, reads[suspect]), buckets=8 * len(suspect) + 1)
    kept_reads = np.flatnonzero(suspects.may_hold(session_of(history, reads)))
    return kept_reads, commits[suspects.may_hold(session_of(history, commits)) & (history.op[commits.row] == WRITE)]


def _by_session_and_time(history: History, writes: Versioned, reads: Versioned) -> tuple[Column, Column]:
    """The order of writes and reads together, and the lift of each session in that order.

    A user does one thing at a time, so a write that ends at 10 came before that user's read which starts at 10.
    The writes stand first and the sorts are stable, which settles such ties.
    """
    session = np.concatenate([session_of(history, writes), session_of(history, reads)])
    order = np.argsort(np.concatenate([history.end_ns[writes.row], history.start_ns[reads.row]]), kind="stable")
    order = order[np.argsort(session[order], kind="stable")]
    session = session[order]
    return order, lift_groups(session)
