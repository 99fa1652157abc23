"""The exact check of every read. PostgreSQL has ordered the writes, so it takes a look-up, not a search."""

from dataclasses import dataclass

import numpy as np

from harness.model.kinds import NONE, WRITE
from harness.model.layout import FIRST_VERSION, FIRST_WRITE_ID
from harness.model.versioned import Column, Versioned
from harness.results.records import DAMAGED, UNSETTLED
from harness.verify.history import History

NEVER = np.iinfo(np.int64).max // 2


class Slots:
    """Numbers each version of each subject. Versions above the last committed one share a slot."""

    def __init__(self, commits: Versioned, subjects: int) -> None:
        self._top = np.zeros(subjects, np.int32)
        np.maximum.at(self._top, commits.subject, commits.version.astype(np.int32))
        written = np.flatnonzero(self._top)
        lengths = np.concatenate([[2], self._top[written] + 2])  # all unwritten subjects share the first two slots
        self._offset = np.zeros(subjects, np.int32)
        self._offset[written] = np.cumsum(lengths)[:-1]
        self._owner = np.repeat(np.arange(len(lengths)), lengths)

    def __len__(self) -> int:
        return len(self._owner)

    def of(self, subject: Column, version: Column) -> Column:
        return self._offset[subject] + np.minimum(version, self._top[subject] + 1).astype(np.int32)

    def first_above(self, slot: Column, time: Column) -> Column:
        """For each slot, the earliest of these events that has a higher version of its subject, or NONE."""
        count, order = len(time), np.argsort(time, kind="stable")
        rank = np.full(len(self), count)
        np.minimum.at(rank, slot[order] - 1, np.arange(count))
        # Going backwards, each subject's band lies below the last one's, so the running minimum starts afresh.
        band = self._owner * (count + 1)
        earliest = np.minimum.accumulate((rank + band)[::-1])[::-1] - band
        return np.append(order, NONE)[earliest]

    def first_time_above(self, slot: Column, time: Column) -> Column:
        return np.append(time, NEVER)[self.first_above(slot, time)]


@dataclass(frozen=True)
class Verdicts:
    """The flags have one entry for each of `history.reads`, warm-up included."""

    slots: Slots
    slot: Column
    superseded_by: Column  # for each slot, the one of `history.commits` that first ended with a higher version
    stale: Column
    behind: Column
    uncommitted: Column
    breaks_read_your_writes: Column
    breaks_monotonic_reads: Column


def check(history: History, doubt_ns: int = 0) -> Verdicts:
    """`doubt_ns` is how far two workers' clocks may disagree. Within it, operations overlap."""
    reads, commits = history.reads, history.commits
    slots = Slots(commits, max(reads.subject.max(initial=0), commits.subject.max(initial=0)) + 1)
    slot, commit_slot = slots.of(reads.subject, reads.version), slots.of(commits.subject, commits.version)

    def outdated(write_times: Column, read_times: Column) -> Column:
        # Strictly before: a write that ends at the instant a read starts may not have been visible to it.
        return (slots.first_time_above(commit_slot, write_times[commits.row]) + doubt_ns)[slot] < read_times

    start = history.start_ns[reads.row]
    stale, behind = outdated(history.end_ns, start), outdated(history.commit_ns, start)
    del start
    uncommitted = _uncommitted(history, len(slots), slot, commit_slot)
    # Only a read that a newer write may have preceded can go back on its session.
    suspect = outdated(history.start_ns, history.end_ns[reads.row] + 2 * doubt_ns + 1)
    superseded_by = slots.first_above(commit_slot, history.end_ns[commits.row])
    return Verdicts(slots, slot, superseded_by, stale, behind, uncommitted, *_sessions(history, suspect, uncommitted))


def wrong_values(history: History, verdicts: Verdicts) -> int:
    """In the whole run: a wrong value during the warm-up is no less wrong."""
    return int((history.outcome == DAMAGED).sum() + verdicts.uncommitted.sum())


def _uncommitted(history: History, slot_count: int, slot: Column, commit_slot: Column) -> Column:
    committed_by = np.full(slot_count, NONE)
    committed_by[commit_slot] = history.commits.write_id
    claimed = history.reads.write_id
    wrong = np.where(history.reads.version == FIRST_VERSION, claimed != FIRST_WRITE_ID, claimed != committed_by[slot])
    wrong[wrong] = ~np.isin(claimed[wrong], history.write_id[history.outcome == UNSETTLED])
    return wrong


def _sessions(history: History, suspect: Column, uncommitted: Column) -> tuple[Column, Column]:
    reads, commits = history.reads, history.commits
    own_writes, monotonic = np.zeros((2, len(suspect)), bool)
    if not suspect.any():
        return own_writes, monotonic

    def session(rows: Versioned) -> Column:
        return history.user[rows.row].astype(np.int64) << 32 | rows.subject

    # Sorting is the cost, so a hash filter first drops most sessions that have no suspect.
    buckets = 8 * len(suspect) + 1
    marked = np.zeros(buckets, bool)
    marked[session(reads[suspect]) % buckets] = True
    kept = np.flatnonzero(marked[session(reads) % buckets])
    reads, writes = reads[kept], commits[marked[session(commits) % buckets] & (history.op[commits.row] == WRITE)]

    sessions = np.concatenate([session(writes), session(reads)])
    order = np.argsort(np.concatenate([history.end_ns[writes.row], history.start_ns[reads.row]]), kind="stable")
    order = order[np.argsort(sessions[order], kind="stable")]
    sessions = sessions[order]
    band = np.cumsum(np.concatenate([[False], sessions[1:] != sessions[:-1]])) << 32
    del sessions
    version = np.concatenate([writes.version, reads.version])[order] + band
    is_read = order >= len(writes.row)
    is_true_read = np.concatenate([np.zeros(len(writes.row), bool), ~uncommitted[kept]])[order]
    place = kept[order[is_read] - len(writes.row)]
    for flags, evidence in ((own_writes, ~is_read), (monotonic, is_true_read)):
        flags[place] = (version < np.maximum.accumulate(np.where(evidence, version, band)))[is_read]
    return own_writes, monotonic
